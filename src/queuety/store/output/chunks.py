"""Adding to a stream, and discarding from it. One row has the values that came together."""

from collections.abc import Collection, Sequence

from msgspec import Struct
from sqlalchemy import delete, func, insert, select, update

from queuety.model.output.writes import MOST_CHUNKS
from queuety.store.db.transaction import Transaction
from queuety.store.output.output_rows import JobOutput
from queuety.store.sql.expressions import Blob, OneOf, Param, hot
from queuety.store.sql.tables import chunks, force_index
from queuety.store.steps.step_rows import in_pages

ROW_BYTES = 16 << 10  # after which the next value begins a new row

_row = chunks.c
_NUMBERS = (
    "output_id",
    "last_number",
    "value_count",
    "job_id",
    "run_id",
    "source",
    "discard_after",
)
_of_stream = _row.output_id == Param("output_id")

_ADD = hot(insert(chunks).values({it: Param(it) for it in _NUMBERS} | {"data": Blob("data")}))
_AFTER = force_index(
    "output",
    select(_row.id, _row.last_number, _row.value_count, _row.source, func.length(_row.data))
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


class _Row(Struct, array_like=True, gc=False):
    id: int
    last_number: int
    value_count: int
    source: int | None
    size: int | None


class ChunkWriter:
    """For one transaction, in which the new rows of all streams are sent together."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._unsent: list[dict[str, object]] = []

    def append(self, output: JobOutput, source: int, values: Sequence[bytes]) -> None:
        stream, state = output.stream, output.state
        state.open_sources.setdefault(source, stream.last_number + 1)
        start = size = 0
        for end, value in enumerate(values, 1):
            size += len(value)
            if size >= ROW_BYTES or end == len(values):
                data = b"[%b]" % b",".join(values[start:end])
                stream.last_number += end - start
                stream.largest_row = max(stream.largest_row, len(data))
                state.chunks, state.size = state.chunks + end - start, state.size + size
                self._add(output, value_count=end - start, source=source, data=data)
                start, size = end, 0

    def discard(self, output: JobOutput, sources: Collection[int]) -> None:
        """Other sources' chunks that came among these are given new numbers, and so read again."""
        stream, state = output.stream, output.state
        firsts = {it: state.open_sources.pop(it) for it in sources if it in state.open_sources}
        self.flush()
        rows = self._rows_after(output, min(firsts.values()) - 1) if firsts else []
        if not (dropped := [it for it in rows if it.source in firsts]):
            return
        before = dropped[0].last_number
        holds = self._tx.scalar(_LAST_VALUE_BEFORE, output_id=stream.id, before=before) or 0
        rows = self._rows_after(output, holds)
        # With any earlier notice to discard, since the new one reaches at least as far back.
        gone = [it.id for it in rows if it.source in firsts or not it.value_count]
        self._tx.execute_many(_REMOVE, ({"ids": it} for it in in_pages(gone)))
        for it in dropped:
            state.chunks -= it.value_count
            state.size -= (it.size or 0) - it.value_count - 1  # without its brackets and commas
        stream.last_number += 1
        self._add(output, value_count=0, discard_after=holds)
        self._move_to_the_end(output, [it for it in rows if it.source not in firsts])

    def forget_old(self, output: JobOutput) -> None:
        """For a job that restarts, and so may never end."""
        if (number := output.stream.last_number - MOST_CHUNKS) > 0:
            self._tx.send(_REMOVE_OLD, output_id=output.stream.id, number=number)

    def flush(self) -> None:
        self._tx.execute_many(_ADD, self._unsent)
        self._tx.wakes_readers |= bool(self._unsent)
        self._unsent = []

    def _add(self, output: JobOutput, **values: object) -> None:
        place = {"output_id": output.stream.id, "last_number": output.stream.last_number}
        origin = {"job_id": output.job.id, "run_id": output.run_id}
        self._unsent.append(dict.fromkeys((*_NUMBERS, "data")) | place | origin | values)

    def _rows_after(self, output: JobOutput, number: int) -> list[_Row]:
        return self._tx.structs(_Row, _AFTER, output_id=output.stream.id, after=number)

    def _move_to_the_end(self, output: JobOutput, rows: Sequence[_Row]) -> None:
        moves = []
        for row in (it for it in rows if it.value_count):
            output.stream.last_number += row.value_count
            moves.append({"id": row.id, "last_number": output.stream.last_number})
        for page in in_pages(moves):
            self._tx.engine.update_each(self._tx, _RENUMBER, page)
