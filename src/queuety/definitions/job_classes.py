"""`Job`, the base of job classes, and the definition that each subclass gets."""

import inspect
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence, Set
from functools import cached_property
from typing import Any, ClassVar, ParamSpec, Protocol, TypeVar, Unpack, overload

from queuety.definitions import dispatch, registry
from queuety.definitions.chains import ChainBuilder, start_chain
from queuety.definitions.definition import (
    Definition,
    call_hook,
    configuration,
    declared_options,
    ignored_fields,
    option_attributes,
    refuse_generator,
    require_sound,
)
from queuety.definitions.dispatch import Dispatchable, start_dispatch
from queuety.definitions.invoke.middleware import Middleware, checked_middleware
from queuety.definitions.names import checked_aliases, chosen_name, dotted_name
from queuety.definitions.with_options import Configured
from queuety.introspection.class_fields import class_fields, is_default
from queuety.introspection.field_usage import may_read
from queuety.introspection.known_types import is_pydantic
from queuety.introspection.signatures import signature_of
from queuety.introspection.type_hints import attribute_of
from queuety.model.errors import DefinitionError, OptionError, PayloadError, warn
from queuety.model.jobs.faults import Fault
from queuety.model.options import NO_OPTIONS, Options, Scope, check_options, options_for
from queuety.payloads.arguments import Arguments, TypedPayload
from queuety.submit.job_handle import JobHandle
from queuety.submit.job_specs import EnqueueKeywords
from queuety.submit.pending_job import PendingJob

# Common names for business data, which a middleware or a reader of the job's record may use.
_NEVER_REFUSED = ("priority", "queue")


class ClassDefinition(Definition):
    """Everything is worked out on first use, by when the class's decorators have run."""

    kind = "class"

    @cached_property
    def name(self) -> str:
        return self.pinned_name or dotted_name(self.target)

    @cached_property
    def aliases(self) -> tuple[str, ...]:
        given = vars(self.target).get("aliases")  # not inherited, like `job_name`
        if not isinstance(given, Sequence | Set) or "aliases" in self._parameters:
            return ()
        return checked_aliases(self.name, given)

    @cached_property
    def payload(self) -> TypedPayload:
        is_option = "ignore_fields" not in self._parameters
        given = getattr(self.target, "ignore_fields", None) if is_option else None
        return TypedPayload(self.name, self.target, ignored_fields(self.name, given))

    @cached_property
    def options(self) -> Options:
        for name in self._fields_like_options:
            warn(self._field_message(name))
        attributes = self._option_attributes
        fixed = {name: attributes[name] for name in attributes if name not in self._properties}
        # Anything else by this name is the class's own, such as a field or a property.
        cap = None if "max_spend" in self._parameters else getattr(self.target, "max_spend", None)
        if _is_option("max_spend", cap, Scope.KEYWORD):
            fixed["max_spend"] = cap
        return declared_options(self.name, fixed, Scope.CLASS | Scope.KEYWORD)

    @cached_property
    def has_hook(self) -> bool:
        return "failed" not in self._parameters and callable(getattr(self.target, "failed", None))

    @cached_property
    def varies(self) -> bool:
        return bool(self._properties) or self.has_middleware or self._has_config

    @property
    def option_functions(self) -> Collection[str]:
        return ()

    @cached_property
    def may_have_keys(self) -> bool:
        return self._has_config

    def middleware_of(self, subject: Any) -> Sequence[Middleware]:
        if not self.has_middleware:
            return ()
        own = subject.middleware
        return checked_middleware(self.name, own() if callable(own) else own)

    def options_of(self, subject: Any) -> Options:
        if not (self._properties or self._has_config):
            return self.options
        computed = {name: getattr(subject, name) for name in self._properties}
        computed |= configuration(self.name, subject.config()) if self._has_config else {}
        scope = Scope.CLASS | Scope.KEYWORD
        return require_sound(
            self.name, declared_options(self.name, computed, scope, over=self.options)
        )

    def arguments_of(self, subject: Any) -> Arguments:
        arguments = {}
        for name, attribute in self._attributes.items():
            try:
                arguments[name] = getattr(subject, attribute)
            except AttributeError:
                raise PayloadError(
                    f"{self.name}: field {name} is a parameter of the constructor, "
                    f"so it must be kept as self.{attribute}"
                ) from None
        return arguments

    def encode(self, subject: Any, limit: int) -> bytes:
        payload, arguments = self._payload_to_dispatch, self.arguments_of(subject)
        if self._is_model:
            return payload.encode_each(arguments, limit, subject.model_fields_set)
        return payload.encode(arguments, limit)

    def rebuild(self, stored: bytes) -> Any:
        arguments = self.payload.decode(stored)
        unset = self.payload.unset_in(stored) if self._is_model else ()
        for name in unset:  # a model does not validate its defaults, and might refuse them
            if name in arguments and is_default(arguments[name], self._parameters[name].default):
                del arguments[name]
        try:
            subject = self.payload.call(self.target, arguments)
        except (TypeError, ValueError) as error:
            problem = f"its constructor refused the payload: {Fault.of(error)}"
            raise PayloadError(f"{self.name}: {problem}") from error
        if unset:
            subject.model_fields_set.difference_update(unset)
        return subject

    def run(self, subject: Any) -> object:
        return subject.handle()

    def run_hook(self, subject: Any, exception: BaseException) -> object:
        return call_hook(self.name, subject.failed, subject, exception)

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(signature_of(self.target).parameters)

    @cached_property
    def _is_model(self) -> bool:
        return is_pydantic(self.target)

    @cached_property
    def has_middleware(self) -> bool:
        return "middleware" not in self._parameters and hasattr(self.target, "middleware")

    @cached_property
    def _has_config(self) -> bool:
        return "config" not in self._parameters and callable(getattr(self.target, "config", None))

    @cached_property
    def _attributes(self) -> dict[str, str]:
        return {name: attribute_of(self.target, name) for name in self._parameters}

    @cached_property
    def _option_attributes(self) -> dict[str, Any]:
        return option_attributes(self.target, fields=self._parameters)

    @cached_property
    def _properties(self) -> list[str]:
        return [name for name, it in self._option_attributes.items() if hasattr(it, "__get__")]

    @cached_property
    def _payload_to_dispatch(self) -> TypedPayload:
        """Jobs that are stored already still run, so only a dispatch is refused."""
        own = [it for it in self.target.__mro__ if not it.__module__.startswith("queuety.")]
        declared = {field.attribute for field in class_fields(self.target) or ()}
        for name in self._fields_like_options:
            if name in _NEVER_REFUSED or name not in declared:
                continue
            if _is_option(name, self._parameters[name].default) and not may_read(own, name):
                raise DefinitionError(f"{self._field_message(name)}; as a field, nothing uses it")
        return self.payload

    @cached_property
    def _fields_like_options(self) -> list[str]:
        named = [it for name, it in self._parameters.items() if name in options_for(Scope.CLASS)]
        return [it.name for it in named if it.default is not it.empty]

    def _field_message(self, name: str) -> str:
        return (
            f"{self.name}.{name} is a constructor parameter, so it is payload and not an "
            f"option; for the option, write `{name} = ...` with no annotation, or "
            "annotate it as ClassVar"
        )


def _is_option(name: str, value: object, scope: Scope = Scope.CLASS) -> bool:
    try:
        return check_options({name: value}, scope) is not NO_OPTIONS
    except OptionError:
        return False


P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class _Returning(Protocol[R]):
    def handle(self) -> R: ...


class Job:
    """Subclass this and write `handle`. The constructor's parameters are the payload.

    Options such as `queue`, `tries` or `timeout` are class attributes or properties, and
    `config(self)` returns a dict of any others. `failed(self, exception)` runs if the job is
    buried. None of them is declared here, where a dataclass would take it for a field's default.
    """

    __slots__ = ()

    __queuety__: ClassVar[ClassDefinition]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        pinned = vars(cls).get("job_name")  # not inherited: two classes cannot share a name
        definition = ClassDefinition(cls, chosen_name(pinned) if isinstance(pinned, str) else None)
        refuse_generator(cls.__qualname__, cls.handle)
        rebuilt = vars(cls).get("__queuety__")  # as dataclasses and attrs do, to add slots
        cls.__queuety__ = definition
        if cls.handle is Job.handle:
            definition.unreachable = "it has no handle() method"
        else:
            registry.add(definition, rebuilt)

    def handle(self) -> object:
        """Do the work. What this returns is stored as the job's result."""
        raise DefinitionError(f"{type(self).__qualname__} has no handle() method")

    # The first overload of each is for an async `handle`, whose result is what it awaits to.
    # mypy objects that it does not fit this base class, but applies it to subclasses.

    @overload
    @classmethod
    def enqueue(  # type: ignore[misc]
        cls: Callable[P, _Returning[Coroutine[Any, Any, T]]], /, *args: P.args, **kwargs: P.kwargs
    ) -> JobHandle[T]: ...
    @overload
    @classmethod
    def enqueue(
        cls: Callable[P, _Returning[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> JobHandle[T]: ...
    @classmethod
    def enqueue(cls: Callable[..., Any], /, *args: Any, **kwargs: Any) -> JobHandle[Any]:
        """Store a job with these arguments now, or raise."""
        return dispatch.enqueue_for_handle(cls(*args, **kwargs), {})

    @overload
    @classmethod
    async def aenqueue(  # type: ignore[misc]
        cls: Callable[P, _Returning[Coroutine[Any, Any, T]]], /, *args: P.args, **kwargs: P.kwargs
    ) -> JobHandle[T]: ...
    @overload
    @classmethod
    async def aenqueue(
        cls: Callable[P, _Returning[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> JobHandle[T]: ...
    @classmethod
    async def aenqueue(cls: Callable[..., Any], /, *args: Any, **kwargs: Any) -> JobHandle[Any]:
        """`enqueue`, without blocking the event loop."""
        return await dispatch.aenqueue_for_handle(cls(*args, **kwargs), {})

    @overload
    @classmethod
    def with_options(  # type: ignore[misc]
        cls: Callable[P, _Returning[Coroutine[Any, Any, T]]], /, **options: Unpack[EnqueueKeywords]
    ) -> Configured[P, T]: ...
    @overload
    @classmethod
    def with_options(
        cls: Callable[P, _Returning[T]], /, **options: Unpack[EnqueueKeywords]
    ) -> Configured[P, T]: ...
    @classmethod
    def with_options(
        cls: Callable[..., Any], /, **options: Unpack[EnqueueKeywords]
    ) -> Configured[..., Any]:
        """A reusable copy that gives its jobs these options, as `queuety.enqueue` takes them."""
        return Configured(cls, options)

    @classmethod
    def dispatch(cls: Callable[P, "Job"], /, *args: P.args, **kwargs: P.kwargs) -> PendingJob:
        """Build the job from these arguments and dispatch it."""
        return start_dispatch(cls(*args, **kwargs))

    @classmethod
    def dispatch_if(
        cls: Callable[P, "Job"], condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> PendingJob | None:
        """`dispatch` if `condition` is true. Otherwise dispatch nothing, and return None."""
        return start_dispatch(cls(*args, **kwargs)) if condition else None

    @classmethod
    def dispatch_unless(
        cls: Callable[P, "Job"], condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> PendingJob | None:
        """`dispatch` if `condition` is false. Otherwise dispatch nothing, and return None."""
        return None if condition else start_dispatch(cls(*args, **kwargs))

    @classmethod
    def with_chain(cls, jobs: Iterable[Dispatchable]) -> ChainBuilder:
        """A chain that starts with this class, built from the arguments of its `dispatch()`."""
        return start_chain(jobs, leader=(cls.__queuety__, cls))
