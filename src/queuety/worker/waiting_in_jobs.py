"""A `wait` inside a job, whose slot must not keep the job that it waits for from running."""

from collections.abc import Callable, Collection

from queuety.model.current import CurrentJob, current_job
from queuety.model.errors import JobStateError
from queuety.model.limits import stored_limits
from queuety.model.statuses import JobStatus
from queuety.store import awaited
from queuety.store.database import Database
from queuety.store.transaction import Transaction

_PATIENCE_SECONDS = 0.03  # a free runner would have started it by then


def ask_for_job(database: Database, job_id: int, status: JobStatus, waited: float) -> None:
    if (job := current_job()).id and waited >= _PATIENCE_SECONDS:
        if status is JobStatus.PENDING:
            _ask_for(job, database, lambda tx: [job_id])
        else:
            job._reporter.report_wait(job._job, None)


def ask_for_run(database: Database, run_id: int, waited: float) -> None:
    if (job := current_job()).id and waited >= _PATIENCE_SECONDS:
        _ask_for(job, database, lambda tx: awaited.jobs_of_run(tx, run_id))


def _ask_for(
    job: CurrentJob, database: Database, ids: Callable[[Transaction], Collection[int]]
) -> None:
    ready, limits = database.read(lambda tx: awaited.first_to_run(tx, ids(tx)))
    own = stored_limits(job._job.limits).gates
    for limit in limits:
        is_shared_slot = limit.gate in own and limit.most and not (limit.window or limit.skips)
        if is_shared_slot and database.write(awaited.is_deadlocked, job._job, limit):
            raise JobStateError(
                f"job {job.id} would wait for ever: the job that it waits for needs a slot of "
                f"{limit.key} (limit {limit.most:,}), and only waiting jobs like this one have them"
            )
    job._reporter.report_wait(job._job, ready)
