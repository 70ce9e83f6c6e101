"""What a job can learn about itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from decimal import Decimal
from threading import Event
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct, json
from msgspec.structs import replace

from queuety.model.errors import DispatchError
from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.jobs.owners import OF_A_BATCH, OF_A_RUN
from queuety.model.options import DEFAULT_QUEUE, dispatched_options
from queuety.model.secret_values import Secrets
from queuety.model.times import if_stored

if TYPE_CHECKING:
    from queuety.model.jobs.submission import Submission


class Replay(Protocol):
    """As much of an attempt's steps as a dispatch needs."""

    @property
    def running_step(self) -> "StepContext | None": ...

    def go_on_unwinding(self) -> None: ...

    def hold_waits(self) -> Callable[[], None]: ...

    def dispatch_once(
        self, submission: "Submission", send: Callable[[], list[int]]
    ) -> list[int]: ...


class BinaryFile(Protocol):
    def read(self, size: int, /) -> bytes: ...


ArtifactData = bytes | bytearray | memoryview | BinaryFile


class Output:
    """A running job's stream, artifacts and spending. This one is for outside a worker."""

    def emit(self, value: object) -> None:
        require_known_thread("emit")

    def spend(self, units: object) -> None:
        require_known_thread("spend")

    def save_artifact(self, name: str, data: ArtifactData, content_type: str | None) -> None:
        require_known_thread("save_artifact")

    async def asave_artifact(self, name: str, data: ArtifactData, content_type: str | None) -> None:
        require_known_thread("asave_artifact")


class Reporter:
    """Passes on what a running job says. This one is for outside a worker, and does nothing."""

    def report_progress(self, job: ClaimedJob, data: dict[str, object]) -> None: ...

    def report_wait(self, job: ClaimedJob, ready: list[int] | None) -> None:
        """The job is in `wait`, and needs these to run. None if the awaited job is running."""

    def steps_of(self, current: "CurrentJob") -> Replay:
        """The running job's steps, which are made on first use."""
        raise AssertionError("only a running job has a step context")

    def output_of(self, current: "CurrentJob") -> Output:
        return Output()

    def secrets(self) -> Secrets:
        """What no error of the running job may show."""
        return []

    def as_reported(self, error: BaseException) -> BaseException:
        """What the running job's exception stands for, with none of the job's secrets in it."""
        return error


class CurrentJob:
    """The running job. Outside a worker it is a stand-in, with `id` 0, that does nothing."""

    __slots__ = ("_job", "_metadata", "_reporter", "_steps")

    def __init__(self, job: ClaimedJob, reporter: Reporter) -> None:
        self._job = job
        self._reporter = reporter
        self._metadata = b"{}"
        self._steps: Replay | None = None

    @property
    def id(self) -> int:
        """The job's id."""
        return self._job.id

    @property
    def name(self) -> str:
        """The name of its task, class or handler."""
        return self._job.handler

    @property
    def attempt(self) -> int:
        """Which attempt this is, counting from 1."""
        return self._job.attempt

    @property
    def max_attempts(self) -> int:
        """How many attempts it may have, the first included."""
        return self._job.max_attempts

    @property
    def queue(self) -> str:
        """The name of its queue."""
        return self._job.queue

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the `metadata` that it was dispatched with. Empty if there was none."""
        return json.decode(self._metadata, type=dict[str, Any])

    @property
    def scheduled_for(self) -> datetime | None:
        """The tick of the schedule that dispatched it."""
        return if_stored(dispatched_options(self._job.options).tick)

    @property
    def batch_id(self) -> int | None:
        """The id of the tracked batch that it is a job or a callback of."""
        return self._job.owner_id if self._job.owner_kind in OF_A_BATCH else None

    @property
    def workflow_id(self) -> int | None:
        """The run that it is a step of."""
        return self._job.owner_id if self._job.owner_kind in OF_A_RUN else None

    @property
    def step_id(self) -> str | None:
        """Of the running step, and the same each time that it runs, for an idempotency key."""
        context = step_context()
        return context.step_id if context else None

    def progress(self, /, **data: object) -> None:
        """Show `data` on the job's record, in place of what was there."""
        self._reporter.report_progress(self._job, data)

    def emit(self, value: object) -> None:
        """Append a JSON value to the job's stream, without waiting for the database."""
        self._reporter.output_of(self).emit(value)

    def spend(self, units: float | Decimal) -> None:
        """Count a cost, such as tokens, toward `max_spend` and its run's `max_cost_units`."""
        self._reporter.output_of(self).spend(units)

    def save_artifact(self, name: str, data: ArtifactData, content_type: str | None = None) -> None:
        """Keep bytes, or what a binary file holds, in place of any artifact with that name.

        Without `content_type`, that is guessed from the name.
        """
        self._reporter.output_of(self).save_artifact(name, data, content_type)

    async def asave_artifact(
        self, name: str, data: ArtifactData, content_type: str | None = None
    ) -> None:
        """`save_artifact`, for an async job."""
        await self._reporter.output_of(self).asave_artifact(name, data, content_type)


_NO_JOB = ClaimedJob(0, 0, "", DEFAULT_QUEUE, 1, 1, 1, None, None, None, None, b"{}")
STAND_IN = CurrentJob(_NO_JOB, Reporter())

running_job: ContextVar[CurrentJob] = ContextVar("queuety_job")

# A new thread has an empty context. Where only one job runs at a time, it belongs to that one.
only_job = [STAND_IN]
is_shared_runner = Event()  # whether this process runs several jobs at once


def current_job() -> CurrentJob:
    """The job that is running here, or a harmless stand-in if there is none."""
    if job := running_job.get(None):
        return job
    context = _step_context.get()  # which a thread pool passes on
    return context.job if context else only_job[0]


class StepContext(Struct, eq=False):
    """Where in its job some code is running."""

    job: CurrentJob
    step_id: str | None = None
    plain_in: str | None = None  # what it is inside, if steps are plain calls there
    connection: object = None  # of the transactional step that it is in
    pooled_at: float | None = None  # monotonic; when it was given to a thread pool

    @property
    def steps(self) -> Replay:
        return self.job._steps or self.job._reporter.steps_of(self.job)


_step_context: ContextVar[StepContext | None] = ContextVar("queuety_step", default=None)


def step_context() -> StepContext | None:
    """None outside a job."""
    job, context = running_job.get(None), _step_context.get()
    if context and job in (None, context.job):  # or this job is running inside that one's step
        return context
    if job is None:
        job = only_job[0]
        if job._steps and (running := job._steps.running_step):
            return running  # which has probably started this thread
    return StepContext(job) if job.id else None


def is_on_unknown_thread() -> bool:
    """Whether no job has passed its context on to this code."""
    return running_job.get(None) is None and _step_context.get() is None


def require_known_thread(what: str) -> None:
    if is_shared_runner.is_set() and is_on_unknown_thread():
        raise DispatchError(
            f"{what} was called on a thread that belongs to no job, so it could not be saved; "
            "start the thread with a ThreadPoolExecutor, or with copy_context().run"
        )


@contextmanager
def in_step_context(context: StepContext | None) -> Iterator[None]:
    token = _step_context.set(context)
    try:
        yield
    finally:
        _step_context.reset(token)


@contextmanager
def with_plain_steps(inside: str) -> Iterator[None]:
    context = step_context()
    with in_step_context(context and replace(context, plain_in=inside)):
        yield
