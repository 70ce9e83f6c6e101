"""Recording how attempts went. Only the holder of a job's current claim is heard."""

from collections.abc import Iterable, Sequence

from sqlalchemy import update

from queuety.model.attempts import Outcome
from queuety.model.changes import Change, after_attempt
from queuety.store.rows import lock_jobs
from queuety.store.sql import Param
from queuety.store.tables import jobs
from queuety.store.transaction import Transaction
from queuety.store.transitions import transition

_PROGRESS = (
    update(jobs)
    .where(jobs.c.id == Param("id"), jobs.c.claim == Param("claim"))
    .values(progress=Param("data"))
)


def settle(tx: Transaction, outcomes: Sequence[Outcome]) -> list[Change]:
    """Return what was changed, which leaves out every outcome whose claim has been lost."""
    by_claim = {(outcome.job_id, outcome.claim): outcome for outcome in outcomes}
    changes = [
        after_attempt(job, outcome)
        for job in lock_jobs(tx, [outcome.job_id for outcome in outcomes])
        if (outcome := by_claim.get((job.id, job.claim or 0)))
    ]
    transition(tx, changes)
    return changes


def save_progress(tx: Transaction, reports: Iterable[tuple[int, int, bytes]]) -> None:
    """Each report is a job's id, its claim and the data."""
    tx.execute_many(_PROGRESS, ({"id": id, "claim": it, "data": data} for id, it, data in reports))
