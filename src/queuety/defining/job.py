"""The base of job classes."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, ParamSpec

from queuety.defining import registry
from queuety.defining.classes import ClassDefinition
from queuety.defining.definition import refuse_generator
from queuety.defining.names import chosen_name
from queuety.defining.preparing import Dispatchable, start_chain, start_dispatch
from queuety.dispatching.chains import ChainBuilder
from queuety.dispatching.pending import PendingJob
from queuety.model.errors import DefinitionError

P = ParamSpec("P")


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
