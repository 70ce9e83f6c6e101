"""Tracked batches. Each row counts its jobs, in the transactions that end them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct, json
from msgspec.structs import asdict
from sqlalchemy import case, func, insert, select, update

from queuety.model.batches import (
    MOST_IDS_FOR_A_CALLBACK,
    BatchCounts,
    BatchPlan,
    BatchRecord,
    batch_record,
    stored_batch_plan,
)
from queuety.model.errors import NotFound, UnreadableRow
from queuety.model.jobs.encrypted_options import recode_templates
from queuety.model.jobs.owners import Owner
from queuety.model.jobs.state_machine import Change, StoredJob
from queuety.model.jobs.states import LIVE, State
from queuety.model.jobs.submission import JobSpec
from queuety.model.stored_json import text_field
from queuety.model.times import if_stored
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.jobs import locks
from queuety.store.jobs.insert_and_delete import insert_rows
from queuety.store.owners import owned_jobs
from queuety.store.sql.expressions import Blob, OneOf, Param, now
from queuety.store.sql.row_structs import as_structs
from queuety.store.sql.tables import LAST_ID, batches, force_index, in_state, jobs

_MEMBERS = frozenset({Owner.BATCH})

_counts = {name: Param(name) for name in BatchCounts.__struct_fields__}
_is_it = batches.c.id == Param("id")
_all = select(*(batches.c[it] for it in ("id", "plan", "created_at", "finished_at", *_counts)))

_ADD = insert(batches).values(_counts | {"plan": Blob("plan"), "created_at": now})
_BY_ID = _all.where(_is_it)
_UNFINISHED = _all.where(batches.c.finished_at.is_(None)).order_by(batches.c.id)
_NEWEST = (
    _all.where(batches.c.id < Param("before")).order_by(batches.c.id.desc()).limit(Param("limit"))
)
_LOCK = _all.where(OneOf(batches.c.id, "ids")).with_for_update(skip_locked=True)
_finished_at = case((Param("open") == 0, func.coalesce(batches.c.finished_at, now)))
_SAVE = update(batches).where(_is_it).values(_counts | {"finished_at": _finished_at})
_WAKE = update(batches).where(_is_it).values(wake_at=now + Param("wait"))
_FAILED = force_index(
    "open",
    select(jobs.c.id).where(
        owned_jobs.is_open_job_of(_MEMBERS, Param("id")), in_state(State.BURIED)
    ),
)
_SOME_FAILED = _FAILED.limit(Param("limit"))  # in no order, since sorting would read them all


class _Row(Struct):
    id: int
    plan: BatchPlan
    created_at: int
    finished_at: int | None
    count: BatchCounts
    problem: str | None = None  # why its plan cannot be read. Its jobs are counted all the same

    def record(self, failed_ids: Sequence[int] = ()) -> BatchRecord:
        times = (if_stored(self.created_at), if_stored(self.finished_at))
        return batch_record(self.id, self.plan, self.count, failed_ids, times)


def add(tx: Transaction, plan: BatchPlan, total: int) -> int:
    plan = recode_templates(plan, tx.keyring.encrypt) if tx.keyring else plan
    batch_id = tx.add(_ADD, plan=json.encode(plan), **asdict(BatchCounts(total, total)))
    if not total:
        _save(tx, _lock(tx, [batch_id]))
    return batch_id


def get_batch(tx: Transaction, batch_id: int, most_ids: int | None = None) -> BatchRecord:
    """With the ids of all its failed jobs, or of any `most_ids` of them."""
    for row in map(_row, tx.rows(_BY_ID, id=batch_id)):
        return row.record(_failed_ids(tx, row, most_ids))
    raise NotFound(f"there is no batch {batch_id}")


def list_batches(tx: Transaction, limit: int, before: int = LAST_ID) -> list[BatchRecord]:
    """Newest first, and without the ids of their failed jobs."""
    return [_row(row).record() for row in tx.rows(_NEWEST, limit=limit, before=before)]


def lock(tx: Transaction, ids: Collection[int]) -> set[int]:
    return locks.busy_rows(tx, batches, ids)


def on_job_changes(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    by_batch: dict[int, list[Change]] = defaultdict(list)
    for change in changes:
        by_batch[change.job.owner_id or 0].append(change)
    for row in (rows := _lock(tx, by_batch)):
        for change in by_batch[row.id]:
            row.count.move(change.job.state, change.state)
    _save(tx, rows)
    return ()


def obstacle_to_reviving(tx: Transaction, job: StoredJob) -> str | None:
    is_cancelled = any(row.count.is_cancelled for row in _lock(tx, [job.owner_id or 0]))
    return f"batch {job.owner_id} was cancelled" if is_cancelled else None


def mark_cancelled(tx: Transaction, batch_id: int) -> bool:
    """False if it has finished."""
    if not (rows := _lock(tx, [batch_id])):
        raise NotFound(f"there is no batch {batch_id}")
    if is_live := rows[0].count.pending > 0 or (
        rows[0].problem is not None and not rows[0].finished_at
    ):
        rows[0].count.is_cancelled = 1
        _save(tx, rows)
    return is_live


def cancel_jobs(tx: Transaction, batch_id: int) -> list[Change]:
    """For a cancelled batch that is locked."""
    changes, wait = owned_jobs.change_states(
        tx,
        _MEMBERS,
        batch_id,
        lambda state, _: State.CANCELLED if state in LIVE else None,
        f"batch {batch_id} was cancelled",
    )
    tx.send(_WAKE, id=batch_id, wait=wait)
    tx.wakes_workers |= wait is not None
    return changes


def wake(tx: Transaction, batch_id: int) -> list[Change]:
    """Go on with a cancellation, or dispatch the callbacks that another worker could not read."""
    rows = _lock(tx, [batch_id])
    if any(row.count.is_cancelled for row in rows):
        return cancel_jobs(tx, batch_id)
    tx.execute(_WAKE, id=batch_id, wait=None)
    _save(tx, rows)
    return []


def unreadable(tx: Transaction) -> list[tuple[int, str]]:
    """Those that have not finished, each with the reason."""
    return [(row.id, row.problem) for row in map(_row, tx.rows(_UNFINISHED)) if row.problem]


def recount(tx: Transaction, batch_id: int) -> None:
    """Count as cancelled its live and buried jobs that were deleted or ended with SQL."""
    for row in _lock(tx, [batch_id]):
        states = [job.state for job in owned_jobs.read(tx, _MEMBERS, batch_id)]
        count, failed = row.count, states.count(State.BURIED)
        count.cancelled += count.pending + count.failed - len(states)
        count.pending, count.failed = len(states) - failed, failed
        _save(tx, [row])


def _lock(tx: Transaction, ids: Collection[int]) -> list[_Row]:
    rows = [*map(_row, tx.rows(_LOCK, ids=list(ids)))]
    if locks.existing_rows(tx, batches, set(ids).difference(row.id for row in rows)):
        raise Busy
    return rows


def _save(tx: Transaction, rows: Sequence[_Row]) -> None:
    due = [(row, row.count.take_due_callbacks(row.plan)) for row in rows if not row.problem]
    # Such a batch stays unfinished, and is woken now and then, until a worker can read it.
    stuck = {it.id for it in rows if it.problem and not (it.count.pending or it.count.is_cancelled)}
    tx.execute_many(
        _SAVE,
        (
            {"id": it.id, "open": it.count.pending + (it.id in stuck), **asdict(it.count)}
            for it in rows
        ),
    )
    owned_jobs.wake_later(tx, batches, stuck)
    for row, callbacks in (each for each in due if each[1]):
        record = row.record(_failed_ids(tx, row)[:MOST_IDS_FOR_A_CALLBACK])
        payload = json.encode({"batch": record})
        insert_rows(tx, [JobSpec(job, payload, Owner.CALLBACK, row.id) for job in callbacks])


def _failed_ids(tx: Transaction, row: _Row, most: int | None = None) -> list[int]:
    if row.count.failed <= 0:
        return []
    if most is None:
        return sorted(tx.column(_FAILED, id=row.id))
    return sorted(tx.column(_SOME_FAILED, id=row.id, limit=min(most, row.count.failed)))


def _row(row: Any) -> _Row:
    batch_id, stored, created_at, finished_at, *counts = row
    rest = (created_at, finished_at, as_structs(BatchCounts, [counts])[0])
    try:
        return _Row(batch_id, stored_batch_plan(stored), *rest)
    except UnreadableRow as error:
        return _Row(batch_id, BatchPlan(text_field(stored, "name")), *rest, str(error))
