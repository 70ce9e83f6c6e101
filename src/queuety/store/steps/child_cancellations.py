"""Cancelling children. Each is marked first, so a worker does those that are locked or too many."""

from collections.abc import Sequence

from sqlalchemy import delete, select, update

from queuety.model.jobs.state_machine import Change, cancelled_because
from queuety.model.jobs.states import OPEN, State
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks, unique_keys, unique_successors
from queuety.store.owners.owned_jobs import ASK_TO_STOP, TRY_AGAIN
from queuety.store.sql.expressions import OneOf, OneOfWhere, Param, now
from queuety.store.sql.tables import children, force_index, jobs
from queuety.store.steps.children import Relation, states_of
from queuety.store.steps.step_rows import in_pages

_link = children.c
_is_attached = _link.relation == Relation.ATTACHED.value

_ATTACHED = select(_link.parent_id, _link.job_id).where(
    OneOfWhere(_link.parent_id, "ids", _is_attached)
)
_PARENTS = select(_link.parent_id, _link.job_id, _link.cancel_at).where(
    OneOfWhere(_link.job_id, "ids", _is_attached)
)
_MARK = (
    force_index("PRIMARY", update(children), children)
    .where(_link.parent_id == Param("parent_id"), OneOf(_link.job_id, "ids"), _is_attached)
    .values(cancel_at=now)
)
_DUE = force_index(
    "cancelling",
    select(_link.parent_id, _link.job_id)
    .where(_link.cancel_at <= now)
    .order_by(_link.cancel_at)
    .limit(Param("limit"))
    .with_for_update(skip_locked=True),
    children,
)
_SET_TIME = _MARK.values(cancel_at=Param("time"))
_REMOVE = delete(children).where(_link.parent_id == Param("parent_id"), OneOf(_link.job_id, "ids"))

Link = tuple[int, int]  # a parent's id, and its child's


def cancel_all(tx: Transaction, parents: list[int]) -> list[Change]:
    return cancel(tx, tx.rows(_ATTACHED, ids=parents) if parents else [])


def cancel_some(tx: Transaction, parent_id: int, ids: Sequence[int]) -> list[Change]:
    """A job that the parent did not dispatch itself is left alone."""
    wanted = set(ids)
    return cancel(tx, [it for it in tx.rows(_ATTACHED, ids=[parent_id]) if it[1] in wanted])


def cancel(tx: Transaction, links: Sequence[Link]) -> list[Change]:
    room = max(tx.quota.dependents, 0)
    tx.execute_many(_MARK, _by_parent(links[room:]))
    tx.wakes_workers |= len(links) > room
    return _round(tx, links[:room], are_marked=False)


def resume(tx: Transaction) -> list[Change] | None:
    """None if none is due and free."""
    due = tx.rows(_DUE, limit=max(tx.quota.dependents, 0))
    return _round(tx, due, are_marked=True) if due else None


def _round(tx: Transaction, links: Sequence[Link], *, are_marked: bool) -> list[Change]:
    if not links:
        return []
    tx.quota.dependents -= max(len(links), tx.quota.least_for_a_round)
    parent_of = {job_id: parent_id for parent_id, job_id in links}
    for job_id in _needed_by_a_fork(tx, links):
        del parent_of[job_id]
    allowed = tx.allowed("job", list(parent_of), int)
    locked, busy = locks.try_jobs(tx, allowed)
    running = [it.id for it in locked if it.state is State.RUNNING and not it.stop_as]
    to_stop = _by_parent([(parent_of[it], it) for it in running])
    tx.execute_many(
        ASK_TO_STOP, ({"ids": it["ids"], "error": _why(it["parent_id"])} for it in to_stop)
    )
    changes = [
        Change(job, State.CANCELLED, error=_why(parent_of[job.id]))
        for job in locked
        if job.state in OPEN and job.state is not State.RUNNING
    ]
    busy |= parent_of.keys() - allowed
    busy |= unique_keys.lock_keys(tx, changes) | unique_successors.lock_predecessors(tx, changes)
    if later := [it for it in links if it[1] in busy]:
        time = tx.now() + TRY_AGAIN
        tx.execute_many(_SET_TIME, (it | {"time": time} for it in _by_parent(later)))
    if are_marked:
        _unmark(tx, [it for it in links if it[1] not in busy])
    return [it for it in changes if it.job.id not in busy]


def _why(parent_id: object) -> str:
    return cancelled_because(f"its parent, job {parent_id}, no longer needs it")


def _needed_by_a_fork(tx: Transaction, links: Sequence[Link]) -> set[int]:
    """A fork shares its original's children, so they go on until neither of the two does."""
    ids, ending = [job_id for _, job_id in links], {tuple(it) for it in links}
    rows = (row for page in in_pages(ids) for row in tx.rows(_PARENTS, ids=page))
    others = [(it, child) for it, child, at in rows if at is None and (it, child) not in ending]
    states = states_of(tx, {parent_id for parent_id, _ in others})
    return {job_id for parent_id, job_id in others if states[parent_id] in OPEN}


def _unmark(tx: Transaction, links: Sequence[Link]) -> None:
    parents = locks.existing_rows(tx, jobs, {parent_id for parent_id, _ in links})
    kept = _by_parent([it for it in links if it[0] in parents])
    tx.execute_many(_SET_TIME, (it | {"time": None} for it in kept))
    tx.execute_many(_REMOVE, _by_parent([it for it in links if it[0] not in parents]))


def _by_parent(links: Sequence[Link]) -> list[dict[str, object]]:
    found: dict[int, list[int]] = {}
    for parent_id, job_id in links:
        found.setdefault(parent_id, []).append(job_id)
    return [{"parent_id": it, "ids": page} for it, ids in found.items() for page in in_pages(ids)]
