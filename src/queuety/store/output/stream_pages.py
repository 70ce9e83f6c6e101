"""Reading the next chunks of any number of streams, in one snapshot and few round trips."""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

from msgspec import Raw, Struct
from sqlalchemy import case, func, select

from queuety.model.byte_limits import count_within
from queuety.model.encryption import Keyring
from queuety.model.errors import UnreadableRow
from queuety.model.output.owners import OutputOwner
from queuety.model.output.records import Chunk
from queuety.model.stored_json import decode
from queuety.store.db.transaction import Transaction
from queuety.store.output import scopes
from queuety.store.output.scopes import Scope
from queuety.store.sql.expressions import OneOf, Param
from queuety.store.sql.row_structs import as_structs
from queuety.store.sql.statement_runner import Answer
from queuety.store.sql.tables import chunks, force_index
from queuety.store.steps.step_rows import in_pages

_FEW_POSITIONS = 4
_PAGE_ROWS = 500
_SMALL_ROW = 4096  # bytes. Larger ones take another round trip
_PAGE_BYTES = 1 << 20  # beyond its last row


class Position(NamedTuple):
    owner: OutputOwner
    after: int
    output_id: int | None = None  # where the last chunks were found


class Row(Struct, array_like=True, gc=False):
    id: int
    last_number: int
    job_id: int
    run_id: int | None
    discard_after: int | None
    size: int | None
    data: bytes | None


class Page(NamedTuple):
    rows: list[Row]
    start: Position
    next: Position | None  # None if the stream ends with it
    has_more: bool  # that is stored already

    @property
    def moves_on(self) -> bool:
        return self.next != self.start

    def chunks(self, keyring: Keyring) -> Iterator[Chunk]:
        """Readers may share a page, and each gets values of its own."""
        for row in self.rows:
            if row.discard_after is not None:
                yield Chunk(row.last_number, None, row.discard_after)
                continue
            values = self._values(row, keyring)
            for number, value in enumerate(values, row.last_number - len(values) + 1):
                if number > self.start.after:
                    yield Chunk(number, value)

    def _values(self, row: Row, keyring: Keyring) -> list[Any]:
        try:
            stored = decode(row.data, list[Raw], "a chunk")
            return [decode(keyring.decrypt(bytes(it)), object, "a chunk") for it in stored]
        except UnreadableRow as error:
            raise type(error)(f"the stream of {self.start.owner}: {error}") from None


_size = func.length(chunks.c.data)
WITHOUT_DATA = select(*(chunks.c[it] for it in Row.__struct_fields__[:-2]), _size)
_WHOLE = WITHOUT_DATA.add_columns(chunks.c.data).where(OneOf(chunks.c.id, "ids"))
_AFTER = force_index(
    "output",
    WITHOUT_DATA.add_columns(case((_size <= _SMALL_ROW, chunks.c.data)))
    .where(chunks.c.output_id == Param("output_id"), chunks.c.last_number > Param("after"))
    .order_by(chunks.c.last_number)
    .limit(_PAGE_ROWS),
    chunks,
)


def next_page(tx: Transaction, position: Position) -> Page:
    if page := next_pages(tx, [position]).get(position):
        return page
    raise position.owner.not_found()


def next_pages(tx: Transaction, positions: Collection[Position]) -> dict[Position, Page]:
    """A position has none if there is no such job or run."""

    @cache
    def ask(output_id: int, after: int) -> Answer:
        return tx.ask(_AFTER, output_id=output_id, after=after)

    # With few readers, a query that may find nothing costs less than a second round trip.
    # A caller's transaction may have no snapshot, so there the chunks must be read last.
    if len(positions) <= _FEW_POSITIONS and not tx.is_borrowed:
        for it in positions:
            if it.output_id:
                ask(it.output_id, it.after)
    found = scopes.of_all(tx, {it.owner for it in positions})
    asked = {
        it: ask(head.output_id, it.after)
        for it in positions
        if it.owner in found and (head := found[it.owner].head) and head.last_number > it.after
    }
    rows = {it: _that_fit(as_structs(Row, answer())) for it, answer in asked.items()}
    large = {it.id for each in rows.values() for it in each if (it.size or 0) > _SMALL_ROW}
    whole = {it.id: it for it in whole_rows(tx, list(large))}
    return {
        it: _page(it, found[it.owner], [whole.get(row.id, row) for row in rows.get(it, ())])
        for it in positions
        if it.owner in found
    }


def whole_rows(tx: Transaction, ids: list[int]) -> list[Row]:
    return [row for page in in_pages(ids) for row in tx.structs(Row, _WHOLE, ids=page)]


def _that_fit(rows: list[Row]) -> list[Row]:
    return rows[: count_within((it.size or 0 for it in rows), _PAGE_BYTES)]


def _page(start: Position, scope: Scope, rows: list[Row]) -> Page:
    reached, has_more = start, False
    if rows and scope.head:
        reached = Position(start.owner, rows[-1].last_number, scope.head.output_id)
        has_more = reached.after < scope.head.last_number
    # Another job's notice concerns every reader, since the chunks behind it come again.
    theirs = [
        it for it in rows if it.discard_after is not None or scope.includes(it.job_id, it.run_id)
    ]
    return Page(theirs, start, None if scope.has_ended and not has_more else reached, has_more)
