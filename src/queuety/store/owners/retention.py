"""Purging finished batches and runs. One is kept while any job of it is live or buried."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, TableClause, delete, select

from queuety.model.jobs.owners import OF_A_BATCH, OF_A_RUN, Owner
from queuety.model.output.owners import OutputOwner
from queuety.model.times import micros
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks
from queuety.store.output import removal
from queuety.store.owners.owned_jobs import is_open_job_of
from queuety.store.sql.expressions import OneOf, Param, now
from queuety.store.sql.tables import (
    LAST_ID,
    batches,
    force_index,
    jobs,
    run_parts,
    runs,
    unique_keys,
)

PAGE = 200


class Position(NamedTuple):
    """The last row that purging has looked at."""

    finished_at: int = -LAST_ID
    id: int = 0


class Positions(NamedTuple):
    batches: Position = Position()
    runs: Position = Position()


def _is_any(rows: Select[Any]) -> ColumnElement[bool]:
    """Not EXISTS, which a server may answer by first reading every owner's jobs."""
    return rows.limit(1).scalar_subquery().is_not(None)


def _has_open_job(kinds: Collection[Owner], owner_id: Any) -> ColumnElement[bool]:
    return _is_any(force_index("open", select(jobs.c.id).where(is_open_job_of(kinds, owner_id))))


def _expired(table: TableClause, is_kept: ColumnElement[Any]) -> Select[Any, Any, Any]:
    """The next page, with those that are kept. To filter them out could read any number."""
    finished_at, after = table.c.finished_at, Param("finished_at")
    return (
        select(finished_at, table.c.id, is_kept)
        .where(finished_at >= after, finished_at <= now - Param("age"))
        .where((finished_at > after) | (table.c.id > Param("id")))
        .order_by(finished_at, table.c.id)
        .limit(PAGE)
        .with_hint(
            table, f"FORCE INDEX ({table.name}_finished)", "mysql"
        )  # or it may sort them all
    )


_children = runs.alias("children")
_open_children = select(_children.c.id).where(
    _children.c.root_id == runs.c.id, _has_open_job(OF_A_RUN, _children.c.id)
)

_EXPIRED_BATCHES = _expired(batches, _has_open_job(OF_A_BATCH, batches.c.id))
# Children go with their root, which may need them until then.
_EXPIRED_RUNS = _expired(
    runs,
    runs.c.root_id.is_not(None) | _has_open_job(OF_A_RUN, runs.c.id) | _is_any(_open_children),
)
_LOCK_BATCHES, _LOCK_RUNS = (
    select(*columns).where(OneOf(columns[0], "ids")).with_for_update(skip_locked=True)
    for columns in (
        (batches.c.id, batches.c.finished_at),
        (runs.c.id, runs.c.finished_at, runs.c.unique_key),
    )
)
# With only the columns of its index, MySQL would read all of that.
_CHILDREN = select(runs.c.id, runs.c.status).where(OneOf(runs.c.root_id, "ids"))
_REMOVE_BATCHES = delete(batches).where(OneOf(batches.c.id, "ids"))
_REMOVE_RUNS = (
    delete(run_parts).where(OneOf(run_parts.c.run_id, "ids")),
    delete(runs).where(OneOf(runs.c.id, "ids")),
)
_FREE_KEYS = delete(unique_keys).where(OneOf(unique_keys.c.unique_key, "keys"))


def purge_page(tx: Transaction, older_than: float, after: Positions) -> tuple[Positions, bool]:
    """Return where to go on from, and whether there may be more."""
    age = micros(older_than)
    of_batches = tx.rows(_EXPIRED_BATCHES, age=age, **after.batches._asdict())
    of_runs = tx.rows(_EXPIRED_RUNS, age=age, **after.runs._asdict())
    remove_batches(tx, [row[0] for row in _lock_unless_kept(tx, _LOCK_BATCHES, of_batches)])
    _purge_runs(tx, _lock_unless_kept(tx, _LOCK_RUNS, of_runs))
    reached = Positions(_last_of(of_batches, after.batches), _last_of(of_runs, after.runs))
    return reached, PAGE in (len(of_batches), len(of_runs))


def remove_runs(tx: Transaction, ids: list[int]) -> None:
    for statement in _REMOVE_RUNS:
        tx.execute(statement, ids=ids)
    removal.remove(tx, [OutputOwner("run", it).stored_id for it in ids])


def remove_batches(tx: Transaction, ids: list[int]) -> None:
    if ids:
        tx.execute(_REMOVE_BATCHES, ids=ids)


def _purge_runs(tx: Transaction, locked: list[Any]) -> None:
    busy = locks.busy_keys(tx, (key for _, _, key in locked))
    if keys := {run_id: key for run_id, _, key in locked if key not in busy}:
        remove_runs(tx, [*keys, *tx.column(_CHILDREN, ids=list(keys))])
    if freed := [key for key in keys.values() if key]:
        tx.execute(_FREE_KEYS, keys=freed)


def _lock_unless_kept(tx: Transaction, lock: Select[Any], page: list[Any]) -> list[Any]:
    """Without any that is busy, or was reopened meanwhile."""
    ids = [row_id for _, row_id, is_kept in page if not is_kept]
    return [row for row in tx.rows(lock, ids=ids) if row[1] is not None] if ids else []


def _last_of(page: list[Any], otherwise: Position) -> Position:
    return Position(*page[-1][:2]) if page else otherwise
