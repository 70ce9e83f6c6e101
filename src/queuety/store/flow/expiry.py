"""Cancelling the jobs that have expired, wherever they wait."""

import time
from collections.abc import Mapping, Sequence

from sqlalchemy import null, select, update

from queuety.model.flow.rules import flow_of
from queuety.model.jobs.attempts import Candidate
from queuety.model.jobs.state_machine import Change, StoredJob, on_expiry
from queuety.model.jobs.states import OPEN, State
from queuety.model.options import why_unreadable
from queuety.model.steps.flags import HAS_SAVED
from queuety.model.times import SECOND
from queuety.store.db.transaction import Transaction
from queuety.store.flow import deadlines
from queuety.store.flow.deadlines import DEADLINES
from queuety.store.jobs import locks
from queuety.store.jobs.transitions import try_transition
from queuety.store.sql import tables
from queuety.store.sql.expressions import OneOf, OneOfWhere, now

_AT_ONCE = 1000

_row = tables.deadlines.c
_DUE = select(_row.job_id).where(_row.wake_at <= now).order_by(_row.wake_at).limit(_AT_ONCE)
_STILL_DUE = select(_row.job_id, _row.expires_at).where(
    OneOfWhere(_row.job_id, "ids", _row.expires_at <= now)
)
_STOP_WAKING = update(tables.deadlines).where(OneOf(_row.job_id, "ids")).values(wake_at=null())


def cancel_due(tx: Transaction) -> int:
    """Deal with some of the jobs whose time has come, and return how many."""
    ids = tx.allowed("job", tx.column(_DUE), int)
    locked, busy = locks.try_jobs(tx, ids)
    # Read again, since a debounced dispatch may have put it off before we had the lock.
    expired_at = dict(tx.rows(_STILL_DUE, ids=ids)) if ids else {}
    expired = [job for job in locked if job.id in expired_at and _can_expire(job)]
    left_alone = [job.id for job in expired if job.state in (State.RUNNING, State.BURIED)]
    if left_alone:
        tx.send(_STOP_WAKING, ids=left_alone)
    stale = DEADLINES.lock(tx, expired_at.keys() - busy - {job.id for job in expired})
    DEADLINES.remove(tx, stale)
    pending = [job for job in expired if job.state not in (State.RUNNING, State.BURIED)]
    return len(left_alone) + len(stale) + len(_cancel(tx, pending, expired_at))


def screen(tx: Transaction, expiring: Sequence[Candidate]) -> tuple[set[int], list[Change]]:
    """Tell each candidate by when it must start. Return those that are too late, and their ends."""
    expires_at = deadlines.watch(tx, [job.id for job in expiring])
    began, clock = time.monotonic(), tx.now()  # in this order, so that no deadline is too late
    for job in expiring:
        job.expires_at = began + (expires_at.get(job.id, clock) - clock) / SECOND
    expired = {job.id: it for job in expiring if (it := expires_at.get(job.id, clock)) <= clock}
    return set(expired), _cancel(tx, locks.lock_jobs(tx, expired), expired)


def _can_expire(job: StoredJob) -> bool:
    """If not, the deadline's row is stale. After a TRUNCATE, it may be an earlier job's."""
    if job.state not in OPEN or job.has(HAS_SAVED):
        return False
    flow = flow_of(job.options)
    return bool(flow.expires if flow else why_unreadable(job.options, None))


def _cancel(tx: Transaction, jobs: Sequence[StoredJob], times: Mapping[int, int]) -> list[Change]:
    changes = [on_expiry(job, times[job.id]) for job in jobs]
    busy = try_transition(tx, changes) if changes else ()
    return [change for change in changes if change.job.id not in busy]
