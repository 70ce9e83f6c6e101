"""Which jobs are a job's children, and how they have ended.

A child that ends only adds a row for each parent, so it needs no lock but its own. An exchange
then counts those rows under the parent's lock, and wakes the parent when its countdown is over.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from sqlalchemy import case, delete, func, insert, literal, null, select, update

from queuety.model.jobs.states import LIVE, OPEN, State
from queuety.model.steps.flags import IS_AWAITED
from queuety.model.steps.waits import JobWait, stored_wait
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks
from queuety.store.owners.owned_jobs import TRY_AGAIN
from queuety.store.sql.expressions import Given, OneOf, OneOfWhere, Param, as_given, now
from queuety.store.sql.tables import child_endings, children, force_index, in_state, job_state, jobs
from queuety.store.steps import job_rows
from queuety.store.steps.step_rows import ENDINGS, in_pages, remove_children

_COUNTED_AT_ONCE = 1000
_SWEPT_AT_ONCE = 500


class Relation(IntEnum):
    """The numbers are stored."""

    GATHERED = 0  # some other code dispatched it
    ATTACHED = 1  # so it is cancelled with its parent
    DETACHED = 2


class Ended(NamedTuple):
    ending_id: int
    state: int
    has_result: bool


_link, _ending = children.c, child_endings.c
_pair = Given(parent_id=int, job_id=int)
_of_parent = _link.parent_id == Param("parent_id")
_has_result = case(((_ending.state == State.COMPLETED.value) & _ending.error.is_(None), 1), else_=0)

_LINK = insert(children).from_select(
    ["parent_id", "job_id", "relation"], select(*_pair.c, Param("relation"))
)
_LINKED = select(_link.job_id).where(_of_parent)
_RELATIONS = _LINKED.add_columns(_link.relation)
_PARENTS = select(_link.parent_id, _link.job_id).where(OneOf(_link.job_id, "ids"))
_STATES = select(jobs.c.id, job_state).where(OneOf(jobs.c.id, "ids"))
_COPY_ENDINGS = insert(child_endings).from_select(
    ["parent_id", "job_id", "state", "ended_at", "wake_at", "error", "result", "spending"],
    select(
        *_pair.c,
        func.coalesce(jobs.c.state, State.DELETED.value),
        func.coalesce(jobs.c.finished_at, now),
        now,
        jobs.c.error,
        jobs.c.result,
        jobs.c.spending,
    ).join_from(_pair, jobs, jobs.c.id == _pair.c.job_id, isouter=True),
)
_ENDINGS_OF = (
    select(_ending.job_id, _ending.id, _ending.state, _has_result)
    .where(_ending.parent_id == Param("parent_id"))
    .order_by(_ending.id)
)
_of_both = force_index("PRIMARY", update(children), children).where(_of_parent)
_AWAIT = _of_both.where(OneOf(_link.job_id, "ids")).values(is_awaited=literal(1))
_STOP_AWAITING = _AWAIT.values(is_awaited=null())
_AWAITED_AMONG = _PARENTS.with_only_columns(_link.parent_id, _link.job_id, _link.is_awaited)
_UNCOUNTED = force_index(
    "waking",
    select(_ending.id, _ending.parent_id, _ending.job_id, _ending.state, _has_result)
    .where(_ending.wake_at <= now)
    .order_by(_ending.wake_at)
    .limit(_COUNTED_AT_ONCE)
    .with_for_update(skip_locked=True),
    child_endings,
)
_COUNT_AT = update(child_endings).where(OneOf(_ending.id, "ids")).values(wake_at=Param("time"))
_AWAITED_AFTER = (
    select(_link.parent_id, _link.job_id)
    .where(_link.is_awaited == 1, _link.job_id > Param("after"))
    .order_by(_link.job_id)
    .limit(_SWEPT_AT_ONCE)
)
_AWAITED_BY = select(_link.parent_id, _link.job_id).where(
    OneOfWhere(_link.parent_id, "ids", _link.is_awaited + 0 == 1)
)
_is_open = select(jobs.c.id).where(jobs.c.id == _link.job_id, in_state(*sorted(OPEN)))
_FORGET_ENDED = delete(children).where(
    OneOfWhere(_link.parent_id, "ids", _is_open.correlate(children).scalar_subquery().is_(None))
)


def link(tx: Transaction, parent_id: int, ids: Sequence[int], relation: Relation) -> None:
    """For jobs that have the flag `IS_AWAITED`, or have ended for good."""
    pages = _as_given([(parent_id, it) for it in ids])
    tx.execute_many(_LINK, ({"given": it, "relation": relation.value} for it in pages))


def linked(tx: Transaction, parent_id: int) -> list[int]:
    return tx.column(_LINKED, parent_id=parent_id)


def share(tx: Transaction, parent_id: int, fork_id: int, ids: Collection[int]) -> None:
    links = [it for it in tx.rows(_RELATIONS, parent_id=parent_id) if it[0] in ids]
    for relation in Relation:
        link(tx, fork_id, sorted(job_id for job_id, it in links if it == relation), relation)


def link_others(tx: Transaction, parent_id: int, ids: Collection[int]) -> bool:
    """Make children of those that are not yet. False if another transaction is in the way."""
    others = set(ids).difference(linked(tx, parent_id))
    locked, busy = locks.try_jobs(tx, others)
    if not busy:
        job_rows.add_flags(tx, [job.id for job in locked], IS_AWAITED)
        link(tx, parent_id, sorted(others), Relation.GATHERED)
    return not busy


def note_endings(tx: Transaction, ids: list[int]) -> None:
    """For jobs that this transaction has ended."""
    _copy_endings(tx, tx.rows(_PARENTS, ids=ids) if ids else [])


def ended(tx: Transaction, parent_id: int, ids: Collection[int]) -> dict[int, Ended]:
    """Those of the children that have. One that SQL or a 0.1 worker has ended is noted now."""
    states = states_of(tx, ids)  # first, so that an ending which goes with one is sure to be seen
    over = {it: state for it, state in states.items() if state not in LIVE}
    found = _latest(tx, parent_id) if over else {}
    is_noted = {it: it in found and over[it] in (State.DELETED, found[it].state) for it in over}
    if unnoted := [(parent_id, it) for it in over if not is_noted[it]]:
        _copy_endings(tx, unnoted)
        found = _latest(tx, parent_id)
    return {it: found[it] for it in over if found[it].state not in LIVE}


def begin_waiting(
    tx: Transaction, parent_id: int, unended: Sequence[int], buried: Sequence[int], wait: JobWait
) -> None:
    """Count those that have ended since the parent looked."""
    assert wait.children
    over, was_buried = ended(tx, parent_id, [*unended, *buried]), set(buried)
    for job_id, it in over.items():
        if it.has_result or job_id not in was_buried:
            wait.children.count(it.has_result)
    wait.is_over |= wait.children.is_over
    awaited = [it for it in (*unended, *buried) if it not in over or over[it].state == State.BURIED]
    stop_awaiting(tx, [parent_id])
    tx.execute_many(_AWAIT, ({"parent_id": parent_id, "ids": it} for it in in_pages(awaited)))


def stop_awaiting(tx: Transaction, parents: list[int]) -> None:
    """By their keys, since in a caller's transaction a range would lock out other parents' rows."""
    by_parent: dict[int, list[int]] = defaultdict(list)
    for parent_id, job_id in tx.rows(_AWAITED_BY, ids=parents) if parents else ():
        by_parent[parent_id].append(job_id)
    each = (
        {"parent_id": it, "ids": page} for it, ids in by_parent.items() for page in in_pages(ids)
    )
    tx.execute_many(_STOP_AWAITING, each)


def count_endings(tx: Transaction) -> int:
    """Count some that are new, and return how many."""
    due = tx.allowed("job", tx.rows(_UNCOUNTED), lambda row: row[1])
    parents, busy = locks.try_jobs(tx, {parent_id for _, parent_id, *_ in due})
    waits = {job.id: stored_wait(job.current_wait) for job in parents if job.current_wait}
    links = tx.rows(_AWAITED_AMONG, ids=[row[2] for row in due]) if waits else []
    awaited = {(parent_id, job_id) for parent_id, job_id, is_awaited in links if is_awaited}
    final: dict[int, list[int]] = defaultdict(list)
    for _, parent_id, job_id, state, has_result in due:
        if (wait := waits.get(parent_id)) and wait.children and (parent_id, job_id) in awaited:
            wait.children.count(bool(has_result))
            wait.is_over |= wait.children.is_over
            final[parent_id] += [job_id] if state != State.BURIED else []
    tx.execute_many(_STOP_AWAITING, ({"parent_id": it, "ids": n} for it, n in final.items() if n))
    job_rows.update_waits(tx, [(job, waits[job.id]) for job in parents if job.id in final])
    if later := [row[0] for row in due if row[1] in busy]:
        tx.send(_COUNT_AT, ids=later, time=tx.now() + TRY_AGAIN)
    if counted := [row[0] for row in due if row[1] not in busy]:
        tx.send(_COUNT_AT, ids=counted, time=None)
    ENDINGS.remove(tx, {row[1] for row in due} - busy - {job.id for job in parents})
    return len(due)


def unnoticed(tx: Transaction, after: int) -> tuple[dict[int, list[int]], int]:
    """By parent, some awaited children that have ended. With the id to go on from, or 0."""
    links = tx.rows(_AWAITED_AFTER, after=after)
    states = states_of(tx, {job_id for _, job_id in links})
    found: dict[int, list[int]] = defaultdict(list)
    for parent_id, job_id in links:
        if states[job_id] not in LIVE:
            found[parent_id].append(job_id)
    return found, links[-1][1] if len(links) == _SWEPT_AT_ONCE else 0


def awaited_by(tx: Transaction, parents: list[int]) -> list[int]:
    return [job_id for _, job_id in tx.rows(_AWAITED_BY, ids=parents)] if parents else []


def forget_any(tx: Transaction, parent_id: int) -> None:
    """For a job's first children: after a TRUNCATE, a new job may have an old id."""
    if linked(tx, parent_id):
        remove_children(tx, [parent_id])


def forget_ended(tx: Transaction, parents: list[int]) -> None:
    """The others must still be cancelled with their parent."""
    if parents:
        tx.send(_FORGET_ENDED, ids=parents)
        ENDINGS.remove(tx, parents)


def states_of(tx: Transaction, ids: Collection[int]) -> dict[int, int]:
    asked = [tx.ask(_STATES, ids=page) for page in in_pages(list(ids))]
    return dict.fromkeys(ids, State.DELETED.value) | {it: n for rows in asked for it, n in rows()}


def _latest(tx: Transaction, parent_id: int) -> dict[int, Ended]:
    rows = tx.rows(_ENDINGS_OF, parent_id=parent_id)
    return {job_id: Ended(it, state, bool(has_result)) for job_id, it, state, has_result in rows}


def _copy_endings(tx: Transaction, pairs: Sequence[Sequence[int]]) -> None:
    tx.execute_many(_COPY_ENDINGS, ({"given": it} for it in _as_given(pairs)))
    tx.wakes_workers |= bool(pairs)


def _as_given(pairs: Sequence[Sequence[int]]) -> Iterable[str]:
    return (as_given([tuple(it) for it in page]) for page in in_pages(pairs))
