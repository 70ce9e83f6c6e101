"""What a job can learn about itself."""

from contextvars import ContextVar
from datetime import datetime
from typing import Any

from msgspec import json

from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.jobs.owners import OF_A_BATCH, OF_A_RUN
from queuety.model.options import DEFAULT_QUEUE, dispatched_options
from queuety.model.secret_values import Secrets
from queuety.model.times import if_stored


class Reporter:
    """Passes on what a running job says. This one is for outside a worker, and does nothing."""

    def report_progress(self, job: ClaimedJob, data: dict[str, object]) -> None: ...

    def report_wait(self, job: ClaimedJob, ready: list[int] | None) -> None:
        """The job is in `wait`, and needs these to run. None if the awaited job is running."""

    def secrets(self) -> Secrets:
        """What no error of the running job may show."""
        return []

    def as_reported(self, error: BaseException) -> BaseException:
        """What the running job's exception stands for, with none of the job's secrets in it."""
        return error


class CurrentJob:
    """The running job. Outside a worker it is a stand-in, with `id` 0, that does nothing."""

    __slots__ = ("_job", "_metadata", "_reporter")

    def __init__(self, job: ClaimedJob, reporter: Reporter) -> None:
        self._job = job
        self._reporter = reporter
        self._metadata = b"{}"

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
        """Which run this is, counting from 1."""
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

    def progress(self, /, **data: object) -> None:
        """Show `data` on the job's record, in place of what was there."""
        self._reporter.report_progress(self._job, data)


_NO_JOB = ClaimedJob(0, 0, "", DEFAULT_QUEUE, 1, 1, 1, None, None, None, None, b"{}")
STAND_IN = CurrentJob(_NO_JOB, Reporter())

running_job: ContextVar[CurrentJob] = ContextVar("queuety_job")

# A new thread has an empty context. Where only one job runs at a time, it belongs to that one.
only_job = [STAND_IN]


def current_job() -> CurrentJob:
    """The job that is running here, or a harmless stand-in if there is none."""
    return running_job.get(only_job[0])
