"""Ready jobs that must not start: their batch or run is partway through cancelling or pausing."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from sqlalchemy import select

from queuety.model.jobs.attempts import Candidate
from queuety.model.jobs.owners import OF_A_STEP, Owner
from queuety.model.jobs.states import State
from queuety.model.stored_json import decode_or
from queuety.model.workflows.job_events import required_state
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import OneOf, OneOfWhere, hot
from queuety.store.sql.tables import batches, jobs, runs
from queuety.store.workflows.run_records import RunReader

_CANCELLED_BATCHES = hot(
    select(batches.c.id).where(OneOfWhere(batches.c.id, "ids", batches.c.is_cancelled == 1))
)
_WAKING_RUNS = hot(
    select(runs.c.id, runs.c.progress).where(
        OneOfWhere(runs.c.id, "ids", runs.c.wake_at + 0 > 0)  # the sum rules out that index
    )
)
_PARTS = select(jobs.c.id, jobs.c.owner_part).where(OneOf(jobs.c.id, "ids"))


class _Progress(Struct):
    needs_sweep: bool = False


def ask(tx: Transaction, locked: Sequence[Candidate]) -> Callable[[], set[int]]:
    """Return a function that gives the ids of the jobs that must not start."""
    owned = [job for job in locked if job.owner_kind is not None]
    members = [job for job in owned if job.owner_kind is Owner.BATCH]
    steps = [job for job in owned if job.owner_kind in OF_A_STEP]
    cancelled = tx.ask(_CANCELLED_BATCHES, ids=_owners(members)) if members else list
    waking = tx.ask(_WAKING_RUNS, ids=_owners(steps)) if steps else list

    def answer() -> set[int]:
        batch_ids = {batch_id for (batch_id,) in cancelled()}
        run_ids = {
            it for it, stored in waking() if decode_or(stored, _Progress, _Progress()).needs_sweep
        }
        of_batches = {job.id for job in members if job.owner_id in batch_ids}
        return of_batches | _unwanted_steps(tx, [job for job in steps if job.owner_id in run_ids])

    return answer


def _owners(found: Sequence[Candidate]) -> list[int]:
    return list({job.owner_id or 0 for job in found})


def _unwanted_steps(tx: Transaction, steps: Sequence[Candidate]) -> set[int]:
    if not steps:
        return set()
    by_id = {run.id: run for run in RunReader(tx).runs(_owners(steps))}
    parts = dict(tx.rows(_PARTS, ids=[job.id for job in steps]))
    return {
        job.id
        for job in steps
        if (run := by_id.get(job.owner_id or 0)) and required_state(run, State.READY, parts[job.id])
    }
