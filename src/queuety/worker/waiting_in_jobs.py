"""A `wait` inside a job, whose slot must not keep the job that it waits for from running."""

from collections.abc import Callable, Collection

from queuety.model.current import current_job
from queuety.model.errors import JobStateError
from queuety.model.limits import Kind, stored_limits
from queuety.store import awaited
from queuety.store.database import Database
from queuety.store.transaction import Transaction

_PATIENCE_SECONDS = 0.03  # a free runner would have started it by then


def ask_for_job(database: Database, job_id: int, waited: float) -> None:
    _ask_for(database, lambda tx: [job_id], waited)


def ask_for_run(database: Database, run_id: int, waited: float) -> None:
    _ask_for(database, lambda tx: awaited.jobs_of_run(tx, run_id), waited)


def _ask_for(
    database: Database, ids: Callable[[Transaction], Collection[int]], waited: float
) -> None:
    job = current_job()
    if not job.id or waited < _PATIENCE_SECONDS:
        return
    ready, limits = database.read(lambda tx: awaited.first_to_run(tx, ids(tx)))
    own = stored_limits(job._job.limits).gates
    for limit in limits:
        if limit.most == 1 and not (limit.window or limit.skips) and limit.gate in own:
            raise JobStateError(
                f"job {job.id} would wait for ever: it waits for a job that needs its own "
                f"{'key' if limit.kind is Kind.OVERLAP else 'group'} {limit.key}, which allows "
                "one job at a time"
            )
    job._reporter.report_wait(job._job, ready)
