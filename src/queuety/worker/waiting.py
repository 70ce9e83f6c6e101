"""Waiting for a job's result."""

import math
import time
from typing import Any

from queuety.model.changes import explains_cancellation
from queuety.model.errors import JobError, ResultError, WaitTimeout
from queuety.model.records import JobRecord
from queuety.model.statuses import JobStatus
from queuety.model.warning import warn
from queuety.store import fleet, records
from queuety.store.database import Database
from queuety.worker.waiting_in_jobs import ask_for_job

_LONGEST_PAUSE = 0.1
_WORKER_START_SECONDS = 2.0  # one that was started a moment ago has not signed on yet


class Wait:
    """The caller does the sleeping, so that a coroutine needs no thread meanwhile."""

    def __init__(self, database: Database, job_id: int, timeout: float | None) -> None:
        self.result: Any = None
        self._database = database
        self._job_id = job_id
        self._began = time.monotonic()
        self._limit = math.inf if timeout is None else timeout
        self._warn_after = min(self._limit, _WORKER_START_SECONDS)

    def look(self) -> float:
        """Return how long to sleep before the next look, or 0 once the result is there."""
        status, queue = self._database.read(records.standing, self._job_id)
        if status not in (JobStatus.PENDING, JobStatus.PROCESSING):
            job = self._database.read(records.get_job, self._job_id)
            if job.status is status:  # or it was retried in between
                self.result = _result_of(job)
                return 0.0
        waited = time.monotonic() - self._began
        if waited >= self._warn_after and _is_unserved(self._database, status, queue):
            warn(f"no worker serves the queue {queue!r}; start `queuety work --queue {queue}`")
            self._warn_after = math.inf
        if waited >= self._limit:
            raise WaitTimeout(f"job {self._job_id} is still {status} after {self._limit:g} s")
        ask_for_job(self._database, self._job_id, status, waited)
        return min(0.002 + waited / 10, _LONGEST_PAUSE, self._limit - waited)

    def to_the_end(self) -> Any:
        while pause := self.look():
            time.sleep(pause)
        return self.result


def _is_unserved(database: Database, status: JobStatus, queue: str) -> bool:
    return status is JobStatus.PENDING and bool(database.read(fleet.unserved, [queue]))


def _result_of(job: JobRecord) -> Any:
    if job.status is JobStatus.COMPLETED:
        if job.error:
            raise ResultError(job.error, job_id=job.id)
        return job.result
    last = job.failures[-1] if job.failures else None
    if job.status is JobStatus.BURIED and last and (job.error or "").startswith(last.type_name):
        raise JobError(last.message, last.type_name, last.traceback, job.id)
    ending = job.error if explains_cancellation(job.error) else job.status
    raise JobError(f"job {job.id} was {ending}", job_id=job.id)
