"""The rows of schedules, and schedules as the owners of jobs."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct, json
from sqlalchemy import select, update

from queuety.model.changes import Change, StoredJob
from queuety.model.schedules import Schedule, Standing
from queuety.model.statuses import LIVE, State
from queuety.store import locks
from queuety.store.sql import Blob, OneOf, Param
from queuety.store.tables import jobs, schedules
from queuety.store.transaction import Transaction

_wanted = OneOf(schedules.c.id, "ids")

_ALL = select(schedules.c.id, schedules.c.definition, schedules.c.standing)
_LOCK = _ALL.where(_wanted).order_by(schedules.c.id).with_for_update()
# Its rows are ours already, but a plain read in a caller's transaction could see the past.
_STANDINGS = (
    select(schedules.c.id, schedules.c.standing).where(_wanted).with_for_update(skip_locked=True)
)
_STATES = select(jobs.c.id, jobs.c.state, jobs.c.owner_id).where(OneOf(jobs.c.id, "ids"))
_SAVE = (
    update(schedules)
    .where(schedules.c.id == Param("id"))
    .values(wake_at=Param("wake_at"), standing=Blob("standing"))
)
_REDEFINE = _SAVE.values(definition=Blob("definition"))


class Row(Struct):
    id: int
    schedule: Schedule
    standing: Standing


def read_all(tx: Transaction) -> list[Row]:
    return sorted(_rows(tx.rows(_ALL)), key=lambda row: row.schedule.name)


def wait_for(tx: Transaction, ids: Collection[int]) -> dict[int, Row]:
    """Only Queuety's own short transactions lock these, and none that holds a job waits here."""
    return {row.id: row for row in _rows(tx.rows(_LOCK, ids=sorted(ids)))} if ids else {}


def save(tx: Transaction, row: Row, *, redefine: bool = False) -> None:
    wake_at = None if row.standing.is_paused else row.standing.next_tick
    values = {"id": row.id, "wake_at": wake_at, "standing": json.encode(row.standing)}
    if redefine:
        tx.execute(_REDEFINE, definition=json.encode(row.schedule), **values)
    else:
        tx.execute(_SAVE, **values)


def live_jobs(tx: Transaction, row: Row) -> dict[int, State]:
    """Oldest first. After a TRUNCATE, an id that it remembers may belong to another job."""
    found = tx.rows(_STATES, ids=list(row.standing.jobs)) if row.standing.jobs else []
    own = {job_id: State(state) for job_id, state, owner_id in found if owner_id == row.id}
    return {job_id: own[job_id] for job_id in sorted(own) if own[job_id] in LIVE}


def is_stuck(live: Mapping[int, State]) -> bool:
    """Whether its buffered job waits for one that was deleted or ended with SQL."""
    return next(iter(live.values()), None) is State.WAITING


def lock_line(tx: Transaction, row_id: int, ids: Collection[int]) -> list[StoredJob]:
    return [job for job in locks.lock_jobs(tx, ids) if job.owner_id == row_id]


def release_first(tx: Transaction, row_id: int, line: Standing) -> list[Change]:
    """The change for its buffered job, if that is now first in its line."""
    live = [job for job in lock_line(tx, row_id, line.jobs) if job.state in LIVE]
    first = sorted(live, key=lambda job: job.id)[:1]
    return [Change(job, State.SCHEDULED) for job in first if job.state is State.WAITING]


def lock(tx: Transaction, ids: Collection[int]) -> set[int]:
    busy = locks.busy_rows(tx, schedules, ids)
    lines = _lines(tx, set(ids) - busy)
    return busy | {it for it, line in lines.items() if locks.busy_ids(tx, line.jobs)}


def hear(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    lines = _lines(tx, {it.job.owner_id or 0 for it in changes if it.state not in LIVE})
    return [it for row_id, line in lines.items() for it in release_first(tx, row_id, line)]


def obstacle_to_reviving(tx: Transaction, job: StoredJob) -> str | None:
    """There is none: whoever retries an old run wants it whatever else is running."""


def _lines(tx: Transaction, ids: Collection[int]) -> dict[int, Standing]:
    """Of those that have a job buffered, or had."""
    rows = tx.rows(_STANDINGS, ids=list(ids)) if ids else []
    standings = {row_id: json.decode(stored, type=Standing) for row_id, stored in rows}
    return {row_id: it for row_id, it in standings.items() if len(it.jobs) > 1}


def _rows(found: Iterable[tuple[int, bytes | None, bytes]]) -> list[Row]:
    return [
        Row(row_id, json.decode(definition, type=Schedule), json.decode(standing, type=Standing))
        for row_id, definition, standing in found
        if definition  # or this transaction is adding it
    ]
