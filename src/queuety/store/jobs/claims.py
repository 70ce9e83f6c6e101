"""Claiming jobs for a worker, and what it has claimed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from sqlalchemy import case, select, update

from queuety.model.jobs.attempts import Candidate, Claim, ClaimedJob
from queuety.model.jobs.claim_tokens import needs_permit, plain_token, token_for
from queuety.model.jobs.states import Resolution, State
from queuety.model.limits.limit import stored_slot
from queuety.model.options import Options
from queuety.model.steps.flags import HAS_SAVED
from queuety.store.db.transaction import Transaction
from queuety.store.flow import fair_queues, job_events
from queuety.store.jobs import candidates, unique_keys
from queuety.store.limits import rate_events
from queuety.store.queues import paused
from queuety.store.sql.expressions import OneOf, Param, hot, now
from queuety.store.sql.tables import (
    batches,
    cancellations,
    child_endings,
    children,
    deadlines,
    force_index,
    has_flag,
    in_state,
    is_overdue,
    jobs,
    paused_queues,
    rechecks,
    runs,
    still_runs,
)

_CLAIM = hot(
    update(jobs)
    .where(OneOf(jobs.c.id, "ids"))
    .values(
        state=State.RUNNING.value,
        attempts=jobs.c.attempts + Param("attempts"),
        worker_id=Param("worker_id"),
        claim=Param("claim"),
        started_at=now,
        progress=case((has_flag(HAS_SAVED), jobs.c.progress)),  # which a replay does not repeat
        wait_list=Param("slot"),
    )
)
_LOCK_CLAIMS = hot(
    force_index(
        "PRIMARY",
        select(jobs.c.id, jobs.c.claim)
        .where(OneOf(jobs.c.id, "ids"), jobs.c.stop_as.is_(None))
        .with_for_update(skip_locked=True),
    )
)
_COUNT_LAST_ATTEMPT = hot(
    update(jobs).where(OneOf(jobs.c.id, "ids")).values(attempts=jobs.c.max_attempts, started_at=now)
)
_CLAIMS_OF_WORKER = force_index(
    "ready",
    select(jobs.c.id, jobs.c.claim, jobs.c.stop_as).where(
        in_state(State.RUNNING), jobs.c.worker_id == Param("worker_id")
    ),
)
_served = OneOf(jobs.c.queue, "queues") & (case((OneOf(jobs.c.id, "left_out"), 1), else_=0) == 0)
_open = _served & jobs.c.queue.not_in(select(paused_queues.c.queue))
_HAS_WORK = select(
    force_index("ready", select(jobs.c.id).where(in_state(State.READY), _open)).exists()
    | force_index("scheduled", select(jobs.c.id).where(is_overdue, _open)).exists()
    | force_index("ready", select(jobs.c.id).where(still_runs, _served)).exists()
    | select(rechecks.c.id).where(rechecks.c.due_at <= now).exists()
    | select(runs.c.id).where(runs.c.wake_at <= now).exists()
    | select(batches.c.id).where(batches.c.wake_at <= now).exists()
    | select(cancellations.c.id).where(cancellations.c.wake_at <= now).exists()
    | select(deadlines.c.job_id).where(deadlines.c.wake_at <= now).exists()
    | select(child_endings.c.id).where(child_endings.c.wake_at <= now).exists()
    | select(children.c.job_id).where(children.c.cancel_at <= now).exists()
)


def claim(
    tx: Transaction,
    worker_id: int,
    chosen: Sequence[Candidate],
    manifest: Mapping[str, Options | None],
) -> list[ClaimedJob]:
    """Claim some of what a search in this transaction has found. The order is kept."""
    # A job gives up its unique key only once it is sure to start.
    keyed = {job.key_to_free: job for job in chosen if job.key_to_free}
    for job in keyed.values():
        job.is_dry_run |= not manifest.get(job.handler) and job.resolved != Resolution.FINAL
    unique_keys.end_at_start(tx, {key: it.id for key, it in keyed.items() if not it.is_dry_run})
    return _take(tx, worker_id, chosen)


def claim_ids(tx: Transaction, worker_id: int, ids: Sequence[int]) -> list[ClaimedJob]:
    """Claim jobs that this transaction has locked or inserted."""
    return _take(tx, worker_id, candidates.by_id(tx, ids))


def permit(tx: Transaction, claims: Collection[Claim]) -> set[Claim]:
    """Count the attempts of jobs that need a permit. Return those that may start."""
    rows = tx.rows(_LOCK_CLAIMS, ids=[job_id for job_id, _ in claims])
    if permitted := {(job_id, token) for job_id, token in rows if (job_id, token) in claims}:
        tx.send(_COUNT_LAST_ATTEMPT, ids=[job_id for job_id, _ in permitted])
    return permitted


def _take(tx: Transaction, worker_id: int, chosen: Sequence[Candidate]) -> list[ClaimedJob]:
    """This counts an attempt, unless the job needs a permit."""
    if not chosen:
        return []
    plain = plain_token()
    kinds = {(job.runner, job.needs_permit) for job in chosen if job.runner is not None}
    tokens = {(runner, it): token_for(runner, it) for runner, it in kinds}
    claimed = [
        job.claimed(plain if job.runner is None else tokens[job.runner, job.needs_permit], payload)
        for job, payload in zip(chosen, candidates.payloads_of(tx, chosen), strict=True)
    ]
    alike: dict[tuple[int, str | None], list[int]] = defaultdict(list)
    for job in claimed:
        alike[job.claim, stored_slot(job.limits) if job.limits else None].append(job.id)
    tx.execute_many(
        _CLAIM,
        (
            {"ids": ids, "worker_id": worker_id, "claim": token, "slot": slot}
            | {"attempts": int(not needs_permit(token))}
            for (token, slot), ids in alike.items()
        ),
    )
    rate_events.add_starts(tx, (job for job in claimed if job.limits))
    job_events.on_claim(tx, chosen)
    return claimed


def claims_of(tx: Transaction, worker_id: int) -> dict[Claim, bool]:
    return ask_for_claims(tx, worker_id)()


def ask_for_claims(tx: Transaction, worker_id: int) -> Callable[[], dict[Claim, bool]]:
    """The worker's claims, each with whether someone has asked for that job to be stopped."""
    rows = tx.ask(_CLAIMS_OF_WORKER, worker_id=worker_id)
    return lambda: {(job_id, token): stop_as is not None for job_id, token, stop_as in rows()}


def has_work(tx: Transaction, queues: Sequence[str]) -> bool:
    """Whether a job of these queues is due or running, or other work of any queue is due."""
    left_out = [0, *tx.left_out("job"), *tx.left_out("outcome")]  # MySQL takes no empty list
    if tx.scalar(_HAS_WORK, queues=list(queues), left_out=left_out):
        return True
    fair = fair_queues.with_jobs(tx, queues)
    return bool(fair and fair - paused(tx))
