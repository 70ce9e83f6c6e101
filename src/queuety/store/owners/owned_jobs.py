"""What batches and runs have in common: finding their open jobs, changing them, and waking."""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import ColumnElement, Select, TableClause, Update, case, false, select, update

from queuety.model.jobs.owners import Owner
from queuety.model.jobs.state_machine import (
    UNKNOWN_RETRY_SECONDS,
    Change,
    cancelled_because,
)
from queuety.model.jobs.states import LIVE, State
from queuety.model.times import SECOND, micros
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks, unique_keys
from queuety.store.sql.expressions import OneOf, Param, now
from queuety.store.sql.tables import force_index, in_state, job_columns, jobs, open_for, runs

TRY_AGAIN = SECOND // 10  # when another transaction has a job that must change

_WOKEN_AT_ONCE = 200
_OPEN = (*sorted(LIVE), State.BURIED)

ASK_TO_STOP = (
    update(jobs)
    .where(OneOf(jobs.c.id, "ids"))
    .values(stop_as=State.CANCELLED.value, error=Param("error"))
)


class OpenJob(Struct, array_like=True, gc=False):
    """One that is live or buried."""

    id: int
    state: State
    owner_part: int | None
    stop_as: State | None


class Sweep(NamedTuple):
    changes: list[Change]
    wait: int | None  # microseconds until the owner must go on, or None if it is done


RequiredState = Callable[[State, int | None], State | None]  # of a job's state and `owner_part`


def is_open_job_of(kinds: Collection[Owner], owner_id: ColumnElement[Any]) -> ColumnElement[bool]:
    return (
        in_state(*_OPEN)
        & (open_for == owner_id)
        & jobs.c.owner_kind.in_(sorted(kind.value for kind in kinds))
    )


def read(tx: Transaction, kinds: frozenset[Owner], owner_id: int) -> list[OpenJob]:
    return tx.structs(OpenJob, _open_jobs(kinds), owner_id=owner_id)


def some_open_ids(tx: Transaction, kinds: frozenset[Owner], owner_id: int, limit: int) -> list[int]:
    return tx.column(_some_open_jobs(kinds), owner_id=owner_id, limit=limit)


def has_pending(tx: Transaction, kinds: frozenset[Owner], owner_id: int) -> bool:
    return bool(tx.rows(_pending_jobs(kinds), owner_id=owner_id, limit=1))


def change_states(
    tx: Transaction,
    kinds: frozenset[Owner],
    owner_id: int,
    required_state: RequiredState,
    reason: str,
    current: range = range(0),
) -> Sweep:
    """Stop running jobs, and work out the changes that others need, within the quota.

    `required_state` may only go by a job's state, and by whether its `owner_part` is in `current`.
    """
    if (room := tx.quota.owned_jobs) <= 0:
        return Sweep([], wait=0)
    if_current = _states_to_change(required_state, current[0] if current else None)
    statement = _jobs_to_change(kinds, if_current, _states_to_change(required_state, None))
    parts = {"first": current.start, "end": current.stop}
    wanted = tx.column(statement, owner_id=owner_id, limit=room + 1, **parts)
    tx.quota.owned_jobs -= len(page := wanted[:room])
    locked, busy = locks.try_jobs(tx, page)
    required = [
        (job, state)
        for job in locked
        if job.state in _OPEN and (state := required_state(job.state, job.owner_part))
    ]
    errors = {State.CANCELLED: cancelled_because(reason)}
    if running := [job.id for job, _ in required if job.state is State.RUNNING]:
        tx.send(ASK_TO_STOP, ids=running, error=errors[State.CANCELLED])
    changes = [
        Change(job, state, error=errors.get(state))
        for job, state in required
        if job.state is not State.RUNNING
    ]
    busy |= unique_keys.lock_keys(tx, changes)
    free = [change for change in changes if change.job.id not in busy]
    if len(wanted) > room and len(busy) < room:
        return Sweep(free, wait=0)
    return Sweep(free, wait=TRY_AGAIN if busy else None)


def due(tx: Transaction, table: TableClause) -> list[int]:
    return tx.allowed("run" if table is runs else "batch", tx.column(_due(table)), int)


def wake_later(tx: Transaction, table: TableClause, ids: Collection[int]) -> None:
    """For those that this worker cannot go on with. Another may, or the next deploy."""
    if free := ids and set(ids) - locks.busy_rows(tx, table, ids):
        tx.execute(_wake_later(table), ids=list(free))


def _states_to_change(required_state: RequiredState, part: int | None) -> tuple[State, ...]:
    return tuple(state for state in _OPEN if required_state(state, part))


@cache
def _jobs_to_change(
    kinds: frozenset[Owner], if_current: tuple[State, ...], otherwise: tuple[State, ...]
) -> Select[Any]:
    """The database leaves out the jobs that may stay as they are, so that a page is all work."""
    is_current = (jobs.c.owner_part >= Param("first")) & (jobs.c.owner_part < Param("end"))
    must_change = case(
        (is_current, in_state(*if_current) if if_current else false()),
        else_=in_state(*otherwise) if otherwise else false(),
    )
    found = _some_open_jobs(kinds).where(must_change, jobs.c.stop_as.is_(None))
    return found.with_only_columns(jobs.c.id)


@cache
def _open_jobs(kinds: frozenset[Owner]) -> Select[Any]:
    columns = job_columns(OpenJob.__struct_fields__)
    return force_index("open", select(*columns).where(is_open_job_of(kinds, Param("owner_id"))))


@cache
def _some_open_jobs(kinds: frozenset[Owner]) -> Select[Any]:
    return _open_jobs(kinds).limit(Param("limit"))


@cache
def _pending_jobs(kinds: frozenset[Owner]) -> Select[Any]:
    return _some_open_jobs(kinds).where(in_state(*sorted(LIVE - {State.RUNNING})))


@cache
def _wake_later(table: TableClause) -> Update:
    later = now + micros(UNKNOWN_RETRY_SECONDS)
    return update(table).where(OneOf(table.c.id, "ids")).values(wake_at=later)


@cache
def _due(table: TableClause) -> Select[Any]:
    wake_at = table.c.wake_at
    return select(table.c.id).where(wake_at <= now).order_by(wake_at).limit(_WOKEN_AT_ONCE)
