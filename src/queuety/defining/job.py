"""The base of job classes."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any, ClassVar, ParamSpec, Protocol, TypeVar, Unpack, overload

from queuety.defining import registry, sending
from queuety.defining.classes import ClassDefinition
from queuety.defining.configured import Configured
from queuety.defining.definition import refuse_generator
from queuety.defining.names import chosen_name
from queuety.defining.preparing import Dispatchable, start_chain, start_dispatch
from queuety.dispatching.chains import ChainBuilder
from queuety.dispatching.handles import JobHandle
from queuety.dispatching.pending import PendingJob
from queuety.dispatching.specs import EnqueueKeywords
from queuety.model.errors import DefinitionError

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class _Returning(Protocol[R]):
    def handle(self) -> R: ...


class Job:
    """Subclass this and write `handle`. The constructor's parameters are the payload.

    Options such as `queue`, `tries` or `timeout` are class attributes or properties, and
    `failed(self, exception)` runs if the job is buried. None of them is declared here, where a
    dataclass would take it for the default of a field with the same name.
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
        return sending.enqueue_for_handle(cls(*args, **kwargs), {})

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
        return await sending.aenqueue_for_handle(cls(*args, **kwargs), {})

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
        return start_dispatch(cls(*args, **kwargs)) if condition else None

    @classmethod
    def dispatch_unless(
        cls: Callable[P, "Job"], condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> PendingJob | None:
        return None if condition else start_dispatch(cls(*args, **kwargs))

    @classmethod
    def with_chain(cls, jobs: Iterable[Dispatchable]) -> ChainBuilder:
        """A chain that starts with this class, built from the arguments of its `dispatch()`."""
        return start_chain(jobs, leader=(cls.__queuety__, cls))
