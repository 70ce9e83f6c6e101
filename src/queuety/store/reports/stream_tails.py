"""The end of a stream, for showing. It reads a bounded amount, however long the stream is."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import null, select

from queuety.model.output.owners import OutputOwner
from queuety.model.stored_json import decode_or
from queuety.store.db.transaction import Transaction
from queuety.store.output import scopes, stream_pages
from queuety.store.output.output_rows import OutputState
from queuety.store.output.scopes import Head, Scope
from queuety.store.sql.expressions import Param
from queuety.store.sql.tables import chunks, force_index, outputs

_FIRST_BATCH = 32  # few, since MySQL reads a whole row to measure it


class Bounds(NamedTuple):
    rows: int  # with those of other jobs in the same run
    size: int  # in bytes, which the last row to be read may pass


class Tail(NamedTuple):
    values: list[Any]
    is_addition: bool  # to what the reader has; otherwise it replaces that
    is_cut: bool  # earlier values were left out


class _Found(NamedTuple):
    ids: list[int]  # newest first
    is_cut: bool
    has_discard: bool


_row = chunks.c
_BACKWARDS = force_index(
    "output",
    stream_pages.WITHOUT_DATA.add_columns(null())
    .where(
        _row.output_id == Param("output_id"),
        _row.last_number > Param("after"),
        _row.last_number <= Param("last"),
    )
    .order_by(_row.last_number.desc())
    .limit(Param("limit")),
    chunks,
)
_STATE = select(outputs.c.state).where(outputs.c.owner_id == Param("id"))


def read(tx: Transaction, owner: OutputOwner, scope: Scope, after: int, bounds: Bounds) -> Tail:
    """What a reader needs who has the chunks up to `after`.

    Discarded values are no longer stored, so a reader that has some simply starts afresh.
    """
    found = _find(tx, scope, after, bounds)
    if after and (found.has_discard or found.is_cut):
        found, after = _find(tx, scope, 0, bounds), 0
    rows = sorted(stream_pages.whole_rows(tx, found.ids), key=lambda it: it.last_number)
    page = stream_pages.Page(rows, stream_pages.Position(owner, after), None, False)
    return Tail([it.value for it in page.chunks(tx.keyring)], bool(after), found.is_cut)


def has_stream(tx: Transaction, owner: OutputOwner) -> bool:
    """It needs no key."""
    found = _find(tx, scopes.of_one(tx, owner), 0, Bounds(rows=10_000, size=1))
    return bool(found.ids) or found.is_cut


def _find(tx: Transaction, scope: Scope, after: int, bounds: Bounds) -> _Found:
    ids: list[int] = []
    size, has_discard = 0, False
    for count, entry in enumerate(_backwards(tx, scope.head, after) if scope.head else ()):
        is_theirs = entry.discard_after is None and scope.includes(entry.job_id, entry.run_id)
        if count >= bounds.rows or (is_theirs and size >= bounds.size):
            return _Found(ids, bool(ids) or _may_have_emitted(tx, scope), has_discard)
        has_discard |= entry.discard_after is not None
        if is_theirs:
            ids.append(entry.id)
            size += entry.size or 0
    return _Found(ids, False, has_discard)


def _backwards(tx: Transaction, head: Head, after: int) -> Iterator[stream_pages.Row]:
    last, limit = head.last_number, _FIRST_BATCH
    while last > after:
        wanted = {"output_id": head.output_id, "after": after, "last": last, "limit": limit}
        yield from (entries := tx.structs(stream_pages.Row, _BACKWARDS, **wanted))
        if len(entries) < limit:
            return
        last, limit = entries[-1].last_number - 1, min(limit * 4, 2000)


def _may_have_emitted(tx: Transaction, scope: Scope) -> bool:
    """For a job of a run, when all that was read is other jobs'."""
    if scope.job_id is None:
        return True
    return decode_or(tx.scalar(_STATE, id=scope.job_id), OutputState, OutputState()).chunks > 0
