"""The builder that `chain` and `with_chain` return."""

from collections.abc import Callable, Generator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Protocol, Self

from msgspec.structs import replace

from queuety.dispatching.awaiting import submit
from queuety.dispatching.drafts import send_held_jobs
from queuety.dispatching.sinks import Sink
from queuety.dispatching.specs import PreparedJob, check_dispatch_options, specify
from queuety.model.errors import DispatchError, OptionError
from queuety.model.statuses import Priority
from queuety.model.submission import Submission
from queuety.model.warning import warn

Link = tuple[PreparedJob, Mapping[str, Any]]  # a job, and the checked options given with it


class ChainSource(Protocol):
    """What a chain needs from the layer that understands definitions."""

    def links(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[Link]: ...

    def catch_name(self, handler: Callable[..., object]) -> str: ...


class ChainBuilder:
    """Jobs that run one after another. Nothing is stored until it is dispatched or awaited."""

    def __init__(self, source: ChainSource, sink: Sink, connection: object = None) -> None:
        self._source = source
        self._sink = sink
        self._connection = connection
        self._options: dict[str, Any] = {}
        self._sent = False
        self._forgotten = True

    def on_queue(self, name: str) -> Self:
        """Put every job of the chain on this queue."""
        return self._set(lambda: check_dispatch_options({"queue": name}))

    def with_priority(self, priority: Priority | int | str) -> Self:
        """Give every job of the chain this priority."""
        return self._set(lambda: check_dispatch_options({"priority": priority}))

    def catch(self, handler: Callable[..., object]) -> Self:
        """Run this class or function whenever a job of the chain fails and is buried."""
        return self._set(lambda: {"catch": self._source.catch_name(handler)})

    def dispatch(self, /, *args: object, **kwargs: object) -> int:
        """Store the chain and return its first id. Arguments are for the job of `with_chain`."""
        return self._send(self._connection, args, kwargs)

    def using(self, connection: object, /, *args: object, **kwargs: object) -> int:
        """Like `dispatch`, inside the transaction that is open on `connection`."""
        if connection is None:
            self._forgotten = False
            raise OptionError("using() takes a database connection, not None")
        return self._send(connection, args, kwargs)

    def __await__(self) -> Generator[Any, None, int]:
        """`dispatch()`, without blocking the event loop."""
        self._begin_call()
        self._sent = True
        return self._send_soon().__await__()

    async def _send_soon(self) -> int:
        return (await submit(self._sink, lambda: self._submission((), {}), self._connection))[0]

    def _set(self, checked_options: Callable[[], dict[str, Any]]) -> Self:
        self._begin_call()
        self._options |= checked_options()
        self._forgotten = True
        return self

    def _send(self, connection: object, args: Sequence[object], kwargs: Mapping[str, Any]) -> int:
        self._begin_call()
        send_held_jobs()
        ids = self._sink.submit(replace(self._submission(args, kwargs), connection=connection))
        self._sent = True
        return ids[0]

    def _submission(self, args: Sequence[object], kwargs: Mapping[str, Any]) -> Submission:
        links = self._source.links(args, kwargs)
        jobs = [specify(job, {**self._options, **options}) for job, options in links]
        if not jobs:
            raise OptionError("a chain needs at least one job")
        if any(job.unique_key for job in jobs):
            raise OptionError("a job in a chain cannot be unique")
        return Submission(jobs, list(pairwise(range(len(jobs)))))

    def _begin_call(self) -> None:
        self._forgotten = False  # if the call raises, its error says enough
        if self._sent:
            raise DispatchError("this chain was already dispatched")

    def __del__(self) -> None:
        if self._forgotten:
            warn("a chain was dropped without dispatch(), so none of its jobs will run")
