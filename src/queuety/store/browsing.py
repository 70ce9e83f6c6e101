"""Finding the newest jobs that match. No index has their handlers, so a search can be bounded."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Select, func, select

from queuety.model import values
from queuety.model.records import JobRecord
from queuety.model.statuses import JobStatus, State, states_of
from queuety.store import records
from queuety.store.database import Database
from queuety.store.lanes import Lane, in_lane, lanes
from queuety.store.sql import Param, those_wanted
from queuety.store.tables import LAST_ID, in_state, jobs, through
from queuety.store.transaction import Transaction

_TABLE_DEPTH = 20_000  # the jobs that a bounded search looks at
_LANES_DEPTH = 2_000

_is_earlier = jobs.c.id < Param("before")
_in_range = _is_earlier & (jobs.c.id > Param("floor"))
_has_handler = jobs.c.handler == Param("handler")

_LAST_BEFORE = select(func.max(jobs.c.id)).where(_is_earlier)
_RUNNING = through(
    "ready", select(jobs.c.id, jobs.c.queue, jobs.c.handler).where(in_state(State.RUNNING))
)


class Wanted(NamedTuple):
    queue: str | None = None
    status: JobStatus | None = None
    handler: str | None = None
    before: int = LAST_ID
    search: str | None = None


class Found(NamedTuple):
    ids: list[int]
    floor: int = 0  # this job and older ones were not looked at


def checked_filters(queue: object, status: object, handler: object, search: object) -> Wanted:
    return Wanted(
        values.optional("queue", values.queue_name, queue),
        values.optional("status", values.status, status),
        values.optional("handler", values.name, handler),
        search=values.optional("search", values.search, search),
    )


def list_jobs(database: Database, wanted: Wanted, limit: int) -> list[JobRecord]:
    def page(tx: Transaction, before: int) -> list[JobRecord]:
        found = find(tx, wanted._replace(before=before), limit, is_bounded=False)
        return records.whole(tx, found.ids)

    if not (text := wanted.search):
        return database.read(page, LAST_ID)
    matches: list[JobRecord] = []
    before = LAST_ID
    while len(matches) < limit and (older := database.read(page, before)):
        before = older[-1].id
        matches += [
            job
            for job in older
            if text.casefold() in f"{job.handler} {job.payload} {job.result} {job.error}".casefold()
        ]
    return matches[:limit]


def find(tx: Transaction, wanted: Wanted, limit: int, *, is_bounded: bool) -> Found:
    parts = list(_parts(tx, wanted, limit, is_bounded))
    floor = max((part.floor for part in parts), default=0)
    ids = sorted((it for part in parts for it in part.ids if it > floor), reverse=True)
    return Found(ids[:limit], floor)


def _parts(tx: Transaction, wanted: Wanted, limit: int, is_bounded: bool) -> Iterator[Found]:
    if wanted.status in (None, JobStatus.COMPLETED):
        yield _in_the_table(tx, wanted, limit, is_bounded)
    elif wanted.status is JobStatus.PROCESSING:
        yield _among_the_running(tx, wanted)
    else:
        every = lanes(tx, states_of(wanted.status), wanted.queue)
        for lane in every:
            depth = max(_LANES_DEPTH // len(every), 2 * limit)
            yield _in_a_lane(tx, lane, wanted, limit, depth if is_bounded else None)


def _in_the_table(tx: Transaction, wanted: Wanted, limit: int, is_bounded: bool) -> Found:
    filters = [it is not None for it in (wanted.queue, wanted.status, wanted.handler)]
    floor = 0
    if is_bounded and any(filters):
        last = tx.scalar(_LAST_BEFORE, before=wanted.before) or 0
        floor = tx.scalar(_LAST_BEFORE, before=last - _TABLE_DEPTH + 1) or 0
    params = {"queue": wanted.queue, "handler": wanted.handler, "before": wanted.before}
    return Found(tx.column(_newest(*filters), floor=floor, limit=limit, **params), floor)


def _among_the_running(tx: Transaction, wanted: Wanted) -> Found:
    return Found(
        [
            job_id
            for job_id, queue, handler in tx.rows(_RUNNING)
            if job_id < wanted.before
            and wanted.queue in (None, queue)
            and wanted.handler in (None, handler)
        ]
    )


def _in_a_lane(tx: Transaction, lane: Lane, wanted: Wanted, limit: int, depth: int | None) -> Found:
    if wanted.handler is None:
        return Found([row[0] for row in _newest_in(tx, lane, wanted, limit)])
    if depth is None:
        statement = _newest_in_lane(lane.state, by_handler=True)
        rows = lane.rows(tx, statement, before=wanted.before, handler=wanted.handler, limit=limit)
        return Found([row[0] for row in rows])
    rows = _newest_in(tx, lane, wanted, depth + 1)
    floor = rows[-1][0] if len(rows) > depth else 0
    return Found([job_id for job_id, handler in rows if handler == wanted.handler], floor)


def _newest_in(tx: Transaction, lane: Lane, wanted: Wanted, limit: int) -> list[Any]:
    statement = _newest_in_lane(lane.state, by_handler=False)
    return lane.rows(tx, statement, before=wanted.before, limit=limit)


@cache
def _newest_in_lane(state: State, *, by_handler: bool) -> Select[Any]:
    statement = in_lane(state, jobs.c.id, jobs.c.handler, newest_first=True).where(_is_earlier)
    return statement.where(*those_wanted((by_handler, _has_handler))).limit(Param("limit"))


@cache
def _newest(by_queue: bool, only_completed: bool, by_handler: bool) -> Select[Any]:
    filters = those_wanted(
        (by_queue, jobs.c.queue == Param("queue")),
        (only_completed, in_state(State.COMPLETED)),
        (by_handler, _has_handler),
    )
    statement = select(jobs.c.id).where(_in_range, *filters)
    return through("PRIMARY", statement.order_by(jobs.c.id.desc()).limit(Param("limit")))
