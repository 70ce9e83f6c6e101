"""Storing a submission: its jobs, their unique keys, and what they wait for."""

from bisect import insort
from collections.abc import Sequence

from queuety.model.statuses import State
from queuety.model.submission import JobSpec, Submission
from queuety.store import dependencies, successors, transitions, uniqueness
from queuety.store.rows import insert_rows
from queuety.store.transaction import Transaction


def insert(tx: Transaction, submission: Submission) -> list[int]:
    """Return each job's id or, for a unique job with a live twin, the twin's."""
    if not submission.edges and not any(spec.unique_key or spec.after for spec in submission.jobs):
        return insert_rows(tx, submission.jobs)
    specs = list(submission.jobs)
    parents = dependencies.lock_parents(tx, specs)
    holders = uniqueness.reserve(tx, [spec.unique_key for spec in specs if spec.unique_key])
    fresh = without_twins(specs, holders)
    if (position := successors.position_in(specs, holders)) is not None:
        running = holders[specs[position].unique_key or ""]
        specs[position] = successors.take_over(tx, specs[position], running)
        parents[running] = State.RUNNING
        insort(fresh, position)
    waiting_on = _count_waits(specs, submission.edges or (), parents)
    inserted = insert_rows(tx, [specs[at] for at in fresh], [waiting_on[at] for at in fresh])
    id_at = dict(zip(fresh, inserted, strict=True))
    taken = {key: job_id for at, job_id in id_at.items() if (key := specs[at].unique_key)}
    uniqueness.assign(tx, taken)
    edges = [(parent, job_id) for at, job_id in id_at.items() for parent in specs[at].after]
    inner_edges = [(id_at[first], id_at[follower]) for first, follower in submission.edges or ()]
    dependencies.link(tx, edges + inner_edges)
    # As if each had been added a moment before its parent was cancelled.
    doomed = {job_id: parent for parent, job_id in edges if parents[parent] is State.CANCELLED}
    transitions.cancel_waiting(tx, doomed)
    holders |= taken
    return [id_at.get(at) or holders[spec.unique_key or ""] for at, spec in enumerate(specs)]


def without_twins(specs: Sequence[JobSpec], holders: dict[str, int]) -> list[int]:
    """The positions of the jobs whose key neither a stored job nor an earlier one here has."""
    seen = set(holders)
    fresh = []
    for position, spec in enumerate(specs):
        if spec.unique_key not in seen:
            fresh.append(position)
        if spec.unique_key:
            seen.add(spec.unique_key)
    return fresh


def _count_waits(
    specs: Sequence[JobSpec], edges: Sequence[tuple[int, int]], parents: dict[int, State]
) -> list[int]:
    waits = [sum(parents[parent] is not State.COMPLETED for parent in spec.after) for spec in specs]
    for _, follower in edges:
        waits[follower] += 1
    return waits
