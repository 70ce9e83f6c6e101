"""Reading the next chunks of any number of streams, in one snapshot and two round trips."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from msgspec import Raw, Struct
from sqlalchemy import select

from queuety.model.encryption import Keyring
from queuety.model.errors import UnreadableRow
from queuety.model.output.owners import OutputOwner
from queuety.model.output.records import Chunk
from queuety.model.stored_json import decode
from queuety.store.db.transaction import Transaction
from queuety.store.output import scopes
from queuety.store.output.scopes import Head, Scope
from queuety.store.sql.expressions import Param
from queuety.store.sql.row_structs import as_structs
from queuety.store.sql.statement_runner import Answer
from queuety.store.sql.tables import chunks, force_index

_PAGE_ROWS, _PAGE_BYTES = 1000, 1 << 20


class Position(NamedTuple):
    owner: OutputOwner
    after: int


class _Row(Struct, array_like=True, gc=False):
    last_number: int
    job_id: int
    run_id: int | None
    discard_after: int | None
    data: bytes | None


class Page(NamedTuple):
    rows: list[_Row]
    start: Position
    next: Position | None  # None if the stream ends with it
    has_more: bool  # that is stored already

    @property
    def is_news(self) -> bool:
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

    def _values(self, row: _Row, keyring: Keyring) -> list[Any]:
        try:
            stored = decode(row.data, list[Raw], "a chunk")
            return [decode(keyring.decrypt(bytes(it)), object, "a chunk") for it in stored]
        except UnreadableRow as error:
            raise type(error)(f"the stream of {self.start.owner}: {error}") from None


_AFTER = force_index(
    "output",
    select(*(chunks.c[it] for it in _Row.__struct_fields__))
    .where(chunks.c.output_id == Param("output_id"), chunks.c.last_number > Param("after"))
    .order_by(chunks.c.last_number)
    .limit(Param("limit")),
    chunks,
)


def next_page(tx: Transaction, position: Position) -> Page:
    if page := next_pages(tx, [position]).get(position):
        return page
    raise position.owner.not_found()


def next_pages(tx: Transaction, positions: Collection[Position]) -> dict[Position, Page]:
    """A position has none if there is no such job or run."""
    found = scopes.of_all(tx, {it.owner for it in positions})
    asked = {it: _ask(tx, found[it.owner].head, it.after) for it in positions if it.owner in found}
    return {it: _page(it, found[it.owner], as_structs(_Row, rows())) for it, rows in asked.items()}


def _ask(tx: Transaction, head: Head | None, after: int) -> Answer:
    if head is None or head.last_number <= after:
        return list
    limit = min(_PAGE_BYTES // max(head.largest_row, 1) + 1, _PAGE_ROWS)
    return tx.ask(_AFTER, output_id=head.output_id, after=after, limit=limit)


def _page(start: Position, scope: Scope, rows: list[_Row]) -> Page:
    has_more = bool(rows and scope.head and rows[-1].last_number < scope.head.last_number)
    reached = start._replace(after=rows[-1].last_number) if rows else start
    # Another job's notice concerns every reader, since the chunks behind it come again.
    theirs = [
        it for it in rows if it.discard_after is not None or scope.includes(it.job_id, it.run_id)
    ]
    return Page(theirs, start, None if scope.has_ended and not has_more else reached, has_more)
