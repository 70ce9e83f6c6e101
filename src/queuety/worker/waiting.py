"""Waiting for a job's result."""

import math
import time
from typing import Any

from queuety.model.errors import JobError, WaitTimeout
from queuety.model.records import JobRecord
from queuety.model.statuses import JobStatus
from queuety.model.warning import warn
from queuety.store import queues, records
from queuety.store.database import Database

_LONGEST_PAUSE = 0.1
_WORKER_START_SECONDS = 2.0  # one that was started a moment ago has not signed on yet


def wait_for(database: Database, job_id: int, timeout: float | None) -> Any:
    began = time.monotonic()
    limit = math.inf if timeout is None else timeout
    warn_after = min(limit, _WORKER_START_SECONDS)
    while True:
        status, queue = database.read(records.standing, job_id)
        if status not in (JobStatus.PENDING, JobStatus.PROCESSING):
            job = database.read(records.get_job, job_id)
            if job.status is status:  # or it was retried in between
                return _result_of(job)
        waited = time.monotonic() - began
        if waited >= warn_after and _is_unserved(database, status, queue):
            warn(f"no worker serves the queue {queue!r}; start `queuety work --queue {queue}`")
            warn_after = math.inf
        if waited >= limit:
            raise WaitTimeout(f"job {job_id} is still {status} after {limit:g} s")
        time.sleep(min(0.002 + waited / 10, _LONGEST_PAUSE, limit - waited))


def _is_unserved(database: Database, status: JobStatus, queue: str) -> bool:
    return status is JobStatus.PENDING and queue not in database.read(queues.served)


def _result_of(job: JobRecord) -> Any:
    if job.status is JobStatus.COMPLETED:
        return job.result
    last = job.failures[-1] if job.failures else None
    if job.status is JobStatus.BURIED and last and (job.error or "").startswith(last.type_name):
        raise JobError(last.message, last.type_name, last.traceback, job.id)
    raise JobError(f"job {job.id} was {job.status}", job_id=job.id)
