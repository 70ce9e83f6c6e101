"""Making a new job that goes on from one of another job's steps."""

from msgspec import json
from msgspec.structs import replace
from sqlalchemy import insert, select

from queuety.model import validators
from queuety.model.errors import JobNotFound, JobStateError, NotFound
from queuety.model.hashing import hex_digest
from queuety.model.jobs.owners import CALLED_BY_OWNER, INTERNAL
from queuety.model.jobs.state_machine import StoredJob
from queuety.model.jobs.states import State
from queuety.model.jobs.submission import JobSpec
from queuety.model.limits.limit import without_skipping
from queuety.model.options import JobTemplate
from queuety.model.steps.entries import Entry, Kind, Stage
from queuety.model.steps.flags import HAS_CHECKPOINTS, HAS_CHILDREN, HAS_SAVED
from queuety.model.stored_json import decode, raw_fields
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks, unique_keys
from queuety.store.jobs.insert_and_delete import insert_rows
from queuety.store.sql.expressions import Blob, OneOf, Param
from queuety.store.sql.tables import checkpoints, child_endings, job_columns, jobs
from queuety.store.steps import children, job_rows
from queuety.store.steps.step_rows import CHECKPOINTS, in_pages

# They belong to the one dispatch that made the original.
_NOT_COPIED = {
    "debounce",
    "debounce_max_wait",
    "debounce_id",
    "unique_for",
    "follows",
    "catch",
    "expires",
}
_row, _ending = checkpoints.c, child_endings.c

_JOB = select(*job_columns(["priority", "resolved", "payload"])).where(jobs.c.id == Param("id"))
_ENTRIES = select(_row.id, _row.entry).where(_row.job_id == Param("id")).order_by(_row.id)
_copied = ("started_at", "finished_at", "result")
_COPY = insert(checkpoints).from_select(
    ["job_id", "entry", *_copied],
    select(Param("job_id"), _row.entry, *(_row[it] for it in _copied))
    .where(OneOf(_row.id, "ids"))
    .order_by(_row.id),
)
_SET_ENTRY = checkpoints.update().where(_row.id == Param("id")).values(entry=Blob("entry"))
_ENDING_IDS = select(_ending.id).where(_ending.parent_id == Param("id")).order_by(_ending.id)
_of_endings = ("job_id", "state", "ended_at", "error", "result")
_COPY_ENDINGS = insert(child_endings).from_select(
    ["parent_id", *_of_endings],
    select(Param("job_id"), *(_ending[it] for it in _of_endings))
    .where(OneOf(_ending.id, "ids"))
    .order_by(_ending.id),
)


def fork(tx: Transaction, job_id: int, from_step: object, key: str | None = None) -> int:
    """Return the new job's id or, for a repeat of `key` within a day, that of the earlier fork."""
    unique_key = key and hex_digest(json.encode(["fork", job_id, from_step, key]), 16)
    if unique_key and (earlier := unique_keys.reserve(tx, [unique_key])):
        return earlier[unique_key]
    if not (found := locks.lock_jobs(tx, [job_id])):
        raise JobNotFound(job_id)
    job = found[0]
    if job.owner_kind in INTERNAL | CALLED_BY_OWNER:
        raise JobStateError(
            f"job {job_id} is a hook, a callback or part of a run, so it cannot be forked"
        )
    entries = _entries(tx, job_id) if job.has(HAS_CHECKPOINTS) else {}
    steps = {it.name: it for it in entries.values() if it.base}
    if not isinstance(from_step, str) or from_step not in steps:
        hint = validators.suggestion(from_step, [*steps][-20:]) if steps else "it has saved none"
        hint += ". A retry runs a step that was cut short" * (job.state is State.BURIED)
        raise NotFound(f"job {job_id} has no step {from_step!r:.80}; {hint}")
    kept = _saved_before(entries, from_step)
    (new_id,) = insert_rows(tx, [_copy_of(tx, job, has_steps=bool(kept))])
    if unique_key:
        unique_keys.assign(tx, {unique_key: new_id})
        unique_keys.keep(tx, {unique_key: 86400})
    if kept:
        CHECKPOINTS.remove_any(tx, [new_id])
        tx.execute_many(_COPY, ({"ids": it, "job_id": new_id} for it in in_pages(list(kept))))
        child_ids = {child for it in kept.values() for child in it.job_ids}
        flags = HAS_CHECKPOINTS | HAS_SAVED | (HAS_CHILDREN if child_ids else 0)
        job_rows.keep_from_old_workers(tx, locks.lock_jobs(tx, [new_id]), flags)
        if child_ids:
            _copy_children(tx, job_id, new_id, child_ids)
    return new_id


def _saved_before(entries: dict[int, Entry], name: str) -> dict[int, Entry]:
    """With those that the code has ahead of it, which a deploy may have added later."""
    own = {row_id: it for row_id, it in entries.items() if it.name == name}
    saved = (row_id for row_id, it in own.items() if it.stage is not Stage.FAILED)
    first = own[cut := next(saved, max(own))]

    def is_before(row_id: int, it: Entry) -> bool:
        is_ahead = (it.place, not it.is_inserted) < (first.place, not first.is_inserted)
        return row_id < cut or (bool(it.base) and is_ahead)

    # The fork has none of the original's output, so the code between its steps writes it again.
    others = (
        (row_id, it)
        for row_id, it in entries.items()
        if row_id not in own and it.kind != Kind.WRITES
    )
    return {
        row_id: it
        for row_id, it in others
        if it.stage is not Stage.FAILED and is_before(row_id, it)
    }


def _copy_of(tx: Transaction, job: StoredJob, has_steps: bool) -> JobSpec:
    ((priority, resolved, payload),) = tx.rows(_JOB, id=job.id)
    options = {name: it for name, it in raw_fields(job.options).items() if name not in _NOT_COPIED}
    stored = json.encode(options) if options else None
    limits = without_skipping(job.limits) if job.limits and has_steps else job.limits
    template = JobTemplate(
        job.handler, job.queue, priority, job.max_attempts, bool(resolved), stored, limits
    )
    return JobSpec(template, bytes(payload))


def _entries(tx: Transaction, job_id: int) -> dict[int, Entry]:
    rows = tx.rows(_ENTRIES, id=job_id)
    return {
        it: decode(tx.keyring.decrypt(bytes(entry)), Entry, "a saved step") for it, entry in rows
    }


def _copy_children(tx: Transaction, job_id: int, new_id: int, wanted: set[int]) -> None:
    """They are then the children of both."""
    children.forget_any(tx, new_id)
    children.share(tx, job_id, new_id, wanted)
    old_ids = tx.column(_ENDING_IDS, id=job_id)
    tx.execute_many(_COPY_ENDINGS, ({"ids": it, "job_id": new_id} for it in in_pages(old_ids)))
    new_ids = dict(zip(old_ids, tx.column(_ENDING_IDS, id=new_id), strict=False))
    renumbered = {
        row_id: replace(it, answers=[(at, new_ids.get(ending, 0)) for at, ending in it.answers])
        for row_id, it in _entries(tx, new_id).items()
        if it.answers and it.stage is Stage.DONE
    }
    rows = ({"id": it, "entry": tx.keyring.encrypt(json.encode(e))} for it, e in renumbered.items())
    tx.execute_many(_SET_ENTRY, rows)
