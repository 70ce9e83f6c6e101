"""Cancelling the jobs that depend on one which will never complete.

Each round cancels the dependents of the round before. When the transaction's quota runs out, or a
dependent is locked, a row in `cancellations` says where a worker must go on. None of those jobs
can start meanwhile, since each still waits for its parent.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, delete, insert, literal, select

from queuety.model.jobs.state_machine import Change, cancelled_because
from queuety.model.jobs.states import State
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks, unique_keys, unique_successors
from queuety.store.owners import job_events
from queuety.store.owners.owned_jobs import TRY_AGAIN
from queuety.store.sql.expressions import OneOf, OneOfWhere, Param, now
from queuety.store.sql.tables import cancellations, dependencies, force_index, jobs

Edge = tuple[int, int]  # a parent's id, and its dependent's
Errors = Mapping[int, str | None]  # by a parent's id, the error that its dependents get

_NEVER_COMPLETES = (State.CANCELLED, State.DELETED)
_MOST_LINKS = 999  # MySQL ends a recursion at 1,000 iterations
_RESUMED_AT_ONCE = 1000

_parent, _dependent = dependencies.c.parent_id, dependencies.c.job_id
_is_not_cancelled = jobs.c.state != State.CANCELLED.value

# After a TRUNCATE of the jobs, an old row may name a new job that waits for nothing.
_waiting_on = select(jobs.c.waiting_on).where(jobs.c.id == _dependent, _is_not_cancelled)
_still_waits = _waiting_on.correlate(dependencies).scalar_subquery() > 0
_DEPENDENTS = (
    select(_parent, _dependent)
    .where(OneOfWhere(_parent, "ids", (_dependent > Param("after_id")) & _still_waits))
    .order_by(_parent, _dependent)
    .limit(Param("limit"))
)


def _a_dependent_of(job_id: ColumnElement[Any]) -> ColumnElement[Any]:
    """Any one, since an ORDER BY would tempt PostgreSQL to scan the other index."""
    found = select(_dependent).where(_parent == job_id).limit(1)
    return found.correlate_except(dependencies).scalar_subquery()


# It follows one dependent of each job. To follow them all could read any number of rows, since
# not every database can stop a recursion at a LIMIT.
_first_links = select(
    jobs.c.id.label("parent_id"),
    _a_dependent_of(jobs.c.id).label("job_id"),
    literal(1).label("depth"),
).where(OneOf(jobs.c.id, "ids"))
_links = force_index("PRIMARY", _first_links).cte("links", recursive=True)
_links = _links.union_all(
    select(_links.c.job_id, _a_dependent_of(_links.c.job_id), _links.c.depth + 1).where(
        _links.c.job_id.is_not(None), _links.c.depth < Param("depth")
    )
)
_CHAINS = (
    select(_links.c.parent_id, _links.c.job_id)
    .where(_links.c.job_id.is_not(None))
    .order_by(_links.c.depth)
)

_row = cancellations.c
_LEAVE = insert(cancellations).values(
    {name: Param(name) for name in ("parent_id", "after_id", "wake_at", "error")}
)
# After a TRUNCATE, a new job may have the parent's id.
_newer_job = select(jobs.c.id).where(jobs.c.id == _row.parent_id, _is_not_cancelled)
_LOCK_DUE = (
    select(_row.id, _row.parent_id, _row.after_id, _row.error, _newer_job.scalar_subquery())
    .where(_row.wake_at <= now)
    .order_by(_row.wake_at)
    .limit(_RESUMED_AT_ONCE)
    .with_for_update(skip_locked=True)
)
_REMOVE = delete(cancellations).where(OneOf(_row.id, "ids"))


def cancel_dependents(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    """Each dependent's error, at any depth, names the job that ended first."""
    errors = {
        it.job.id: it.error if it.is_for_a_parent else _lost(it.job.id, it.state)
        for it in changes
        if it.state in _NEVER_COMPLETES and it.job.state is not State.COMPLETED
    }
    return _round(tx, errors)


def of_new_dependents(tx: Transaction, parents: Mapping[int, int]) -> list[Change]:
    """Each of these jobs has that parent, which is cancelled already."""
    errors = {job_id: _lost(parent, State.CANCELLED) for job_id, parent in parents.items()}
    return [
        Change(job, State.CANCELLED, error=errors[job.id], is_for_a_parent=True)
        for job in locks.lock_jobs(tx, errors)
    ]


def resume(tx: Transaction) -> list[Change] | None:
    """Go on with unfinished cancellations. None if none is due, or all those are locked."""
    if not (due := tx.rows(_LOCK_DUE)):
        return None
    after_id = due[0][2]
    together = [row for row in due if row[2] == after_id]  # so that one statement serves them
    tx.send(_REMOVE, ids=[row[0] for row in together])
    errors = {parent: error for _, parent, _, error, newer_job in together if newer_job is None}
    changes = _round(tx, errors, after_id)
    tx.quota.dependents -= 0 if changes else tx.quota.least_for_a_round
    return changes


def chains_behind(tx: Transaction, ids: Collection[int], most: int) -> list[Edge]:
    """One line of dependents behind each job, so that a chain does not take a round for each."""
    depth = min(most // len(ids), _MOST_LINKS) if ids else 0
    return tx.rows(_CHAINS, ids=list(ids), depth=depth) if depth else []


def _round(tx: Transaction, errors: Errors, after_id: int = 0) -> list[Change]:
    room = max(tx.quota.dependents, 0)
    asked = {"ids": list(errors), "after_id": after_id, "limit": room + 1}
    if not (found := tx.rows(_DEPENDENTS, **asked) if errors else []):
        return []
    direct, beyond = found[:room], found[room:]
    edges = direct + chains_behind(tx, {job_id for _, job_id in direct}, room - len(direct))
    ids = {job_id for _, job_id in edges}
    tx.quota.dependents -= max(len(ids), tx.quota.least_for_a_round)
    free, busy = _lock(tx, ids)
    _leave_the_rest(tx, errors, after_id, direct, beyond, busy)
    reached = dict(errors)
    for parent, job_id in edges:  # each parent comes before its dependents
        if parent in reached and job_id in free:
            free[job_id].error = reached.setdefault(job_id, reached[parent])
    return [change for job_id, change in free.items() if job_id in reached]


def _leave_the_rest(
    tx: Transaction,
    errors: Errors,
    after_id: int,
    direct: list[Edge],
    beyond: list[Edge],
    busy: set[int],
) -> None:
    """`direct` are the dependents within the quota, and `beyond` has the first that is not."""
    with_busy_dependents = {parent for parent, job_id in direct if job_id in busy}
    tx.has_left_a_locked_dependent |= bool(with_busy_dependents)
    _leave(tx, errors, dict.fromkeys(with_busy_dependents, after_id), TRY_AGAIN)
    for next_parent, _ in beyond:
        unread = {
            it: after_id for it in errors if it >= next_parent and it not in with_busy_dependents
        }
        if direct and direct[-1][0] == next_parent and next_parent in unread:
            unread[next_parent] = direct[-1][1]
        _leave(tx, errors, unread, 0)


def _lock(tx: Transaction, ids: set[int]) -> tuple[dict[int, Change], set[int]]:
    """The cancellations of those that have all the locks they need, and the ids of busy ones."""
    allowed = tx.allowed("job", sorted(ids), int)
    locked, busy = locks.try_jobs(tx, allowed)
    changes = [
        Change(job, State.CANCELLED, is_for_a_parent=True)
        for job in locked
        if job.waiting_on > 0 and job.state is not State.CANCELLED
    ]
    busy |= ids.difference(allowed)
    for lock in (
        unique_keys.lock_keys,
        unique_successors.lock_predecessors,
        job_events.lock_owners,
    ):
        busy |= lock(tx, changes)
    return {it.job.id: it for it in changes if it.job.id not in busy}, busy


def _leave(tx: Transaction, errors: Errors, after_ids: Mapping[int, int], wait: int) -> None:
    """Leave to a worker each of these parents' dependents that come after that id."""
    if after_ids:
        wake_at = tx.now() + wait
        rows = (
            {"parent_id": it, "after_id": after_id, "wake_at": wake_at, "error": errors[it]}
            for it, after_id in sorted(after_ids.items())
        )
        tx.execute_many(_LEAVE, rows)
        tx.wakes_workers = True


def _lost(parent: int, state: State) -> str:
    return cancelled_because(f"it depended on job {parent}, which was {state.name.lower()}")
