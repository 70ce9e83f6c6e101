"""What follows for steps, waits and children when a job changes."""

from collections.abc import Sequence

from sqlalchemy import null, update

from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import LIVE, OPEN, State
from queuety.model.steps.flags import HAS_CHECKPOINTS, HAS_CHILDREN, HAS_SAVED, IS_AWAITED
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import Blob, Param
from queuety.store.sql.tables import jobs
from queuety.store.steps import child_cancellations, children, job_rows, step_rows
from queuety.store.steps.step_rows import CHECKPOINTS

_RESTART = (
    update(jobs)
    .where(jobs.c.id == Param("id"))
    .values(payload=Blob("payload"), attempts=0, error=null())
)


def on_changes(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    if not (theirs := [it for it in changes if it.job.step_flags or it.steps]):
        return ()
    _restart(tx, [it for it in theirs if it.steps and it.steps.new_payload])
    _add_last_checkpoints(tx, [it for it in theirs if it.steps and it.steps.checkpoints])
    no_longer_waiting = [it.job for it in theirs if it.job.current_wait and _ends_wait(it)]
    job_rows.end_waits(tx, [it.id for it in no_longer_waiting])
    children.stop_awaiting(tx, [it.id for it in no_longer_waiting if it.has(HAS_CHILDREN)])
    ended = [it for it in theirs if it.job.state in OPEN and it.state not in LIVE]
    children.note_endings(tx, [it.job.id for it in ended if it.job.has(IS_AWAITED)])
    cancelled = (it.job for it in ended if it.state in (State.CANCELLED, State.DELETED))
    more = child_cancellations.cancel_all(tx, [it.id for it in cancelled if it.has(HAS_CHILDREN)])
    deleted = (it.job for it in theirs if it.state is State.DELETED)
    step_rows.remove_all(tx, {it.id: it.step_flags or 0 for it in deleted})
    return more


def _ends_wait(change: Change) -> bool:
    """A job that is only given back may still be in its wait."""
    is_restart = change.steps and change.steps.new_payload
    is_deferred = change.state is State.SCHEDULED and change.until is None
    return is_deferred or change.state not in LIVE or bool(change.fault or is_restart)


def _restart(tx: Transaction, changes: Sequence[Change]) -> None:
    CHECKPOINTS.remove(tx, [it.job.id for it in changes])
    children.forget_ended(tx, [it.job.id for it in changes if it.job.has(HAS_CHILDREN)])
    payloads = ({"id": it.job.id, "payload": it.steps and it.steps.new_payload} for it in changes)
    tx.execute_many(_RESTART, payloads)
    job_rows.keep_from_old_workers(tx, (it.job for it in changes), HAS_CHECKPOINTS | HAS_SAVED)


def _add_last_checkpoints(tx: Transaction, changes: Sequence[Change]) -> None:
    if changes:
        first = [it.job for it in changes if not it.job.has(HAS_CHECKPOINTS)]
        CHECKPOINTS.remove_any(tx, [it.id for it in first])
        job_rows.add_flags(tx, [it.id for it in first], HAS_CHECKPOINTS)
        new = ((it.job.id, each) for it in changes if it.steps for each in it.steps.checkpoints)
        step_rows.add_checkpoints(tx, new, tx.now())
