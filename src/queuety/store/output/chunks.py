"""Adding to a stream, and discarding from it. One row has the values that came together."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec import Struct
from sqlalchemy import delete, func, insert, select, update

from queuety.model.output.writes import MOST_CHUNKS
from queuety.store.db.transaction import Transaction
from queuety.store.output.output_rows import LockedOutput, OutputRow
from queuety.store.sql.expressions import Blob, OneOf, Param, hot
from queuety.store.sql.tables import chunks, force_index
from queuety.store.steps.step_rows import in_pages

ROW_BYTES = 16 << 10  # after which the next value begins a new row


class ChunkRow(Struct, array_like=True, gc=False):
    id: int
    last_number: int
    value_count: int  # 0 for a notice to discard
    run_id: int | None
    run_part: int | None  # its job's number in that run
    source: int | None
    size: int | None


_row = chunks.c
_COLUMNS = [it.name for it in _row if it.name != "id"]
_of_stream = _row.output_id == Param("output_id")

_ADD = hot(insert(chunks).values({it: Param(it) for it in _COLUMNS} | {"data": Blob("data")}))
_AFTER = force_index(
    "output",
    select(*(_row[it] for it in ChunkRow.__struct_fields__[:-1]), func.length(_row.data))
    .where(_of_stream, _row.last_number > Param("after"))
    .order_by(_row.last_number),
    chunks,
)
_LAST_VALUE_BEFORE = force_index(
    "output",
    select(_row.last_number)
    .where(_of_stream, _row.last_number < Param("before"), _row.value_count > 0)
    .order_by(_row.last_number.desc())
    .limit(1),
    chunks,
)
_RENUMBER = update(chunks).where(_row.id == Param("id")).values(last_number=Param("last_number"))
_REMOVE = delete(chunks).where(OneOf(_row.id, "ids"))
_REMOVE_OLD = delete(chunks).where(_of_stream, _row.last_number <= Param("number"))


class ChunkWriter:
    """For one transaction, in which the new rows of all streams are sent together."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._unsent: list[dict[str, object]] = []

    def append(self, output: LockedOutput, source: int, values: Sequence[bytes]) -> None:
        stream, state, job = output.stream, output.state, output.job
        state.open_sources.setdefault(source, stream.last_number + 1)
        origin = {"job_id": job.id, "run_id": output.run_id, "run_part": job.owner_part}
        start = size = 0
        for end, value in enumerate(values, 1):
            size += len(value)
            if size >= ROW_BYTES or end == len(values):
                data = b"[%b]" % b",".join(values[start:end])
                stream.last_number += end - start
                state.chunks, state.size = state.chunks + end - start, state.size + size
                self._add(stream, value_count=end - start, source=source, data=data, **origin)
                start, size = end, 0

    def discard_sources(self, wanted: Iterable[tuple[LockedOutput, Collection[int]]]) -> None:
        """Those of them that are open. Jobs that share a stream share one notice."""
        by_stream: dict[int, dict[int, LockedOutput]] = defaultdict(dict)
        for output, sources in wanted:
            still_open = output.state.open_sources.keys() & sources
            by_stream[output.stream.id] |= dict.fromkeys(still_open, output)
        for by_source in filter(None, by_stream.values()):
            self._discard_sources(by_source)

    def discard(
        self, stream: OutputRow, is_dropped: Callable[[ChunkRow], bool], after: int = 0
    ) -> list[ChunkRow]:
        """Return the dropped rows. Others among them get new numbers, to be read again."""
        self.flush()
        if not (dropped := [*filter(is_dropped, self._rows_after(stream, after))]):
            return []
        before = dropped[0].last_number
        holds = self._tx.scalar(_LAST_VALUE_BEFORE, output_id=stream.id, before=before) or 0
        rows = self._rows_after(stream, holds)
        # With any earlier notice to discard, since the new one reaches at least as far back.
        gone = [it.id for it in rows if is_dropped(it) or not it.value_count]
        self._tx.execute_many(_REMOVE, ({"ids": it} for it in in_pages(gone)))
        stream.last_number += 1
        self._add(stream, job_id=0, value_count=0, discard_after=holds)
        self._move_to_the_end(stream, [it for it in rows if it.value_count and not is_dropped(it)])
        return dropped

    def forget_old(self, stream: OutputRow) -> None:
        """For a job that restarts, and so may never end."""
        if (number := stream.last_number - MOST_CHUNKS) > 0:
            self._tx.send(_REMOVE_OLD, output_id=stream.id, number=number)

    def flush(self) -> None:
        self._tx.execute_many(_ADD, self._unsent)
        self._tx.wakes_readers |= bool(self._unsent)
        self._unsent = []

    def _discard_sources(self, by_source: dict[int, LockedOutput]) -> None:
        first = min(it.state.open_sources.pop(source) for source, it in by_source.items())
        stream = next(iter(by_source.values())).stream
        for row in self.discard(stream, lambda it: it.source in by_source, first - 1):
            state = by_source[row.source or 0].state
            state.chunks -= row.value_count
            state.size -= (row.size or 0) - row.value_count - 1  # without its brackets and commas

    def _add(self, stream: OutputRow, **values: object) -> None:
        place = {"output_id": stream.id, "last_number": stream.last_number}
        self._unsent.append(dict.fromkeys(_COLUMNS) | place | values)

    def _rows_after(self, stream: OutputRow, number: int) -> list[ChunkRow]:
        return self._tx.structs(ChunkRow, _AFTER, output_id=stream.id, after=number)

    def _move_to_the_end(self, stream: OutputRow, rows: Sequence[ChunkRow]) -> None:
        moves = []
        for row in rows:
            stream.last_number += row.value_count
            moves.append({"id": row.id, "last_number": stream.last_number})
        for page in in_pages(moves):
            self._tx.engine.update_each(self._tx, _RENUMBER, page)
