"""Reading runs for people."""

from dataclasses import replace
from functools import cache
from typing import Any

from msgspec import json
from sqlalchemy import Select, select

from queuety.model.errors import NotFound
from queuety.model.owners import OF_A_RUN
from queuety.model.records import JobRecord
from queuety.model.statuses import JobStatus, State
from queuety.model.workflows.ending import has_half_done_step
from queuety.model.workflows.plans import stored_plan
from queuety.model.workflows.runs import Event, Run, Shelf, WorkflowStatus
from queuety.model.workflows.views import RunRecord, WorkflowEvent, event_record, run_record
from queuety.store import fleet, owned, records
from queuety.store.sql import Param
from queuety.store.tables import LAST_ID, in_state, jobs, runs, through
from queuety.store.transaction import Transaction
from queuety.store.workflows.reader import RunReader
from queuety.store.workflows.rows import STATUS_NUMBERS, progress_of
from queuety.store.workflows.shelves import Shelves

_all = select(*(runs.c[name] for name in ("id", "parent_id", "plan", "progress", "created_at")))
_is_it = runs.c.id == Param("id")

_WITHOUT_STATE = _all.where(_is_it)
_BY_ID = _WITHOUT_STATE.add_columns(runs.c.state)
_STANDING = select(runs.c.status, runs.c.finished_at).where(_is_it)
_RUNNING_STEP = through(
    "open",
    select(jobs.c.id)
    .where(owned.is_open_job_of(OF_A_RUN, Param("id")), in_state(State.RUNNING))
    .where(jobs.c.owner_part >= Param("first"))
    .limit(1),
)


def get_run(tx: Transaction, run_id: int) -> RunRecord:
    return _record(tx, *_row(tx, _BY_ID, run_id))


def get_bare_run(tx: Transaction, run_id: int) -> Run:
    """Its plan, and how far it has come."""
    _, parent_id, plan, progress, _ = _row(tx, _WITHOUT_STATE, run_id)
    return Run(run_id, parent_id, stored_plan(plan), progress_of(progress))


def list_runs(
    tx: Transaction, status: WorkflowStatus | None, limit: int, before: int = LAST_ID
) -> list[RunRecord]:
    """Newest first, and with no state."""
    return [_record(tx, *row) for row in tx.rows(_newest(status), limit=limit, before=before)]


def get_if_over(tx: Transaction, run_id: int) -> RunRecord | None:
    """If it has completed, or has ended and wound down. Cheap enough to poll."""
    status, finished_at = _row(tx, _STANDING, run_id)
    is_over = finished_at is not None or status == STATUS_NUMBERS[WorkflowStatus.COMPLETED]
    return get_run(tx, run_id) if is_over else None


def timeline(tx: Transaction, run_id: int) -> list[WorkflowEvent]:
    progress = get_bare_run(tx, run_id).progress
    pages = sorted(Shelves(tx).all(run_id, Shelf.TIMELINE, progress.pages).items())
    earlier = [event for _, page in pages for event in json.decode(page, type=list[Event])]
    return [event_record(event) for event in earlier + progress.events]


def open_jobs(tx: Transaction, run_id: int, limit: int) -> list[JobRecord]:
    """Some of its live and buried jobs, in short."""
    return records.summaries(tx, owned.some_open_ids(tx, OF_A_RUN, run_id, limit))


def has_running_step(tx: Transaction, run: Run) -> bool:
    """Whether a worker has a job of its current step now."""
    visit = run.progress.visit
    return bool(visit and visit.open and tx.rows(_RUNNING_STEP, id=run.id, first=visit.first))


def compensations_if_cancelled(tx: Transaction, run_id: int) -> int:
    """How many would then run. A step that is running is expected to complete."""
    reader = RunReader(tx)
    if (run := reader.run(run_id)).status in (WorkflowStatus.COMPLETED, WorkflowStatus.CANCELLED):
        return 0
    count = 0
    for each in reader.with_children([run]):
        if each.status is not WorkflowStatus.COMPLETED:
            count += each.progress.undos
        if each.node.compensation:
            count += has_half_done_step(reader, each) or has_running_step(tx, each)
    return count


def unserved_queue(tx: Transaction, run_id: int) -> str | None:
    pending = {job.queue for job in open_jobs(tx, run_id, 10) if job.status is JobStatus.PENDING}
    return min(fleet.unserved(tx, pending), default=None)


def _row(tx: Transaction, statement: Select[Any], run_id: int) -> Any:
    for row in tx.rows(statement, id=run_id):
        return row
    raise NotFound(f"there is no workflow run {run_id}")


def _record(
    tx: Transaction,
    run_id: int,
    parent_id: int | None,
    plan: bytes,
    progress: bytes,
    created_at: int,
    state: bytes = b"{}",
) -> RunRecord:
    run = Run(run_id, parent_id, stored_plan(plan), progress_of(progress))
    child = _record(tx, *_row(tx, _WITHOUT_STATE, run.child_id)) if run.child_id else None
    record = run_record(run, created_at, state, child)
    if run.status is WorkflowStatus.RUNNING:
        reasons = (job.waiting_for for job in open_jobs(tx, run_id, 1))
        return replace(record, waiting_for=next(reasons, None))
    return record


@cache
def _newest(status: WorkflowStatus | None) -> Select[Any]:
    statement = _all.where(runs.c.id < Param("before"))
    statement = statement.order_by(runs.c.id.desc()).limit(Param("limit"))
    return statement.where(runs.c.status == STATUS_NUMBERS[status]) if status else statement
