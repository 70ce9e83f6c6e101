"""`wait`: polling for a job's result. A job that waits asks for a runner for what it needs."""

import math
import time
from collections.abc import Callable, Collection
from typing import Any

from queuety.model.current_job import CurrentJob, current_job
from queuety.model.errors import JobError, JobStateError, ResultError, WaitTimeout, warn
from queuety.model.jobs.records import JobRecord
from queuety.model.jobs.state_machine import explains_cancellation
from queuety.model.jobs.states import JobStatus
from queuety.model.limits.limit import stored_limits
from queuety.store.db.database import Database
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import awaited_jobs
from queuety.store.reports import job_records, worker_records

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

    def poll(self) -> float:
        """Return how long to sleep before the next poll, or 0 once the result is there."""
        status, queue = self._database.read(job_records.status_and_queue, self._job_id)
        if status not in (JobStatus.PENDING, JobStatus.PROCESSING):
            job = self._database.read(job_records.with_result, self._job_id)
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
        while pause := self.poll():
            time.sleep(pause)
        return self.result


def _is_unserved(database: Database, status: JobStatus, queue: str) -> bool:
    return status is JobStatus.PENDING and bool(database.read(worker_records.unserved, [queue]))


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


_ASK_AFTER_SECONDS = 0.03  # a free runner would have started it by then


def ask_for_job(database: Database, job_id: int, status: JobStatus, waited: float) -> None:
    if (job := current_job()).id and waited >= _ASK_AFTER_SECONDS:
        if status is JobStatus.PENDING:
            _ask_for(job, database, lambda tx: [job_id])
        else:
            job._reporter.report_wait(job._job, None)


def ask_for_run(database: Database, run_id: int, waited: float) -> None:
    if (job := current_job()).id and waited >= _ASK_AFTER_SECONDS:
        _ask_for(job, database, lambda tx: awaited_jobs.jobs_of_run(tx, run_id))


def _ask_for(
    job: CurrentJob, database: Database, ids: Callable[[Transaction], Collection[int]]
) -> None:
    ready, limits, heads = database.read(lambda tx: awaited_jobs.first_to_run(tx, ids(tx)))
    if job.id in heads:
        raise JobStateError(
            f"job {job.id} would wait for ever: what it waits for is behind it in a sequence"
        )
    own = stored_limits(job._job.limits).limit_ids
    for limit in limits:
        is_shared_slot = limit.limit_id in own and limit.most and not (limit.window or limit.skips)
        if is_shared_slot and database.write(awaited_jobs.is_deadlocked, job._job, limit):
            raise JobStateError(
                f"job {job.id} would wait for ever: the job that it waits for needs a slot of "
                f"{limit.key} (limit {limit.most:,}), and only waiting jobs like this one have them"
            )
    job._reporter.report_wait(job._job, ready)
