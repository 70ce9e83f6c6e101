"""A stored job, to wait for or act on."""

from collections.abc import Callable, Generator, Iterator
from decimal import Decimal
from typing import Any, Generic, NoReturn, Protocol, TypeVar

import queuety.model  # for the hint `queuety.JobRecord`, whose module is loaded on first use
from queuety.model.errors import OptionError
from queuety.model.validators import Duration, Key
from queuety.submit.sinks import Destination, Sink

R = TypeVar("R", covariant=True)


class ReadsOutput(Protocol):
    def stream(self, after: object, timeout: object) -> Iterator["queuety.Chunk"]: ...

    def artifacts(self) -> list["queuety.Artifact"]: ...

    def open_artifact(self, name: str) -> "queuety.ArtifactFile": ...


class JobClient(Protocol):
    """As much of a client as a handle needs."""

    def wait(self, job_id: int, timeout: Duration | None = None) -> Any: ...

    async def _wait_async(self, job_id: int, timeout: Duration | None) -> Any: ...

    def get_job(self, job_id: int) -> "queuety.JobRecord": ...

    def cancel(self, job_id: int) -> bool: ...

    def retry(self, job_id: int, max_spend: float | Decimal | None = None) -> int: ...

    def signal(
        self,
        run_id: "JobHandle[Any]",
        name: str,
        data: object = None,
        *,
        key: Key | None = None,
        wait_id: str | None = None,
        connection: object = None,
    ) -> bool: ...

    def _steps(self, job_id: int) -> list["queuety.StepRecord"]: ...

    def _output_of(self, job_id: int) -> ReadsOutput: ...

    def _fork(self, job_id: int, from_step: str) -> int: ...


_client_for: list[Callable[[Sink], JobClient]] = []


def set_client_factory(factory: Callable[[Sink], JobClient]) -> None:
    """Clients are in a higher layer than the definitions that make handles."""
    _client_for[:] = [factory]


class JobHandle(Generic[R]):
    """A stored job, in the database that it was stored in. It is taken wherever an id is.

    Awaiting it gives the job's result, as `wait()` does, without blocking the event loop.
    """

    __slots__ = ("_id", "_rebuild", "_sink")

    def __init__(self, job_id: int, sink: Sink, rebuild: Callable[[Any], R]) -> None:
        """`rebuild` turns the job's result from plain JSON into what its code returned."""
        self._id = job_id
        self._sink = sink
        self._rebuild = rebuild

    @property
    def id(self) -> int:
        """The job's id."""
        return self._id

    def wait(self, timeout: Duration | None = None) -> R:
        """Return the result, rebuilt from the return hint. Raise `JobError` if it has none."""
        return self._rebuild(self._client.wait(self._id, timeout))

    def record(self) -> "queuety.JobRecord":
        """The job as it is now. Raises `JobNotFound` once it is deleted or purged."""
        return self._client.get_job(self._id)

    def cancel(self) -> bool:
        """Cancel the job and what waits on it, stopping it if it runs. False if it is too late."""
        return self._client.cancel(self._id)

    def retry(self, max_spend: float | Decimal | None = None) -> "JobHandle[R]":
        """Make the buried job pending, and return its handle or that of its live duplicate."""
        return JobHandle(self._client.retry(self._id, max_spend), self._sink, self._rebuild)

    def stream(
        self, after: int | str | None = 0, timeout: Duration | None = None
    ) -> Iterator["queuety.Chunk"]:
        """What the job has emitted since the chunk with that number, live, until the job ends.

        Raises `WaitTimeout` if nothing comes for `timeout`.
        """
        return self._client._output_of(self._id).stream(after, timeout)

    def artifacts(self) -> list["queuety.Artifact"]:
        """Those that it has saved, by name."""
        return self._client._output_of(self._id).artifacts()

    def open_artifact(self, name: str) -> "queuety.ArtifactFile":
        """A binary file, which is read from the database as it is needed. Raises `NotFound`."""
        return self._client._output_of(self._id).open_artifact(name)

    def signal(
        self,
        name: str,
        data: object = None,
        key: Key | None = None,
        connection: object = None,
        *,
        wait_id: str | None = None,
    ) -> bool:
        """Send the job a signal, which it keeps until `wait_for_signal` reads it.

        A repeat of `key` is ignored, and returns false. With `wait_id`, only that wait is answered.
        """
        return self._client.signal(
            self, name, data, key=key, wait_id=wait_id, connection=connection
        )

    def steps(self) -> list["queuety.StepRecord"]:
        """Its steps and waits, in the order in which they were first saved."""
        return self._client._steps(self._id)

    def fork(self, from_step: str) -> "JobHandle[R]":
        """Make a new job with the same payload, and with the steps saved before that one."""
        return JobHandle(self._client._fork(self._id, from_step), self._sink, self._rebuild)

    def _require_in(self, destination: Destination, by: str = "after") -> None:
        remedy = "handle.id" if by == "after" else "find_job(handle.id)"
        require_same_database(self._sink, destination, f"{by}: job {self._id}", remedy)

    def __await__(self) -> Generator[Any, None, R]:
        result = yield from self._client._wait_async(self._id, None).__await__()
        return self._rebuild(result)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobHandle) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"<JobHandle {self._id}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a JobHandle cannot be copied; pass its id, and call find_job with that")

    @property
    def _client(self) -> JobClient:
        return _client_for[0](self._sink)

    @property
    def _key(self) -> tuple[int, object]:
        return self._id, _database_of(self._sink)


def require_same_database(sink: Sink, destination: Destination, job: str, remedy: str) -> None:
    """In another database, the id would be another job's."""
    if _database_of(sink) != _database_of(destination):
        raise OptionError(
            f"{job} is in another database, so this job cannot wait for it; "
            f"if it is the same database under another URL, pass {remedy}"
        )


def _database_of(destination: Destination) -> object:
    """A fake has the real database's URL but not its jobs, so the URL does not identify it."""
    return destination.settings.database_url if destination.leaves_process else destination
