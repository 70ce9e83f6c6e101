"""Recording how attempts went. An outcome counts only if it has the job's current claim."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

from sqlalchemy import update

from queuety.model.jobs.attempts import Claim, Outcome, RateStart
from queuety.model.jobs.state_machine import Change, StoredJob, after_attempt
from queuety.model.steps.store_calls import StoreCall
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks
from queuety.store.jobs.transitions import try_transition
from queuety.store.limits import rate_events
from queuety.store.output.writes import OutputChanges
from queuety.store.sql.expressions import Blob, Param
from queuety.store.sql.tables import jobs

_PROGRESS = (
    update(jobs)
    .where(jobs.c.id == Param("id"), jobs.c.claim == Param("claim"))
    .values(progress=Blob("data"))
)


class Settlement(NamedTuple):
    """An outcome whose claim has been lost is in no list."""

    changes: list[Change]
    deferred: list[Outcome]  # another transaction is in their way, so they must be brought again
    refused: list[Outcome]  # likewise, but much later: storing them has failed before


def settle(
    tx: Transaction,
    outcomes: Sequence[Outcome],
    unsaved_progress: Iterable[Claim] = (),
    starts: Mapping[Claim, RateStart] | None = None,
) -> Settlement:
    """An outcome waits for its job's last progress, which only the claim can store."""
    behind = {job_id for job_id, _ in unsaved_progress}
    given, outcomes = outcomes, tx.allowed("outcome", list(outcomes), attrgetter("job_id"))
    left_out = set(tx.left_out("outcome"))
    refused = [it for it in given if it.job_id in left_out] if left_out else []
    locked, busy = locks.try_jobs(tx, [it.job_id for it in outcomes if it.job_id not in behind])
    claimed = _still_claimed(locked, outcomes)
    busy |= behind | _store_last_output(tx, claimed)
    changes = [after_attempt(job, outcome) for job, outcome in claimed if job.id not in busy]
    settle_starts = rate_events.ask_for_starts(tx, starts or {}, changes)
    if busy := busy | try_transition(tx, changes):
        changes = [change for change in changes if change.job.id not in busy]
    settle_starts(busy)
    return Settlement(changes, [it for it in outcomes if it.job_id in busy], refused)


def save_progress(tx: Transaction, reports: Mapping[Claim, bytes]) -> dict[Claim, bytes]:
    """Return the reports that another transaction is in the way of. Refused ones are dropped."""
    reports = {it: reports[it] for it in tx.allowed("progress", list(reports), itemgetter(0))}
    busy = locks.busy_ids(tx, (job_id for job_id, _ in reports))
    free = (
        {"id": job_id, "claim": token, "data": data}
        for (job_id, token), data in reports.items()
        if job_id not in busy
    )
    tx.execute_many(_PROGRESS, free)
    return {claim: data for claim, data in reports.items() if claim[0] in busy}


def _store_last_output(tx: Transaction, claimed: Sequence[tuple[StoredJob, Outcome]]) -> set[int]:
    """Return the jobs that another transaction is in the way of."""
    calls = [
        (StoreCall(job.id, it.claim, output=it.steps.output), job)
        for job, it in claimed
        if it.steps and it.steps.output
    ]
    if not calls:
        return set()
    (output := OutputChanges(tx, calls)).save()
    return output.busy


def _still_claimed(
    locked: Sequence[StoredJob], outcomes: Sequence[Outcome]
) -> list[tuple[StoredJob, Outcome]]:
    by_claim = {(outcome.job_id, outcome.claim): outcome for outcome in outcomes}
    return [(job, outcome) for job in locked if (outcome := by_claim.get((job.id, job.claim or 0)))]
