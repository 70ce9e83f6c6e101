"""A task or a job class together with options for its dispatches."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack

from msgspec import json

from queuety.definitions import dispatch
from queuety.definitions.dispatch import JobInstance, start_dispatch
from queuety.model import validators
from queuety.submit.job_handle import JobHandle
from queuety.submit.job_specs import EnqueueKeywords, check_dispatch_options
from queuety.submit.pending_job import PendingJob

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class Configured(Generic[P, R]):
    """What `with_options` returns. It never changes, so it can be kept and shared."""

    def __init__(self, build: Callable[P, JobInstance], options: Mapping[str, Any]) -> None:
        self._build = build
        self._options = {name: it for name, it in options.items() if it is not None}
        self._connection = self._options.pop("connection", None)
        if isinstance(after := self._options.get("after"), Iterable) and not isinstance(after, str):
            self._options["after"] = [*after]
        # Asking a PendingJob for its id sends it, which would block an event loop here.
        check_dispatch_options(self._options | {"after": None})
        if metadata := validators.optional(
            "metadata", validators.metadata, options.get("metadata")
        ):
            self._options["metadata"] = json.decode(metadata)  # a copy

    def with_options(self, **options: Unpack[EnqueueKeywords]) -> Self:
        """A copy with these options too. `None` removes one."""
        earlier = self._options | {"connection": self._connection}
        if options.keys() & {"delay", "at"}:
            earlier |= {"delay": None, "at": None}
        return type(self)(self._build, earlier | options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobHandle[R]:
        """Store a job now, or raise."""
        job = self._build(*args, **kwargs)
        return dispatch.enqueue_for_handle(job, self._options, self._connection)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobHandle[R]:
        """`enqueue`, without blocking the event loop."""
        job = self._build(*args, **kwargs)
        return await dispatch.aenqueue_for_handle(job, self._options, self._connection)

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> PendingJob:
        """Dispatch a job, on which more options can be set."""
        job = self._build(*args, **kwargs)
        return start_dispatch(job, connection=self._connection, options=self._options)

    def job(self, /, *args: P.args, **kwargs: P.kwargs) -> Mapping[str, Any]:
        """A job with these options, as an item for `batch`, `chain` or `create_batch`."""
        connection = {} if self._connection is None else {"connection": self._connection}
        return {"handler": self._build(*args, **kwargs), **self._options, **connection}

    def __repr__(self) -> str:
        return f"<Configured {self._options}>"
