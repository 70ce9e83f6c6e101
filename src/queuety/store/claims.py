"""Finding the jobs that can run now, and claiming them."""

import math
import secrets
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import case, func, null, select, update

from queuety.model.attempts import Candidate, Claim, ClaimedJob
from queuety.model.options import Options, dispatched_options, max_attempts_of
from queuety.model.statuses import State
from queuety.store import locks, uniqueness
from queuety.store.queues import paused as paused_now
from queuety.store.sql import SECOND, OneOf, Param, now
from queuety.store.tables import in_state, job_columns, jobs, paused_queues, through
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

# One queue at a time, so that this reads the start of the ready index and sorts nothing.
_CANDIDATES = through(
    "ready",
    select(
        *job_columns(Candidate.__struct_fields__[:-2]),
        case((jobs.c.unique_until_start == 1, jobs.c.unique_key)),
        func.length(jobs.c.payload),
    )
    .where(in_state(State.READY), jobs.c.queue == Param("queue"))
    .order_by(jobs.c.niceness, jobs.c.id)
    .limit(Param("limit"))
    .with_for_update(skip_locked=True),
)
_RESOLVE = (
    update(jobs)
    .where(OneOf(jobs.c.id, "ids"))
    .values(max_attempts=Param("max_attempts"), resolved=1)
)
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
        until_next = tx.scalar(_NEXT_DUE)
    next_due = math.inf if until_next is None else max(int(until_next), 0) / SECOND
    return Promotion(len(due) == _PROMOTED_AT_ONCE, next_due)


def candidates(tx: Transaction, queues: Sequence[str], limit: int) -> list[Candidate]:
    """The next jobs to run, in order, locked against other claimers."""
    paused = paused_now(tx)
    found: list[Candidate] = []
    for queue in queues:
        if queue not in paused and len(found) < limit:
            found += tx.structs(Candidate, _CANDIDATES, queue=queue, limit=limit - len(found))
    busy = locks.busy_keys(tx, (job.key_to_free for job in found))
    return [job for job in found if job.key_to_free not in busy] if busy else found


def resolve(
    tx: Transaction, found: Sequence[Candidate], manifest: Mapping[str, Options | None]
) -> None:
    """Store the options of jobs that were dispatched without their definition."""
    by_attempts: dict[int, list[int]] = defaultdict(list)
    for job in found:
        if not job.resolved and (declared := manifest.get(job.handler)):
            job.max_attempts = max_attempts_of(dispatched_options(job.options), declared)
            by_attempts[job.max_attempts].append(job.id)
    tx.execute_many(_RESOLVE, ({"ids": ids, "max_attempts": n} for n, ids in by_attempts.items()))


def claim(
    tx: Transaction, worker_id: int, chosen: Sequence[Candidate], known: Container[str]
) -> list[ClaimedJob]:
    """A job gives up its unique key only to a worker that is `known` to have its handler."""
    freed = {job.key_to_free: job.id for job in chosen if job.key_to_free and job.handler in known}
    uniqueness.end_at_start(tx, freed)
    on_trial = {job.id for job in chosen if job.key_to_free and job.key_to_free not in freed}
    claimed = claim_ids(tx, worker_id, [job.id for job in chosen])
    for job in claimed if on_trial else ():
        job.on_trial = job.id in on_trial
    return claimed


def claim_ids(tx: Transaction, worker_id: int, ids: Sequence[int]) -> list[ClaimedJob]:
    """Claim jobs that this transaction has locked or inserted. That counts an attempt."""
    if not ids:
        return []
    tx.execute(_CLAIM, ids=list(ids), worker_id=worker_id, claim=secrets.randbits(62) + 1)
    return tx.structs(ClaimedJob, _CLAIMED, ids=list(ids))


def held_by(tx: Transaction, worker_id: int) -> dict[Claim, bool]:
    """The worker's claims, each with whether someone has asked for that job to be stopped."""
    rows = tx.rows(_HELD_BY, worker_id=worker_id)
    return {(job_id, token): stop_as is not None for job_id, token, stop_as in rows}


def has_work(tx: Transaction, queues: Sequence[str]) -> bool:
    """Whether any job of these queues is due, or running on any worker."""
    return bool(tx.scalar(_HAS_WORK, queues=list(queues)))
