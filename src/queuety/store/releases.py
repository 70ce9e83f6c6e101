"""Acting on nudges: reviewing the first jobs of a gate's holds, and releasing those that fit."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import json

from queuety.model.changes import Change
from queuety.model.review import BUSY_SECONDS, Review
from queuety.model.statuses import State
from queuety.store import holds, locks, nudges, usage
from queuety.store.transaction import Transaction
from queuety.store.transitions import try_transition

_LOCKED_JOB_SECONDS = 5 * BUSY_SECONDS  # it may be a caller who has it, and for long


class Reviewed(NamedTuple):
    gates: int
    skipped: Sequence[Change] = ()


def review_due(tx: Transaction) -> Reviewed:
    due = nudges.due_gates(tx)
    # Locked before they are read, or a job being moved here by another worker would be missed.
    if not (gates := due - usage.busy_gates(tx, due)):
        return Reviewed(0)
    nudges.clear(tx, gates)
    seen = [job for gate in gates for job in holds.fronts(tx, gate)]
    if not seen:
        return Reviewed(len(gates))
    locked = holds.lock(tx, seen)
    busy = usage.busy_gates(tx, usage.gates_of(locked) - gates)
    review = Review(locked, usage.tally(tx, locked), busy)
    holds.release(tx, review.released)
    holds.hold(tx, review.moved)
    skipped = _skip(tx, review.skipped)
    dealt_with = {job.id for job in locked} - review.skipped.keys() | {it.job.id for it in skipped}
    for job in seen:
        if job.id not in dealt_with and not job.is_ready:
            review.nudge(job.held_by, _LOCKED_JOB_SECONDS)
    nudges.add(tx, review.nudges)
    return Reviewed(len(gates), skipped)


def _skip(tx: Transaction, reasons: dict[int, str]) -> list[Change]:
    changes = [
        Change(job, State.COMPLETED, json.encode({"skipped": f"it overlapped {reasons[job.id]}"}))
        for job in locks.lock_jobs(tx, reasons)
    ]
    busy = try_transition(tx, changes)
    return [change for change in changes if change.job.id not in busy]
