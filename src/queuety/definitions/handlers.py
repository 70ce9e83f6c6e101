"""Named handlers: a name, and code that takes a plain payload."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar, Unpack

from queuety.definitions import registry
from queuety.definitions.definition import (
    Definition,
    DefinitionKeywords,
    Keywords,
    call_hook,
    configuration,
    declared_options,
    option_attributes,
    refuse_generator,
)
from queuety.definitions.invoke.middleware import Middleware, checked_middleware
from queuety.definitions.names import chosen_name
from queuety.introspection.decorators import outer_signature
from queuety.introspection.signatures import (
    Binding,
    bind_callback,
    needs_arguments,
    signature_of,
    takes,
)
from queuety.model.errors import DefinitionError
from queuety.model.options import NO_OPTIONS, Options, Scope
from queuety.payloads.arguments import Arguments, PlainPayload


class Handler(Protocol):
    """A named handler's class. It may also have `config`, `middleware` and `failed`."""

    def handle(self, payload: Any, /) -> object:
        """Do the work. What this returns is stored as the job's result."""


HandlerLike = type[Handler] | Handler | Callable[[Any], object]
H = TypeVar("H", bound=HandlerLike)


class HandlerDefinition(Definition):
    kind = "handler"

    def __init__(self, name: str, target: HandlerLike, keywords: dict[str, Any]) -> None:
        self._name = chosen_name(name)
        super().__init__(target, self._name)
        self._keywords = Keywords(name, keywords, _bind_payload)
        self._is_function = not hasattr(target, "handle")
        self._require_handler()
        refuse_generator(name, getattr(target, "handle", target))
        if self._is_function:  # so all its options are known, and a mistake can be raised here
            self._keywords.over(NO_OPTIONS)

    @property
    def name(self) -> str:
        return self._name

    @cached_property
    def aliases(self) -> tuple[str, ...]:
        return self._keywords.aliases

    @cached_property
    def payload(self) -> PlainPayload:
        return PlainPayload(self.name)

    @cached_property
    def options(self) -> Options:
        if self._is_function:
            return self._keywords.over(NO_OPTIONS)
        attributes = self._attributes()
        return self._keywords.over(self._config().over(attributes))

    @cached_property
    def has_hook(self) -> bool:
        return self._keywords.hook is not None or callable(getattr(self.target, "failed", None))

    @cached_property
    def varies(self) -> bool:
        return self._keywords.vary or hasattr(self.target, "middleware")

    @cached_property
    def has_middleware(self) -> bool:
        return self._keywords.has_middleware or hasattr(self.target, "middleware")

    @property
    def option_functions(self) -> Collection[str]:
        return self._keywords.functions

    def options_of(self, subject: Arguments) -> Options:
        return self._keywords.for_job(self.options, {"payload": subject})

    def middleware_of(self, subject: Arguments) -> Sequence[Middleware]:
        given = self._keywords.middleware({"payload": subject})
        if not hasattr(self.target, "middleware"):
            return given
        own = self._instance().middleware
        if callable(own):
            binding = _bind_payload(f"{self.name}: middleware", signature_of(own))
            own = binding.call(own, {"payload": subject})
        return [*given, *checked_middleware(self.name, own)]

    def arguments_of(self, subject: Arguments) -> Arguments:
        return subject

    def subject_of(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Arguments:
        return dict(*args, **kwargs)

    def rebuild(self, stored: bytes) -> Arguments:
        return self.payload.decode(stored)

    def run(self, subject: Arguments) -> object:
        return self.call(subject)

    def call(self, *arguments: object) -> object:
        return (self.target if self._is_function else self._instance().handle)(*arguments)

    def run_hook(self, subject: Arguments, exception: BaseException) -> object:
        hook = self._keywords.hook or self._instance().failed
        return call_hook(self.name, hook, subject, exception)

    def _instance(self) -> Any:
        return self.target() if isinstance(self.target, type) else self.target

    def _attributes(self) -> Options:
        cls = self.target if isinstance(self.target, type) else type(self.target)
        given = {
            name: getattr(self._instance(), name) if hasattr(value, "__get__") else value
            for name, value in option_attributes(cls).items()
        }
        return declared_options(self.name, given, Scope.CLASS)

    def _config(self) -> Options:
        config = getattr(self.target, "config", None)
        if not callable(config):
            return NO_OPTIONS
        given = self._instance().config() if needs_arguments(config) else config()
        return declared_options(self.name, configuration(self.name, given), Scope.KEYWORD)

    def _require_handler(self) -> None:
        target = self.target
        if hasattr(target, "__queuety__"):
            problem = "is already a job; to give it a name, use job_name or name="
        elif inspect.isclass(target) and self._is_function:
            problem = "has no handle(payload) method"
        elif inspect.isclass(target) and needs_arguments(target):
            problem = "needs arguments to be built; register an instance of it instead"
        elif self._is_function and not _takes_a_payload(target):
            problem = "is not a function of one payload"
        else:
            return
        raise DefinitionError(f"{self.name}: {target!r} {problem}")


def _takes_a_payload(target: object) -> bool:
    return callable(target) and takes(outer_signature(target).signature, ("payload",))


def _bind_payload(what: str, signature: inspect.Signature) -> Binding:
    return bind_callback(what, signature, [(), ("payload",)])


def register(name: str, handler: HandlerLike, **options: Unpack[DefinitionKeywords]) -> None:
    """Run jobs of this name with a class that has `handle(payload)`, or a function of a payload."""
    registry.add(HandlerDefinition(name, handler, dict(options)))


def handler(name: str, **options: Unpack[DefinitionKeywords]) -> Callable[[H], H]:
    """`register`, as a decorator."""
    if callable(name):
        raise DefinitionError('@handler needs a name, as in @queuety.handler("send_email")')

    def decorate(target: H) -> H:
        register(name, target, **options)
        return target

    return decorate
