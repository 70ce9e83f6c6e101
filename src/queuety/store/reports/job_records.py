"""Reading jobs for people: their records, and what each is waiting for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, cast

import msgspec
from sqlalchemy import Select, case, func, null, select

from queuety.model.encryption import Keyring, is_encrypted
from queuety.model.errors import (
    DatabaseError,
    JobNotFound,
    MissingKey,
    ResultError,
    UnknownField,
    UnreadableRow,
)
from queuety.model.jobs.owners import OF_A_BATCH, OF_A_RUN, Owner
from queuety.model.jobs.payload_notes import BYTES_NEEDED, payload_start, without_notes
from queuety.model.jobs.records import Failure, JobRecord
from queuety.model.jobs.shown_values import shown_json, shown_value
from queuety.model.jobs.state_machine import why_unstartable
from queuety.model.jobs.states import JobStatus, Priority, State
from queuety.model.limits.usage import LimitedJob
from queuety.model.options import dispatched_options
from queuety.model.output.spending import as_number, stored_spending
from queuety.model.steps.flags import HAS_SAVED
from queuety.model.steps.waits import stored_wait
from queuety.model.text import plural
from queuety.model.times import SECOND, from_stored, if_stored, shown
from queuety.store.db.transaction import Transaction
from queuety.store.jobs.failure_history import failures_of
from queuety.store.limits import usage
from queuety.store.reports import flow_reports, worker_records
from queuety.store.sql.expressions import OneOf, Param
from queuety.store.sql.tables import (
    dependencies,
    has_flag,
    has_known_state,
    is_due,
    job_columns,
    job_state,
    job_stop_as,
    jobs,
    paused_queues,
)


class _Row(msgspec.Struct, array_like=True):
    is_due: bool
    is_paused: bool
    id: int
    state: State
    handler: str
    queue: str
    priority: int
    attempts: int
    max_attempts: int
    created_at: int
    available_at: int
    started_at: int | None
    finished_at: int | None
    unknown_since: int | None
    owner_kind: Owner | None
    owner_id: int | None
    wait_list: str | None
    error: str | None
    has_known_state: bool
    options: bytes | None
    limits: bytes | None
    current_wait: bytes | None
    spending: bytes | None
    progress: bytes | None
    result: bytes | None
    payload: bytes


_columns = partial(
    job_columns,
    _Row.__struct_fields__,
    is_due=is_due,
    has_known_state=has_known_state,
    is_paused=jobs.c.queue.in_(select(paused_queues.c.queue)),
)
_ALL = select(*_columns())
_BY_ID = _ALL.where(jobs.c.id == Param("id"))
_WHOLE = _ALL.where(OneOf(jobs.c.id, "ids"))
_SUMMARIES = _WHOLE.with_only_columns(
    *_columns(
        progress=null().label("progress"),
        result=null().label("result"),
        payload=func.substr(jobs.c.payload, 1, BYTES_NEEDED),
    )
)
_SMALL_PAYLOADS = select(jobs.c.id, jobs.c.payload).where(
    OneOf(jobs.c.id, "ids"), func.length(jobs.c.payload) <= 100_000
)
_STATUS_AND_QUEUE = select(job_state, jobs.c.queue).where(jobs.c.id == Param("id"))
_PARENTS = (
    select(
        dependencies.c.job_id, dependencies.c.parent_id, case((jobs.c.id.is_not(None), job_state))
    )
    .join_from(dependencies, jobs, jobs.c.id == dependencies.c.parent_id, isouter=True)
    .where(OneOf(dependencies.c.job_id, "ids"))
    .order_by(dependencies.c.job_id, dependencies.c.parent_id)
)
_DEPENDENTS = (
    select(dependencies.c.job_id)
    .where(dependencies.c.parent_id == Param("id"))
    .order_by(dependencies.c.job_id)
    .limit(Param("limit"))
)

_Parents = dict[int, State | None]  # None for one that has been purged or deleted


def get_job(tx: Transaction, job_id: int) -> JobRecord:
    for record in _records(tx, tx.structs(_Row, _BY_ID, id=job_id)):
        return record
    raise JobNotFound(job_id)


def for_hooks(tx: Transaction, ids: Sequence[int]) -> dict[int, JobRecord]:
    """With each payload as it is stored, to rebuild the job from. That takes no key."""

    def copy_of(stored: bytes | None) -> Any:
        if stored is not None and is_encrypted(encrypted := tx.keyring.encrypt(stored)):
            return msgspec.Raw(encrypted)
        return shown_value(stored, tx.keyring)

    rows = _rows(tx, _WHOLE, ids)
    return {
        row.id: replace(
            it, payload=copy_of(row.payload), progress=copy_of(row.progress), result=None
        )
        for row, it in zip(rows, _records(tx, rows), strict=True)
    }


def with_result(tx: Transaction, job_id: int) -> JobRecord:
    """For whoever waits for it, so with its secrets. Raises if that cannot be decrypted."""
    for row in tx.structs(_Row, _BY_ID, id=job_id):
        (record,) = _records(tx, [row])
        if row.result is None or not is_encrypted(row.result):
            return record
        try:
            return replace(record, result=msgspec.json.decode(tx.keyring.decrypt(row.result)))
        except UnreadableRow as error:
            raise ResultError(f"the result of job {job_id}: {error}", job_id=job_id) from None
    raise JobNotFound(job_id)


def whole(tx: Transaction, ids: Sequence[int]) -> list[JobRecord]:
    """Newest first."""
    return _records(tx, _rows(tx, _WHOLE, ids))


def summaries(tx: Transaction, ids: Sequence[int]) -> list[JobRecord]:
    """Newest first. Each has only its payload's start, as text, and nothing else that is large."""
    return _records(tx, _rows(tx, _SUMMARIES, ids), is_summary=True)


def dependents(tx: Transaction, job_id: int, limit: int) -> list[int]:
    return tx.column(_DEPENDENTS, id=job_id, limit=limit)


def status_and_queue(tx: Transaction, job_id: int) -> tuple[JobStatus, str]:
    """A job's status and queue, cheap enough to poll."""
    for state, queue in tx.rows(_STATUS_AND_QUEUE, id=job_id):
        return State(state).status, queue
    raise JobNotFound(job_id)


def _rows(tx: Transaction, statement: Select[Any], ids: Sequence[int]) -> list[_Row]:
    rows = tx.structs(_Row, statement, ids=list(ids)) if ids else []
    return sorted(rows, key=lambda row: -row.id)


def _records(tx: Transaction, rows: list[_Row], is_summary: bool = False) -> list[JobRecord]:
    ids = [row.id for row in rows]
    if not ids:
        return []
    parents: dict[int, _Parents] = defaultdict(dict)
    for job_id, parent_id, state in tx.rows(_PARENTS, ids=ids):
        parents[job_id][parent_id] = None if state is None else State(state)
    failures = {} if is_summary else failures_of(tx, ids)
    in_the_way = _in_the_way(tx, rows)
    starts = _payload_starts(tx, rows) if is_summary else {}
    return [
        _record(
            row,
            tx.keyring,
            starts[row.id] if is_summary else without_notes(shown_value(row.payload, tx.keyring)),
            parents[row.id],
            failures.get(row.id, []),
            _waiting_for(row, parents[row.id], in_the_way.get(row.id)),
        )
        for row in rows
    ]


def _payload_starts(tx: Transaction, rows: list[_Row]) -> dict[int, str]:
    """An encrypted one must be read whole, which is not done for a large one."""
    starts = {it.id: payload_start(it.payload) for it in rows if not is_encrypted(it.payload)}
    ids = [row.id for row in rows if is_encrypted(row.payload)]
    starts |= dict.fromkeys(ids, "(encrypted)")
    for job_id, stored in tx.rows(_SMALL_PAYLOADS, ids=ids) if ids and tx.keyring else ():
        starts[job_id] = payload_start(shown_json(stored, tx.keyring)[:BYTES_NEEDED])
    return starts


def _in_the_way(tx: Transaction, rows: list[_Row]) -> dict[int, str | None]:
    """Of the jobs that are due, or that have raised `Throttled`."""
    due = [row for row in rows if row.is_due]
    limited = [LimitedJob(-row.priority, row.id, row.queue, row.limits) for row in due]
    in_use = usage.read(tx, limited)
    ahead = flow_reports.ahead_in_sequence(tx, {row.id: row.options for row in due})
    pending = [row for row in rows if row.is_due or row.state is State.SCHEDULED]
    throttles = flow_reports.throttled(tx, {row.handler for row in pending})
    found = {job.id: ahead.get(job.id) or in_use.waiting_for(job) for job in limited}
    for row in pending:
        if (until := throttles.get(row.handler)) and row.available_at <= until + SECOND:
            throttle = f"the throttle on the handler {row.handler}, until {shown(until)}"
            found[row.id] = found.get(row.id) or throttle
    return found


def _record(
    row: _Row,
    keyring: Keyring,
    payload: Any,
    parents: _Parents,
    failures: list[Failure],
    waiting_for: str | None,
) -> JobRecord:
    metadata = (options := dispatched_options(row.options)).metadata
    shown_metadata = shown_value(metadata.encode(), keyring) if metadata else {}
    return JobRecord(
        id=row.id,
        handler=row.handler,
        payload=payload,
        queue=row.queue,
        priority=Priority(min(max(row.priority, Priority.LOW), Priority.URGENT)),
        status=row.state.status,
        attempts=row.attempts,
        max_attempts=row.max_attempts,
        created_at=from_stored(row.created_at),
        available_at=from_stored(row.available_at),
        started_at=if_stored(row.started_at),
        finished_at=if_stored(row.finished_at),
        depends_on=list(parents),
        result=shown_value(row.result, keyring),
        error=row.error,
        progress=cast(Any, shown_value(row.progress, keyring)),
        waiting_for=waiting_for,
        failures=failures,
        batch_id=row.owner_id if row.owner_kind in OF_A_BATCH else None,
        workflow_id=row.owner_id if row.owner_kind in OF_A_RUN else None,
        metadata=shown_metadata if isinstance(shown_metadata, dict) else {},
        spent=as_number(stored_spending(row.spending).total) if row.spending else 0,
        max_spend=options.max_spend,
    )


def _waiting_for(row: _Row, parents: _Parents, in_the_way: str | None) -> str | None:
    if row.state.status is JobStatus.PENDING and (problem := _why_unreadable(row)):
        return f"a worker that can read it: {problem}"
    if row.state is State.WAITING:
        return _unfinished(parents) or _other_reason_to_wait(row)
    if row.state.status is not JobStatus.PENDING:
        return None
    if row.unknown_since is not None:
        return _which_worker(row)
    options = dispatched_options(row.options)
    if row.state is State.SCHEDULED and not row.is_due:
        if row.current_wait:
            return str(stored_wait(row.current_wait))
        delay = "debounce" if options.debounce_id and not row.attempts else "delay"
        reason = "its next attempt" if row.error else f"its {delay} to end"
        return in_the_way or f"{reason}, at {shown(row.available_at)}"
    if row.is_paused:
        return f"the paused queue {row.queue} to be resumed"
    is_in_a_line = row.state is State.BLOCKED and options.fair_key
    return in_the_way or (
        f"its turn, with the fair key {options.fair_key}" if is_in_a_line else None
    )


def _why_unreadable(row: _Row) -> str | None:
    if not row.has_known_state:
        return "it is in a state that this version does not know"
    return why_unstartable(row.owner_kind, row.options, row.limits)


def _which_worker(row: _Row) -> str:
    kind, _, reason = (row.error or "").partition(": ")
    if kind in (UnreadableRow.__name__, MissingKey.__name__):
        return f"a worker that can read it: {reason}"
    if kind == DatabaseError.__name__:
        return f"another try: {reason}"
    version = "this version of " if kind == UnknownField.__name__ else ""
    return f"a worker that knows {version}{row.handler}"


def _unfinished(parents: _Parents) -> str:
    names = [
        f"job {parent} (buried)" if state is State.BURIED else f"job {parent}"
        for parent, state in parents.items()
        if state not in (None, State.COMPLETED)
    ]
    more = f" and {plural(len(names) - 5, 'other')}" if len(names) > 5 else ""
    return ", ".join(names[:5]) + more


def _other_reason_to_wait(row: _Row) -> str:
    if row.wait_list:
        return "the transaction that dispatched it to commit"
    if row.owner_kind is Owner.SCHEDULE:
        return "its schedule's job before it to end"
    return f"the paused run {row.owner_id} to be resumed"


_JOB = select(jobs.c.worker_id, job_stop_as, is_due, jobs.c.options, has_flag(HAS_SAVED)).where(
    jobs.c.id == Param("id")
)


class JobDetails(NamedTuple):
    job: JobRecord
    worker: worker_records.WorkerRecord | None  # the one that is running it
    will_be: str | None  # "cancelled", "buried" or "deleted", once it has stopped
    needs_worker: bool  # it is due, and no live worker serves its queue
    fair_key: str | None
    sequence: str | None
    expires_at: datetime | None  # once that is known, and until it has ended


def get_details(tx: Transaction, job_id: int) -> JobDetails:
    job = get_job(tx, job_id)
    ((worker_id, stop_as, due, stored, has_started),) = tx.rows(_JOB, id=job_id)
    options = dispatched_options(stored)
    return JobDetails(
        job,
        worker=None if worker_id is None else worker_records.by_id(tx).get(worker_id),
        will_be=None if stop_as is None else State(stop_as).name.lower(),
        needs_worker=bool(due and worker_records.unserved(tx, [job.queue])),
        fair_key=options.fair_key,
        sequence=options.sequence,
        expires_at=if_stored(flow_reports.deadline_of(tx, job_id))
        if options.expires and not has_started
        else None,
    )
