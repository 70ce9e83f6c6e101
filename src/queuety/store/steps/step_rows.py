"""The rows that belong to a job with steps: adding checkpoints, reading pages, and removing."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct
from sqlalchemy import ColumnElement, TableClause, delete, func, insert, select, true

from queuety.model.steps.flags import HAS_CHECKPOINTS, HAS_CHILDREN, HAS_SIGNALS
from queuety.model.steps.store_calls import (
    Checkpoint,
    ChildEnding,
    StoredCheckpoint,
    StoredSignal,
)
from queuety.model.times import micros
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import Blob, OneOf, OneOfWhere, Param, hot
from queuety.store.sql.tables import checkpoints, child_endings, children, signals

T = TypeVar("T")
R = TypeVar("R", bound=Struct)

_PAGE_ROWS, _PAGE_BYTES = 20_000, 8 << 20
_IDS_AT_ONCE = 5000  # for a much longer list, MySQL gives up its index

_ADD = hot(
    insert(checkpoints).values(
        {name: Param(name) for name in ("job_id", "started_at", "finished_at")}
        | {"entry": Blob("entry"), "result": Blob("result")}
    )
)


class Page(NamedTuple, Generic[R]):
    rows: list[R]
    has_more: bool


class Rows(Generic[R]):
    """Of one table, each of which belongs to a job."""

    def __init__(
        self,
        table: TableClause,
        owner: str,
        kind: type[R],
        large: Sequence[str],
        is_readable: ColumnElement[bool] | None = None,
    ) -> None:
        row, self._kind = table.c, kind
        self.job_id = job_id = row[owner]
        size: Any = sum(func.coalesce(func.length(row[it]), 0) for it in large)
        is_next = (row.id > Param("after")) & (true() if is_readable is None else is_readable)
        self._sizes = (
            select(job_id, row.id, size)
            .where(OneOfWhere(job_id, "ids", is_next))
            .order_by(job_id, row.id)
            .limit(_PAGE_ROWS)
        )
        wanted = select(*(row[it] for it in kind.__struct_fields__))
        self._read = wanted.where(OneOf(row.id, "ids")).order_by(row.id)
        self._ids = hot(select(row.id).where(OneOf(job_id, "ids")))
        self._remove_ids = delete(table).where(OneOf(row.id, "ids"))
        self._remove = delete(table).where(OneOf(job_id, "ids"))
        self._past_a_page = (
            select(job_id).where(OneOf(job_id, "ids")).order_by(job_id).limit(1).offset(_PAGE_ROWS)
        )

    def pages(self, tx: Transaction, ids: Collection[int], after: int) -> dict[int, Page[R]]:
        """The jobs share one page's size, so some may get nothing and have to ask again."""
        sizes = tx.rows(self._sizes, ids=list(ids), after=after)
        owners, total = {}, 0
        for job_id, row_id, size in sizes:
            if total < _PAGE_BYTES:
                owners[row_id], total = job_id, total + int(size)
        is_cut = len(owners) < len(sizes) or len(sizes) == _PAGE_ROWS
        last = sizes[len(owners) - 1][0] if is_cut else None
        found = {it: Page[R]([], last is not None and it >= last) for it in ids}
        for chunk in in_pages(list(owners)):
            for row in tx.structs(self._kind, self._read, ids=chunk):
                found[owners[row.id]].rows.append(row)  # type: ignore[attr-defined]
        return found

    def remove(self, tx: Transaction, ids: Collection[int]) -> None:
        # In the caller's transaction, a range of an index would lock out other jobs' rows.
        if tx.is_borrowed and tx.engine.has_gap_locks:
            self.remove_any(tx, ids)
        elif ids:
            tx.send(self._remove, ids=list(ids))

    def remove_any(self, tx: Transaction, ids: Collection[int]) -> None:
        """For jobs that hardly ever have rows: after a TRUNCATE, a new job may have an old id."""
        found = tx.column(self._ids, ids=list(ids)) if ids else []
        tx.execute_many(self._remove_ids, ({"ids": it} for it in in_pages(found)))

    def first_past_a_page(self, tx: Transaction, ids: list[int]) -> int | None:
        """Adding up the rows of these jobs in order of id, the job at which they fill a page."""
        found: int | None = tx.scalar(self._past_a_page, ids=ids) if ids else None
        return found


CHECKPOINTS = Rows(checkpoints, "job_id", StoredCheckpoint, ("entry", "result"))
SIGNALS = Rows(signals, "job_id", StoredSignal, ("data",), signals.c.is_unread == 1)
ENDINGS = Rows(child_endings, "parent_id", ChildEnding, ("error", "result"))

# One that is yet to be cancelled goes once it has been.
_REMOVE_CHILDREN = delete(children).where(
    OneOfWhere(children.c.parent_id, "ids", children.c.cancel_at.is_(None))
)


def add_checkpoints(tx: Transaction, new: Iterable[tuple[int, Checkpoint]], clock: int) -> None:
    """Each comes with its job's id. `clock` is the database's time now."""
    zero = clock - micros(time.monotonic())
    rows = (
        {"job_id": job_id, "entry": it.entry, "result": it.result}
        | {"started_at": zero + micros(it.began), "finished_at": zero + micros(it.ended)}
        for job_id, it in new
    )
    tx.execute_many(_ADD, rows)


def remove_children(tx: Transaction, parents: list[int]) -> None:
    """Remove the links and endings, but not the child jobs."""
    if parents:
        tx.send(_REMOVE_CHILDREN, ids=parents)
        ENDINGS.remove(tx, parents)


def remove_all(tx: Transaction, flags: Mapping[int, int]) -> None:
    """For jobs that are removed. `flags` has each one's `step_flags`."""
    having = _by_flag(flags)
    CHECKPOINTS.remove(tx, having[HAS_CHECKPOINTS])
    SIGNALS.remove(tx, having[HAS_SIGNALS])
    remove_children(tx, having[HAS_CHILDREN])


def too_many_to_remove(tx: Transaction, flags: Mapping[int, int]) -> set[int]:
    """Those of the jobs whose rows must be left for a later transaction, to keep this one short."""
    having, left = _by_flag(flags), set[int]()
    for rows, flag in ((CHECKPOINTS, HAS_CHECKPOINTS), (ENDINGS, HAS_CHILDREN)):
        if (last := rows.first_past_a_page(tx, having[flag])) is not None:
            left.update(it for it in having[flag] if it > last)
    return left


def _by_flag(flags: Mapping[int, int]) -> dict[int, list[int]]:
    having: dict[int, list[int]] = defaultdict(list)
    for flag in (HAS_CHECKPOINTS, HAS_SIGNALS, HAS_CHILDREN):
        having[flag] = [job_id for job_id, its_own in flags.items() if its_own & flag]
    return having


def in_pages(ids: Sequence[T]) -> Iterable[list[T]]:
    return (list(ids[at : at + _IDS_AT_ONCE]) for at in range(0, len(ids), _IDS_AT_ONCE))
