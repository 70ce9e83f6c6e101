"""The one form that job classes, named handlers and tasks all take."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from functools import cached_property, partial
from inspect import Signature
from typing import Any

from msgspec.structs import replace

from queuety.definitions.invoke.middleware import Middleware, checked_middleware, with_declarations
from queuety.definitions.names import checked_aliases, why_unreachable
from queuety.introspection.decorators import is_wrapper
from queuety.introspection.signatures import Binding, bind_callback, signature_of
from queuety.introspection.type_hints import return_hint_of
from queuety.model import validators
from queuety.model.errors import DefinitionError, OptionError
from queuety.model.jobs.retry_rules import RetryOn
from queuety.model.jobs.states import Priority
from queuety.model.option_combinations import refuse_conflicts, require_debounce
from queuety.model.option_keywords import FixedKeywords, RateLimit
from queuety.model.options import NO_OPTIONS, Options, Scope, check_options, options_for
from queuety.model.validators import Duration, Key
from queuety.payloads.arguments import Arguments, PayloadFormat, PlainPayload, TypedPayload
from queuety.payloads.encoding import with_secrets
from queuety.payloads.results import result_as
from queuety.payloads.unknown_fields import field_names
from queuety.settings import Settings

_KeyOrFunction = Key | Callable[..., Key | None] | None


class DefinitionKeywords(FixedKeywords, total=False):
    queue: str | Callable[..., str | None] | None
    priority: Priority | int | str | Callable[..., Priority | int | str | None] | None
    rate_limit: (
        RateLimit | tuple[int, Duration, _KeyOrFunction] | Callable[..., RateLimit | None] | None
    )
    concurrency_group: _KeyOrFunction
    fair_key: _KeyOrFunction
    fair_weight: float | Callable[..., float | None] | None
    sequence: _KeyOrFunction
    debounce_key: _KeyOrFunction
    retry_on: RetryOn | None
    aliases: Collection[str] | None
    middleware: Sequence[Middleware] | Callable[..., Sequence[Middleware]] | None
    failed: Callable[..., object] | None


class Definition(ABC):
    """How to store, rebuild and run one kind of job.

    A *subject* is one job of that kind as its code sees it: an instance, or a handler's payload.
    """

    kind: str
    target: Any

    def __init__(self, target: object, pinned_name: str | None) -> None:
        self.target = target
        self.pinned_name = pinned_name

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def aliases(self) -> tuple[str, ...]:
        """Its former names, under which jobs may still be stored."""

    @property
    @abstractmethod
    def payload(self) -> PlainPayload | TypedPayload: ...

    @property
    @abstractmethod
    def options(self) -> Options:
        """The options that are the same for every payload."""

    @property
    @abstractmethod
    def has_hook(self) -> bool: ...

    @abstractmethod
    def arguments_of(self, subject: Any) -> Arguments: ...

    def subject_of(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        """From the arguments of a dispatch. Raises TypeError, as a call would."""
        return self.target(*args, **kwargs)

    def encode(self, subject: Any, limit: int) -> bytes:
        return self.payload.encode(self.arguments_of(subject), limit)

    def encode_for(self, settings: Settings) -> Callable[[Any, int], bytes]:
        return partial(with_secrets, self.encode) if settings.encryption_keys else self.encode

    @abstractmethod
    def rebuild(self, stored: bytes) -> Any: ...

    @cached_property
    def payload_format(self) -> PayloadFormat:
        return self.payload

    def rebuild_result(self, result: object) -> Any:
        """From plain JSON, by the return hint."""
        # A decorator claims the hint of the function inside it, whatever it returns itself.
        return result_as(self._return_hint, result, may_not_fit=is_wrapper(self._code))

    @property
    def _code(self) -> Any:
        return getattr(self.target, "handle", self.target)

    @cached_property
    def _return_hint(self) -> Any:
        hint = return_hint_of(self._code)
        return Any if hint in (None, type(None)) else hint  # such a job has no result to check

    @abstractmethod
    def run(self, subject: Any) -> object: ...

    @abstractmethod
    def run_hook(self, subject: Any, exception: BaseException) -> object: ...

    @property
    @abstractmethod
    def varies(self) -> bool:
        """Whether its options or middleware can be known only from the job itself."""

    @property
    @abstractmethod
    def has_middleware(self) -> bool: ...

    @property
    @abstractmethod
    def option_functions(self) -> Collection[str]:
        """The options that were given as functions of the job's arguments."""

    def varies_beyond(self, known: frozenset[str]) -> bool:
        """For one that `varies`: whether a job could get any option but these from its values."""
        return not (self.option_functions and known.issuperset(self.option_functions))

    @cached_property
    def may_have_keys(self) -> bool:
        """Whether it may give a job a fair key or a sequence."""
        keys = ("fair_key", "sequence")
        return any(getattr(self.options, it) or it in self.option_functions for it in keys)

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self._code)

    @abstractmethod
    def options_of(self, subject: Any) -> Options: ...

    @abstractmethod
    def middleware_of(self, subject: Any) -> Sequence[Middleware]: ...

    @cached_property
    def unreachable(self) -> str | None:
        return None if self.pinned_name else why_unreachable(self.name)


def declared_options(
    job_name: str,
    given: Mapping[str, object],
    scope: Scope,
    other_keywords: Sequence[str] = (),
    over: Options = NO_OPTIONS,
) -> Options:
    try:
        return check_options(given, scope, other_keywords, over)
    except OptionError as error:
        raise OptionError(f"{job_name}: {error}") from None


def require_sound(job_name: str, options: Options, functions: Collection[str] = ()) -> Options:
    """For all of a definition's options together."""
    try:
        refuse_conflicts(options, functions)
        require_debounce(options, functions)
    except OptionError as error:
        raise OptionError(f"{job_name}: {error}") from None
    return options


def ignored_fields(job_name: str, given: object) -> tuple[str, ...]:
    return validators.optional(f"{job_name}: ignore_fields", field_names, given) or ()


def configuration(job_name: str, returned: object) -> dict[str, Any]:
    if not isinstance(returned, Mapping):
        raise DefinitionError(f"{job_name}: config() must return a dict, not {returned!r:.80}")
    return dict(returned)


def option_attributes(cls: type, fields: Container[str] = ()) -> dict[str, Any]:
    """The class's attributes that are options, properties still unevaluated."""
    names = [name for name in options_for(Scope.CLASS) if name not in fields and hasattr(cls, name)]
    return {name: inspect.getattr_static(cls, name) for name in names}


def bind_hook(job_name: str, hook: Callable[..., object]) -> Binding:
    if not callable(hook):
        raise DefinitionError(f"{job_name}: failed must be a function, not {hook!r:.80}")
    forms = [("exception",), ("job", "exception")]
    return bind_callback(f"{job_name}: failed", signature_of(hook), forms)


def call_hook(
    job_name: str, hook: Callable[..., object], subject: object, exception: BaseException
) -> object:
    return bind_hook(job_name, hook).call(hook, {"job": subject, "exception": exception})


def refuse_generator(job_name: str, function: object) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"{job_name} has a yield in it, so calling it would run none of it")


# Matches an option's function to the values of a job. It is given the option's name, for errors.
Bind = Callable[[str, Signature], Binding]
_FunctionOfJob = Callable[[Mapping[str, Any]], Any]


class Keywords:
    """The keywords of `task`, `handler` and `register`, some of which may be functions."""

    def __init__(self, job_name: str, given: Mapping[str, Any], bind: Bind) -> None:
        self._job_name = job_name
        fixed = dict(given)

        def bound(name: str, function: Callable[..., object]) -> _FunctionOfJob:
            return partial(bind(f"{job_name}: {name}", signature_of(function)).call, function)

        def take_function(name: str) -> _FunctionOfJob | None:
            match fixed.get(name):
                case function if callable(function):
                    return bound(name, fixed.pop(name))
                case (most, window, key) if name == "rate_limit" and callable(key):
                    del fixed[name]
                    declared_options(job_name, {name: (most, window)}, Scope.KEYWORD)
                    key_of = bound(name, key)
                    return lambda values: (most, window, key_of(values))
            return None

        self.functions = {
            name: function
            for name, rules in options_for(Scope.KEYWORD).items()
            if rules.may_be_function and (function := take_function(name))
        }
        self._middleware_function = take_function("middleware")
        middleware, self.hook = fixed.pop("middleware", None), fixed.pop("failed", None)
        self.aliases = checked_aliases(job_name, fixed.pop("aliases", None))
        others = ["middleware", "failed", "aliases"]
        self._options = declared_options(job_name, fixed, Scope.KEYWORD, others)
        self._middleware = () if middleware is None else checked_middleware(job_name, middleware)
        self.has_middleware = bool(self._middleware or self._middleware_function)
        self.vary = bool(self.functions or self._middleware_function)
        if self.hook is not None:
            bind_hook(job_name, self.hook)

    def over(self, weaker: Options) -> Options:
        options = require_sound(self._job_name, self._options.over(weaker), self.functions)
        return with_declarations(options, self._middleware)

    def for_job(self, options: Options, values: Mapping[str, Any]) -> Options:
        if not self.functions:
            return options
        computed = {name: function(values) for name, function in self.functions.items()}
        options = declared_options(self._job_name, computed, Scope.KEYWORD, over=options)
        for name in ("fair_key", "sequence"):
            if name in computed and getattr(options, name) is None:
                options = replace(options, **{name: ""})
        return options

    def middleware(self, values: Mapping[str, Any]) -> Sequence[Middleware]:
        if not self._middleware_function:
            return self._middleware
        return checked_middleware(self._job_name, self._middleware_function(values))
