"""The rows of schedules, and schedules as the owners of jobs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Raw, Struct
from msgspec.structs import replace
from sqlalchemy import select, update

from queuety.model import stored_json
from queuety.model.errors import MissingKey, UnreadableRow
from queuety.model.jobs import old_workers
from queuety.model.jobs.encrypted_options import Recode, recode_options
from queuety.model.jobs.state_machine import Change, StoredJob
from queuety.model.jobs.states import LIVE, State
from queuety.model.schedules.schedule import Schedule, ScheduleState, schedule_id
from queuety.model.stored_json import decode, decode_or, encode_over, text_field
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks
from queuety.store.sql.expressions import Blob, OneOf, Param, now
from queuety.store.sql.tables import job_state, jobs, schedules

# Both ids, since after a TRUNCATE an id that a schedule remembers may belong to another job.
_JobsAndOwners = set[tuple[int, int]]

_wanted = OneOf(schedules.c.id, "ids")

_ALL = select(schedules.c.id, schedules.c.definition, schedules.c.state)
_DUE = _ALL.where(schedules.c.wake_at <= now).order_by(schedules.c.wake_at)
_LOCK = _ALL.where(_wanted).order_by(schedules.c.id).with_for_update()
# Its rows are ours already, but a plain read in a caller's transaction could see the past.
_SCHEDULE_STATES = (
    select(schedules.c.id, schedules.c.state).where(_wanted).with_for_update(skip_locked=True)
)
_STATES = select(jobs.c.id, job_state, jobs.c.owner_id).where(OneOf(jobs.c.id, "ids"))
_SAVE = (
    update(schedules)
    .where(schedules.c.id == Param("id"))
    .values(wake_at=Param("wake_at"), state=Blob("state"))
)
_REDEFINE = _SAVE.values(definition=Blob("definition"))


class ScheduleRow(Struct):
    id: int
    schedule: Schedule
    state: ScheduleState
    stored: tuple[bytes | None, bytes | None] = (None, None)  # the two as they were read


class UnreadableSchedule(NamedTuple):
    id: int
    name: str  # or its id, if not even the name can be read
    problem: str
    state: ScheduleState | None  # unless that is what cannot be read
    stored_state: bytes | None
    lacks_a_key: bool


def read_all(tx: Transaction) -> list[ScheduleRow]:
    """It leaves out any that cannot be read."""
    return sorted(_rows(tx, tx.rows(_ALL)), key=lambda row: row.schedule.name)


def unreadable(tx: Transaction) -> list[UnreadableSchedule]:
    found = (_row(tx, *row) for row in tx.rows(_ALL) if row[1] is not None or row[2] is not None)
    return [it for it in found if isinstance(it, UnreadableSchedule)]


def due(tx: Transaction) -> list[ScheduleRow]:
    return _rows(tx, tx.rows(_DUE))


def wait_for(tx: Transaction, ids: Collection[int]) -> dict[int, ScheduleRow]:
    """Only Queuety's own short transactions lock these, and none that holds a job waits here."""
    return {row.id: row for row in _rows(tx, tx.rows(_LOCK, ids=sorted(ids)))} if ids else {}


def save(tx: Transaction, *rows: ScheduleRow, redefine: bool = False) -> None:
    each = [_state_columns(row) for row in rows]
    if redefine:
        each = [
            it | {"definition": _definition(tx, row)} for it, row in zip(each, rows, strict=True)
        ]
    tx.engine.update_each(tx, _REDEFINE if redefine else _SAVE, each)


def live_jobs(tx: Transaction, rows: Collection[ScheduleRow]) -> dict[int, dict[int, State]]:
    """For each schedule, the states of its live jobs by their ids, oldest first."""
    owners = _owners_of_jobs({row.id: row.state for row in rows})
    found = tx.rows(_STATES, ids=_job_ids(owners)) if owners else []
    live: dict[int, dict[int, State]] = {row.id: {} for row in rows}
    for job_id, state, owner_id in sorted(found):
        if (job_id, owner_id) in owners and State(state) in LIVE:
            live[owner_id][job_id] = State(state)
    return live


def is_stuck(live: Mapping[int, State]) -> bool:
    """Whether its buffered job waits for one that was deleted or ended with SQL."""
    return next(iter(live.values()), None) is State.WAITING


def lock_buffered_jobs(tx: Transaction, rows: Iterable[ScheduleRow]) -> list[StoredJob]:
    behind = {(job_id, row.id) for row in rows for job_id in row.state.jobs[1:]}
    return [job for job in _lock_jobs(tx, behind) if job.state is State.WAITING]


def release_first(tx: Transaction, lines: Mapping[int, ScheduleState]) -> list[Change]:
    """The changes for those of these schedules' buffered jobs that are now first in line."""
    first: dict[int | None, StoredJob] = {}
    for job in sorted(_lock_jobs(tx, _owners_of_jobs(lines)), key=lambda job: job.id):
        if job.state in LIVE:
            first.setdefault(job.owner_id, job)
    return [Change(job, State.SCHEDULED) for job in first.values() if job.state is State.WAITING]


def lock(tx: Transaction, ids: Collection[int]) -> set[int]:
    busy = locks.busy_rows(tx, schedules, ids)
    owners = _owners_of_jobs(_with_buffered_jobs(tx, set(ids) - busy))
    busy_jobs = locks.busy_ids(tx, _job_ids(owners))
    return busy | {row_id for job_id, row_id in owners if job_id in busy_jobs}


def on_job_changes(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    ids = {it.job.owner_id or 0 for it in changes if it.state not in LIVE}
    return release_first(tx, _with_buffered_jobs(tx, ids))


def obstacle_to_reviving(tx: Transaction, job: StoredJob) -> str | None:
    """There is none: whoever retries an old run wants it whatever else is running."""


def _state_columns(row: ScheduleRow) -> dict[str, object]:
    wake_at = None if row.state.is_paused else row.state.next_tick
    return {"id": row.id, "wake_at": wake_at, "state": encode_over(row.state, row.stored[1])}


def recoded(schedule: Schedule, recode: Recode) -> Schedule:
    job = replace(schedule.job, options=recode_options(schedule.job.options, recode))
    return replace(schedule, job=job, payload=Raw(recode(bytes(schedule.payload))))


def definition_of(schedule: Schedule, stored: bytes | None) -> bytes:
    job = old_workers.as_stored(schedule.job, bytes(schedule.payload))  # which may dispatch it too
    return encode_over(replace(schedule, job=job), stored)


def _definition(tx: Transaction, row: ScheduleRow) -> bytes:
    return definition_of(recoded(row.schedule, tx.keyring.encrypt), row.stored[0])


def _owners_of_jobs(lines: Mapping[int, ScheduleState]) -> _JobsAndOwners:
    return {(job_id, row_id) for row_id, line in lines.items() for job_id in line.jobs}


def _job_ids(owners: _JobsAndOwners) -> list[int]:
    return sorted({job_id for job_id, _ in owners})


def _lock_jobs(tx: Transaction, owners: _JobsAndOwners) -> list[StoredJob]:
    return [it for it in locks.lock_jobs(tx, _job_ids(owners)) if (it.id, it.owner_id) in owners]


def _with_buffered_jobs(tx: Transaction, ids: Collection[int]) -> dict[int, ScheduleState]:
    """Of those that have a job buffered, or had."""
    rows = tx.rows(_SCHEDULE_STATES, ids=list(ids)) if ids else []
    states = {row_id: decode_or(it, ScheduleState, ScheduleState()) for row_id, it in rows}
    return {row_id: it for row_id, it in states.items() if len(it.jobs) > 1}


def _rows(
    tx: Transaction, found: Iterable[tuple[int, bytes | None, bytes | None]]
) -> list[ScheduleRow]:
    """Without any that cannot be read, or that this transaction is only now adding."""
    return [it for row in found if isinstance(it := _row(tx, *row), ScheduleRow)]


def _row(
    tx: Transaction, row_id: int, definition: bytes | None, stored_state: bytes | None
) -> ScheduleRow | UnreadableSchedule:
    state = None
    try:
        state = decode(stored_state, ScheduleState, "its state")
        schedule = decode(definition, Schedule, "its definition")
        if schedule_id(schedule.name) != row_id:
            raise stored_json.unreadable("its definition", "it has the name of another schedule")
        schedule = recoded(schedule, tx.keyring.decrypt)
    except UnreadableRow as error:
        name = text_field(definition, "name") or ""
        name = name if schedule_id(name) == row_id else str(row_id)
        if lacks_a_key := isinstance(error, MissingKey):
            state = None  # so that it is not replaced by a plain one
        return UnreadableSchedule(row_id, name, str(error), state, stored_state, lacks_a_key)
    job = replace(schedule.job, handler=old_workers.without_suffix(schedule.job.handler))
    return ScheduleRow(row_id, replace(schedule, job=job), state, (definition, stored_state))
