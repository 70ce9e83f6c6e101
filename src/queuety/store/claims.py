"""Making jobs ready when their time comes, and claiming them."""

import secrets
from collections.abc import Mapping, Sequence

from sqlalchemy import null, select, update

from queuety.model.attempts import Candidate, Claim, ClaimedJob
from queuety.model.options import Options
from queuety.model.statuses import Resolution, State
from queuety.store import candidates, holds, marks, uniqueness
from queuety.store.sql import OneOf, Param, hot, now
from queuety.store.tables import (
    due_at,
    in_state,
    is_overdue,
    jobs,
    nudges,
    paused_queues,
    runs,
    through,
)
from queuety.store.transaction import Transaction

_PROMOTED_AT_ONCE = 2000

_DUE = through(
    "scheduled",
    select(jobs.c.id)
    .where(is_overdue)
    .order_by(due_at)
    .limit(_PROMOTED_AT_ONCE)
    .with_for_update(skip_locked=True),
)
_PROMOTE = update(jobs).where(OneOf(jobs.c.id, "ids")).values(state=State.READY.value)

_CLAIM = hot(
    update(jobs)
    .where(OneOf(jobs.c.id, "ids"))
    .values(
        state=State.RUNNING.value,
        attempts=jobs.c.attempts + 1,
        worker_id=Param("worker_id"),
        claim=Param("claim"),
        started_at=now,
        progress=null(),
        held_by=null(),
    )
)
_PAYLOADS = select(jobs.c.id, jobs.c.payload).where(OneOf(jobs.c.id, "ids"))
_HELD_BY = through(
    "ready",
    select(jobs.c.id, jobs.c.claim, jobs.c.stop_as).where(
        in_state(State.RUNNING), jobs.c.worker_id == Param("worker_id")
    ),
)
_served = OneOf(jobs.c.queue, "queues")
_open = _served & jobs.c.queue.not_in(select(paused_queues.c.queue))
_HAS_WORK = select(
    through("ready", select(jobs.c.id).where(in_state(State.READY), _open)).exists()
    | through("scheduled", select(jobs.c.id).where(is_overdue, _open)).exists()
    | through("ready", select(jobs.c.id).where(in_state(State.RUNNING), _served)).exists()
    | select(nudges.c.id).where(nudges.c.due_at <= now).exists()
    | select(runs.c.id).where(runs.c.wake_at <= now).exists()
)


def promote_due(tx: Transaction) -> int:
    """Make ready some of the jobs whose time has come, and return how many."""
    if due := tx.column(_DUE):
        tx.send(_PROMOTE, ids=due)
        holds.admit(tx, due)
    return len(due)


def claim(
    tx: Transaction,
    worker_id: int,
    chosen: Sequence[Candidate],
    manifest: Mapping[str, Options | None],
) -> list[ClaimedJob]:
    """Claim some of what a search in this transaction has found. The order is kept."""
    # A job gives up its unique key only once it is sure to start.
    keyed = {job.key_to_free: job for job in chosen if job.key_to_free}
    on_trial = {
        job.id
        for job in keyed.values()
        if not manifest.get(job.handler) and job.resolved != Resolution.FINAL
    }
    uniqueness.end_at_start(tx, {key: it.id for key, it in keyed.items() if it.id not in on_trial})
    claimed = _take(tx, worker_id, chosen)
    for job in claimed if on_trial else ():
        job.on_trial = job.id in on_trial
    return claimed


def claim_ids(tx: Transaction, worker_id: int, ids: Sequence[int]) -> list[ClaimedJob]:
    """Claim jobs that this transaction has locked or inserted."""
    return _take(tx, worker_id, candidates.by_id(tx, ids))


def _take(tx: Transaction, worker_id: int, chosen: Sequence[Candidate]) -> list[ClaimedJob]:
    """This counts an attempt."""
    if not chosen:
        return []
    token = secrets.randbits(62) + 1
    tx.send(_CLAIM, ids=[job.id for job in chosen], worker_id=worker_id, claim=token)
    unread = [job.id for job in chosen if job.payload is None]
    large = dict(tx.rows(_PAYLOADS, ids=unread)) if unread else {}
    claimed = [job.claimed(token, large.get(job.id) or job.payload or b"") for job in chosen]
    if limited := [job for job in claimed if job.limits]:
        marks.mark_starts(tx, limited)
        holds.occupy(tx, limited)
    return claimed


def held_by(tx: Transaction, worker_id: int) -> dict[Claim, bool]:
    """The worker's claims, each with whether someone has asked for that job to be stopped."""
    rows = tx.rows(_HELD_BY, worker_id=worker_id)
    return {(job_id, token): stop_as is not None for job_id, token, stop_as in rows}


def has_work(tx: Transaction, queues: Sequence[str]) -> bool:
    """Whether any job of these queues is due, or running on any worker."""
    return bool(tx.scalar(_HAS_WORK, queues=list(queues)))
