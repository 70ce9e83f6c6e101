"""Making jobs ready when their time comes, and claiming them."""

import math
import secrets
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import func, null, select, update

from queuety.model.attempts import Candidate, Claim, ClaimedJob
from queuety.model.options import Options
from queuety.model.statuses import Resolution, State
from queuety.store import holds, marks, uniqueness
from queuety.store.sql import SECOND, OneOf, Param, now
from queuety.store.tables import in_state, jobs, nudges, paused_queues, through
from queuety.store.transaction import Transaction

_PROMOTED_AT_ONCE = 2000
_BUSY_SECONDS = 0.05

_is_due = in_state(State.SCHEDULED) & (jobs.c.available_at < now)

_NEXT_DUE = through(
    "scheduled", select(func.min(jobs.c.available_at) - now).where(in_state(State.SCHEDULED))
)
_DUE = through(
    "scheduled",
    select(jobs.c.id)
    .where(_is_due)
    .order_by(jobs.c.available_at)
    .limit(_PROMOTED_AT_ONCE)
    .with_for_update(skip_locked=True),
)
_PROMOTE = update(jobs).where(OneOf(jobs.c.id, "ids")).values(state=State.READY.value)

_CLAIM = (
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
_CLAIMED = (
    select(
        *(
            jobs.c["attempts" if name == "attempt" else name]
            for name in ClaimedJob.__struct_fields__[:-1]
        )
    )
    .where(OneOf(jobs.c.id, "ids"))
    .order_by(jobs.c.id)
)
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
    | through("scheduled", select(jobs.c.id).where(_is_due, _open)).exists()
    | through("ready", select(jobs.c.id).where(in_state(State.RUNNING), _served)).exists()
    | select(nudges.c.id).where(nudges.c.due_at <= now).exists()
)


class Promotion(NamedTuple):
    may_have_more: bool
    next_due: float  # in seconds from now


def promote_due(tx: Transaction) -> Promotion:
    """Make ready some of the jobs whose time has come."""
    due: list[int] = []
    until_next = tx.scalar(_NEXT_DUE)
    if until_next is not None and until_next < 0:
        if not (due := tx.column(_DUE)):  # another transaction has them all
            return Promotion(False, _BUSY_SECONDS)
        tx.execute(_PROMOTE, ids=due)
        holds.admit(tx, due)
        until_next = tx.scalar(_NEXT_DUE)
    next_due = math.inf if until_next is None else max(int(until_next), 0) / SECOND
    return Promotion(len(due) == _PROMOTED_AT_ONCE, next_due)


def claim(
    tx: Transaction,
    worker_id: int,
    chosen: Sequence[Candidate],
    manifest: Mapping[str, Options | None],
) -> list[ClaimedJob]:
    """Claim some of what a search in this transaction has found."""
    # A job gives up its unique key only once it is sure to start.
    keyed = {job.key_to_free: job for job in chosen if job.key_to_free}
    on_trial = {
        job.id
        for job in keyed.values()
        if job.resolved != Resolution.FINAL and not manifest.get(job.handler)
    }
    uniqueness.end_at_start(tx, {key: it.id for key, it in keyed.items() if it.id not in on_trial})
    claimed = claim_ids(tx, worker_id, [job.id for job in chosen])
    for job in claimed if on_trial else ():
        job.on_trial = job.id in on_trial
    return claimed


def claim_ids(tx: Transaction, worker_id: int, ids: Sequence[int]) -> list[ClaimedJob]:
    """Claim jobs that this transaction has locked or inserted. That counts an attempt."""
    if not ids:
        return []
    tx.execute(_CLAIM, ids=list(ids), worker_id=worker_id, claim=secrets.randbits(62) + 1)
    claimed = tx.structs(ClaimedJob, _CLAIMED, ids=list(ids))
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
