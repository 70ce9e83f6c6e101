"""What a job's page and `queuety inspect` show beyond its record."""

from typing import NamedTuple

from sqlalchemy import select

from queuety.model.records import JobRecord
from queuety.model.statuses import State
from queuety.store import fleet, records
from queuety.store.sql import Param
from queuety.store.tables import is_due, jobs
from queuety.store.transaction import Transaction

_JOB = select(jobs.c.worker_id, jobs.c.stop_as, is_due).where(jobs.c.id == Param("id"))


class JobDetails(NamedTuple):
    job: JobRecord
    worker: fleet.WorkerRecord | None  # the one that is running it
    will_be: str | None  # "cancelled", "buried" or "deleted", once it has stopped
    needs_worker: bool  # it is due, and no live worker serves its queue


def read(tx: Transaction, job_id: int) -> JobDetails:
    job = records.get_job(tx, job_id)
    ((worker_id, stop_as, due),) = tx.rows(_JOB, id=job_id)
    return JobDetails(
        job,
        worker=None if worker_id is None else fleet.by_id(tx).get(worker_id),
        will_be=None if stop_as is None else State(stop_as).name.lower(),
        needs_worker=bool(due and fleet.unserved(tx, [job.queue])),
    )
