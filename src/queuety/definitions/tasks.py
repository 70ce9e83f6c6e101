"""Typed functions as jobs."""

import functools
import inspect
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, cast, overload

from queuety.definitions import dispatch, registry
from queuety.definitions.chains import ChainBuilder, start_chain
from queuety.definitions.definition import (
    Definition,
    DefinitionKeywords,
    Keywords,
    call_hook,
    ignored_fields,
    refuse_generator,
)
from queuety.definitions.dispatch import Dispatchable, start_dispatch
from queuety.definitions.invoke.middleware import Middleware
from queuety.definitions.names import chosen_name, dotted_name
from queuety.definitions.with_options import Configured
from queuety.introspection.decorators import is_wrapper, outer_signature
from queuety.introspection.signatures import bind_arguments, signature_of
from queuety.model.errors import DefinitionError, PayloadError
from queuety.model.options import NO_OPTIONS, Options
from queuety.payloads.arguments import Arguments, PayloadFormat, TypedPayload
from queuety.payloads.decorated_calls import CallForm, WrappedCalls
from queuety.submit.job_handle import JobHandle
from queuety.submit.job_specs import EnqueueKeywords
from queuety.submit.pending_job import PendingJob

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")

_BY_KEYWORD = CallForm()
_NOT_ON_A_METHOD = (
    "@task cannot go on the method {}, since a worker would have no object to call it on; "
    "write a function that takes the object's id, or a subclass of queuety.Job"
)


class TaskDefinition(Definition):
    kind = "task"

    def __init__(
        self, function: Callable[..., object], name: str | None, keywords: dict[str, Any]
    ) -> None:
        super().__init__(function, None if name is None else chosen_name(name))
        refuse_generator(self.name, function)
        if inspect.ismethod(function) and name is None:
            raise DefinitionError(f"{self.name} is a method, whose name others share; give name=")
        _refuse_method(self.name, function)
        self._ignore_fields = ignored_fields(self.name, keywords.pop("ignore_fields", None))
        self._keywords = Keywords(
            self.name, keywords, lambda what, its: bind_arguments(what, its, self.signature)
        )
        self._options = self._keywords.over(NO_OPTIONS)

    @cached_property
    def name(self) -> str:
        return self.pinned_name or dotted_name(self.target)

    @cached_property
    def aliases(self) -> tuple[str, ...]:
        return self._keywords.aliases

    @cached_property
    def signature(self) -> inspect.Signature:
        """As its callers see it."""
        return signature_of(self.target)

    @cached_property
    def payload(self) -> TypedPayload:
        # On first use, for hints that look ahead.
        return TypedPayload(self.name, self.target, self._ignore_fields)

    @cached_property
    def options(self) -> Options:
        return self._options

    @cached_property
    def has_hook(self) -> bool:
        return self._keywords.hook is not None

    @cached_property
    def varies(self) -> bool:
        return self._keywords.vary

    @cached_property
    def has_middleware(self) -> bool:
        return self._keywords.has_middleware

    @property
    def option_functions(self) -> Collection[str]:
        return self._keywords.functions

    def subject_of(self, args: Sequence[object], kwargs: Mapping[str, object]) -> "TaskJob[Any]":
        """Raises TypeError, as a call would."""
        return TaskJob(self, self.payload.bind(args, kwargs))

    def options_of(self, subject: "TaskJob[Any]") -> Options:
        return self._keywords.for_job(self._options, vars(subject))

    def middleware_of(self, subject: "TaskJob[Any]") -> Sequence[Middleware]:
        return self._keywords.middleware(vars(subject))

    def arguments_of(self, subject: "TaskJob[Any]") -> Arguments:
        return vars(subject)

    def encode(self, subject: "TaskJob[Any]", limit: int) -> bytes:
        return self.payload.encode(vars(subject), limit)

    def rebuild(self, stored: bytes) -> "TaskJob[Any]":
        arguments, defaults = self.payload.decode(stored), self.payload.defaults
        # A job that was stored before a parameter was added has it too, for hooks and keys.
        return TaskJob(self, dict(defaults) | arguments if defaults else arguments)

    def run(self, subject: "TaskJob[Any]") -> object:
        return self.payload.call(self.target, subject.__dict__)

    def run_hook(self, subject: "TaskJob[Any]", exception: BaseException) -> object:
        return call_hook(self.name, self._keywords.hook, subject, exception)


class WrappedTaskDefinition(TaskDefinition):
    """Of a function under decorators, which get its arguments just as the caller gave them."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return outer_signature(self.target).signature

    def subject_of(self, args: Sequence[object], kwargs: Mapping[str, object]) -> "TaskJob[Any]":
        return TaskJob(self, *self._calls.bind(args, kwargs))

    def encode(self, subject: "TaskJob[Any]", limit: int) -> bytes:
        return self._calls.encode(vars(subject), subject.__queuety_form__, limit)

    def rebuild(self, stored: bytes) -> "TaskJob[Any]":
        return TaskJob(self, *self._calls.decode(stored))

    @cached_property
    def payload_format(self) -> PayloadFormat:
        return self._calls

    def run(self, subject: "TaskJob[Any]") -> object:
        return self._calls.call(vars(subject), subject.__queuety_form__)

    @cached_property
    def _calls(self) -> WrappedCalls:
        return WrappedCalls(self.name, self.target, self._ignore_fields)


class TaskJob(Generic[R]):
    """A task with its arguments, which are this object's attributes."""

    __slots__ = ("__dict__", "__queuety__", "__queuety_form__")

    def __init__(
        self, definition: TaskDefinition, arguments: Arguments, form: CallForm = _BY_KEYWORD
    ) -> None:
        self.__queuety__ = definition
        self.__queuety_form__ = form
        self.__dict__ = arguments

    def handle(self) -> R:
        return cast(R, self.__queuety__.run(self))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"this task has no argument {name!r}")

    def __eq__(self, other: object) -> bool:
        same_task = isinstance(other, TaskJob) and other.__queuety__ is self.__queuety__
        return same_task and vars(other) == vars(self)

    def __repr__(self) -> str:
        given = vars(self)
        in_order = {it: given[it] for it in self.__queuety__.signature.parameters if it in given}
        arguments = ", ".join(f"{name}={value!r}" for name, value in (in_order | given).items())
        return f"{self.__queuety__.target.__name__}({arguments})"


class Task(Generic[P, R]):
    """A function that can also be dispatched. Calling it runs it here and now."""

    def __init__(self, function: Callable[P, R], definition: TaskDefinition) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self.__queuety__ = definition

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def job(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskJob[R]:
        """This call as a job instance, for `enqueue`, `batch` or `chain`."""
        definition = self.__queuety__
        try:
            return definition.subject_of(args, kwargs)
        except TypeError as error:
            raise _BadArguments(f"{definition.name}: {error}") from None

    # The first overload of each is for an async function, whose result is what it awaits to.

    @overload
    def enqueue(
        self: "Task[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> JobHandle[T]: ...
    @overload
    def enqueue(self: "Task[P, T]", /, *args: P.args, **kwargs: P.kwargs) -> JobHandle[T]: ...
    def enqueue(self, /, *args: Any, **kwargs: Any) -> JobHandle[Any]:
        """Store a job with these arguments now, or raise."""
        return dispatch.enqueue_for_handle(self.job(*args, **kwargs), {})

    @overload
    async def aenqueue(
        self: "Task[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> JobHandle[T]: ...
    @overload
    async def aenqueue(
        self: "Task[P, T]", /, *args: P.args, **kwargs: P.kwargs
    ) -> JobHandle[T]: ...
    async def aenqueue(self, /, *args: Any, **kwargs: Any) -> JobHandle[Any]:
        """`enqueue`, without blocking the event loop."""
        return await dispatch.aenqueue_for_handle(self.job(*args, **kwargs), {})

    @overload
    def with_options(
        self: "Task[P, Coroutine[Any, Any, T]]", /, **options: Unpack[EnqueueKeywords]
    ) -> Configured[P, T]: ...
    @overload
    def with_options(
        self: "Task[P, T]", /, **options: Unpack[EnqueueKeywords]
    ) -> Configured[P, T]: ...
    def with_options(self, /, **options: Unpack[EnqueueKeywords]) -> Configured[..., Any]:
        """A reusable copy that gives its jobs these options, as `queuety.enqueue` takes them."""
        return Configured(self.job, options)

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> PendingJob:
        """Dispatch a job with these arguments. Options can follow."""
        return start_dispatch(self.job(*args, **kwargs))

    def dispatch_if(
        self, condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> PendingJob | None:
        """`dispatch` if `condition` is true. Otherwise dispatch nothing, and return None."""
        return start_dispatch(self.job(*args, **kwargs)) if condition else None

    def dispatch_unless(
        self, condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> PendingJob | None:
        """`dispatch` if `condition` is false. Otherwise dispatch nothing, and return None."""
        return None if condition else start_dispatch(self.job(*args, **kwargs))

    def with_chain(self, jobs: Iterable[Dispatchable]) -> ChainBuilder:
        """A chain that starts with this task, called with the arguments of its `dispatch()`."""
        return start_chain(jobs, leader=(self.__queuety__, self.job))

    def __reduce__(self) -> str:
        return self._function.__qualname__  # copied by name, as the function would be


def _refuse_method(name: str, function: Callable[..., object]) -> None:
    owner = function.__qualname__.rpartition(".")[0]
    first = next(iter(signature_of(function).parameters.values()), None)
    is_in_a_class = owner and not owner.endswith("<locals>")
    if is_in_a_class and first and first.name in ("self", "cls"):
        raise DefinitionError(_NOT_ON_A_METHOD.format(name))


class _BadArguments(PayloadError, TypeError):
    """A TypeError too, as calling the function or a job class that way would raise."""


@overload
def task(function: Callable[P, R], /) -> Task[P, R]: ...
@overload
def task(
    *,
    name: str | None = None,
    ignore_fields: Collection[str] = (),
    **options: Unpack[DefinitionKeywords],
) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def task(function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
    """Make a function a job. Its arguments are the payload, rebuilt from their type hints."""

    def define(function: Callable[P, R]) -> Task[P, R]:
        if isinstance(function, classmethod):
            raise DefinitionError(_NOT_ON_A_METHOD.format(dotted_name(function)))
        if not callable(function) or not hasattr(function, "__qualname__"):
            raise DefinitionError(f"@task goes on a function, not {function!r}; a name is name=")
        kind = WrappedTaskDefinition if is_wrapper(function) else TaskDefinition
        definition = kind(function, name, dict(options))
        registry.add(definition)
        return Task(function, definition)

    return define if function is None else define(function)
