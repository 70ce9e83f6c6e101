"""Discarding the chunks of work that a retried run gives to new jobs."""

from collections.abc import Callable, Collection

from sqlalchemy import select

from queuety.store.db.transaction import Transaction
from queuety.store.output import output_rows
from queuety.store.output.chunks import ChunkRow, ChunkWriter
from queuety.store.sql.expressions import Param
from queuety.store.sql.tables import runs

_LATER_IN_FAMILY = (
    select(runs.c.id, runs.c.parent_id)
    .where(runs.c.root_id == Param("root_id"), runs.c.id > Param("id"))
    .order_by(runs.c.id)
)


def discard_of_jobs(tx: Transaction, root_id: int, run_id: int, numbers: Collection[int]) -> None:
    if numbers:
        _discard(tx, root_id, lambda it: it.run_id == run_id and it.run_part in numbers)


def discard_of_run(tx: Transaction, root_id: int, run_id: int) -> None:
    ids = with_descendants(tx, run_id, root_id)
    _discard(tx, root_id, lambda it: it.run_id in ids)


def with_descendants(tx: Transaction, run_id: int, root_id: int) -> set[int]:
    found = {run_id}
    for later, parent_id in tx.rows(_LATER_IN_FAMILY, root_id=root_id, id=run_id):
        if parent_id in found:
            found.add(later)
    return found


def _discard(tx: Transaction, root_id: int, is_dropped: Callable[[ChunkRow], bool]) -> None:
    if stream := output_rows.lock_of_run(tx, root_id):
        (writer := ChunkWriter(tx)).discard(stream, is_dropped)
        writer.flush()
        output_rows.save_rows(tx, [stream])
