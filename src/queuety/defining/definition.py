"""The one form that job classes, named handlers and tasks all take."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property
from typing import Any

from queuety.defining.names import why_unreachable
from queuety.defining.parameters import return_hint_of
from queuety.defining.payloads import Arguments, PlainPayload, TypedPayload
from queuety.defining.pipeline import Middleware
from queuety.defining.signatures import Binding, bind_callback, signature_of
from queuety.defining.typed_results import result_as
from queuety.defining.unknown import field_names
from queuety.defining.wrappers import is_wrapper
from queuety.model import values
from queuety.model.errors import DefinitionError, OptionError
from queuety.model.options import OPTION_CHECKS, Checks, OptionKeywords, Options, check_options

CLASS_CHECKS: Checks = {**OPTION_CHECKS, "tries": values.count}


class DefinitionKeywords(OptionKeywords, total=False):
    concurrency_group: values.Key | Callable[..., values.Key | None] | None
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

    def encode(self, subject: Any, limit: int) -> bytes:
        return self.payload.encode(self.arguments_of(subject), limit)

    @abstractmethod
    def rebuild(self, stored: bytes) -> Any: ...

    def fingerprint(self, stored: bytes) -> bytes:
        return self.payload.fingerprint(stored)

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

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(getattr(self.target, "handle", self.target))

    @abstractmethod
    def options_of(self, subject: Any) -> Options: ...

    @abstractmethod
    def middleware_of(self, subject: Any) -> Sequence[Middleware]: ...

    @cached_property
    def unreachable(self) -> str | None:
        return None if self.pinned_name else why_unreachable(self.name)


def declared_options(owner: str, given: Mapping[str, object], checks: Checks) -> dict[str, Any]:
    try:
        return check_options(given, checks)
    except OptionError as error:
        raise OptionError(f"{owner}: {error}") from None


def ignored_fields(owner: str, given: object) -> tuple[str, ...]:
    checked = declared_options(owner, {"ignore_fields": given}, {"ignore_fields": field_names})
    return tuple(checked.get("ignore_fields", ()))


def configuration(owner: str, returned: object) -> dict[str, Any]:
    if not isinstance(returned, Mapping):
        raise DefinitionError(f"{owner}: config() must return a dict, not {returned!r:.80}")
    return dict(returned)


def option_attributes(cls: type, fields: Container[str] = ()) -> dict[str, Any]:
    """The class's attributes that are options, properties still unevaluated."""
    names = [name for name in CLASS_CHECKS if name not in fields and hasattr(cls, name)]
    return {name: inspect.getattr_static(cls, name) for name in names}


def bind_hook(owner: str, hook: Callable[..., object]) -> Binding:
    if not callable(hook):
        raise DefinitionError(f"{owner}: failed must be a function, not {hook!r:.80}")
    forms = [("exception",), ("job", "exception")]
    return bind_callback(f"{owner}: failed", signature_of(hook), forms)


def call_hook(
    owner: str, hook: Callable[..., object], subject: object, exception: BaseException
) -> object:
    return bind_hook(owner, hook).call(hook, {"job": subject, "exception": exception})


def refuse_generator(owner: str, function: object) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"{owner} has a yield in it, so calling it would run none of it")
