"""Finding the newest jobs that match. No index has their text, so it is done a slice at a time."""

import heapq
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Select, select

from queuety.model import values
from queuety.model.records import JobRecord
from queuety.model.search import Search
from queuety.model.statuses import JobStatus, State, states_of
from queuety.store import records
from queuety.store.database import Database
from queuety.store.lanes import Lane, in_lane, lanes
from queuety.store.searching import search_some
from queuety.store.sql import Param, those_wanted
from queuety.store.tables import LAST_ID, in_state, jobs, through
from queuety.store.transaction import Transaction

_IDS_AT_ONCE = 5_000  # for a much longer list, MySQL gives up its index and reads the table
_FEWEST_OF_A_LANE = 100

_is_earlier = jobs.c.id < Param("before")
_filtered_on = select(jobs.c.id, jobs.c.state, jobs.c.queue, jobs.c.handler)

_newest_first = through("PRIMARY", select(jobs.c.id).where(_is_earlier).order_by(jobs.c.id.desc()))
_FLOOR = _newest_first.limit(1).offset(Param("depth"))
_RUNNING = through("ready", _filtered_on.where(in_state(State.RUNNING)))
_BY_ID = _filtered_on.where(jobs.c.id == Param("id"))


class Wanted(NamedTuple):
    queue: str | None = None
    status: JobStatus | None = None
    handler: str | None = None
    search: str | None = None
    before: int = LAST_ID

    @property
    def is_filtered(self) -> bool:
        return any((self.queue, self.status, self.handler, self.search))


class Slice(NamedTuple):
    """The most that is read in one transaction."""

    jobs: int
    jobs_in_lanes: int
    text_bytes: int


SMALL = Slice(20_000, 2_000, 16 << 20)
LARGE = Slice(200_000, 200_000, 128 << 20)


class Found(NamedTuple):
    ids: list[int]
    floor: int = 0  # this job and older ones were not looked at


class Page(NamedTuple):
    ids: list[int]
    next_before: int | None  # where to go on, unless this is the end
    has_more: bool  # or else the slice ran out, and there may be more


def checked_filters(queue: object, status: object, handler: object, search: object) -> Wanted:
    return Wanted(
        values.optional("queue", values.queue_name, queue),
        values.optional("status", values.status, status),
        values.optional("handler", values.name, handler),
        values.optional("search", values.search, search),
    )


def list_jobs(database: Database, wanted: Wanted, limit: int) -> list[JobRecord]:
    """The whole answer, however many slices that takes."""

    def read(tx: Transaction) -> tuple[list[JobRecord], int]:
        ids, floor = _find(tx, wanted, limit - len(found), LARGE)
        return in_order(ids, records.whole(tx, ids)), floor

    found: list[JobRecord] = []
    while True:
        more, floor = database.read(read)
        found += more
        if len(found) == limit or not floor:
            return found
        wanted = wanted._replace(before=floor + 1)


def page(tx: Transaction, wanted: Wanted, size: int, most: Slice) -> Page:
    ids, floor = _find(tx, wanted, size + 1, most)
    if len(ids) > size:
        return Page(ids[:size], ids[size] + 1, has_more=True)
    return Page(ids, floor + 1 if floor else None, has_more=False)


def in_order(ids: list[int], found: Iterable[JobRecord]) -> list[JobRecord]:
    by_id = {job.id: job for job in found}
    return [by_id[it] for it in ids if it in by_id]


def _find(tx: Transaction, wanted: Wanted, limit: int, most: Slice) -> Found:
    """Newest first, except that a job whose id is searched for leads the first page."""
    if wanted.search:
        parts = _searched(tx, wanted, Search(wanted.search), most)
    else:
        parts = _filtered(tx, wanted, limit, most)
    ids: list[int] = []
    for part in parts:
        ids += part.ids
        if len(ids) >= limit:
            break
    return Found(ids[:limit], part.floor)


def _searched(tx: Transaction, wanted: Wanted, search: Search, most: Slice) -> Iterator[Found]:
    if search.job_id and wanted.before == LAST_ID:
        yield Found(_passing(tx.rows(_BY_ID, id=search.job_id), wanted), LAST_ID)
    bytes_left = most.text_bytes
    for ids, floor in _filtered(tx, wanted, _IDS_AT_ONCE, most):
        unread = [it for it in ids if it != search.job_id]
        while unread:
            if bytes_left <= 0:
                yield Found([], unread[0])
                return
            matches, unread, size = search_some(tx, search, unread)
            bytes_left -= size
            yield Found(matches, unread[0] if unread else floor)
        yield Found([], floor)


def _filtered(tx: Transaction, wanted: Wanted, count: int, most: Slice) -> Iterator[Found]:
    """The slice's jobs that pass every filter but the search, about `count` at a time."""
    if wanted.status in (None, JobStatus.COMPLETED):
        yield from _in_the_table(tx, wanted, count, most.jobs)
    elif wanted.status is JobStatus.PROCESSING:
        yield Found(_passing(tx.rows(_RUNNING), wanted))
    else:
        every = lanes(tx, states_of(wanted.status), wanted.queue)
        count = _IDS_AT_ONCE if wanted.handler else count  # of which few may have that handler
        yield from _in_lanes(tx, every, wanted, min(count, most.jobs_in_lanes), most.jobs_in_lanes)


def _passing(rows: Iterable[Any], wanted: Wanted) -> list[int]:
    return [
        job_id
        for job_id, state, queue, handler in sorted(rows, reverse=True)
        if job_id < wanted.before
        and wanted.status in (None, State(state).status)
        and wanted.queue in (None, queue)
        and wanted.handler in (None, handler)
    ]


def _in_the_table(tx: Transaction, wanted: Wanted, count: int, depth: int) -> Iterator[Found]:
    before = wanted.before
    floor = (tx.scalar(_FLOOR, before=before, depth=depth) or 0) if wanted.is_filtered else 0
    statement = _newest(bool(wanted.queue), bool(wanted.status), bool(wanted.handler))
    params = {"queue": wanted.queue, "handler": wanted.handler, "floor": floor, "limit": count}
    while len(ids := tx.column(statement, before=before, **params)) == count:
        before = ids[-1]
        yield Found(ids, before - 1)
    yield Found(ids, floor)


def _in_lanes(
    tx: Transaction, every: list[Lane], wanted: Wanted, count: int, depth: int
) -> Iterator[Found]:
    each = max(count // max(len(every), 1) + 1, min(count, _FEWEST_OF_A_LANE))
    merged = heapq.merge(*(_in_a_lane(tx, it, wanted.before, each) for it in every), reverse=True)
    for _ in range(0, depth, count):
        rows = list(islice(merged, count))
        floor = rows[-1][0] - 1 if len(rows) == count else 0
        yield Found([it for it, handler in rows if wanted.handler in (None, handler)], floor)
        if not floor:
            return


def _in_a_lane(tx: Transaction, lane: Lane, before: int, count: int) -> Iterator[Any]:
    """It reads more each time, since one lane may have most of the jobs."""
    while True:
        yield from (rows := lane.rows(tx, _newest_in_lane(lane.state), before=before, limit=count))
        if len(rows) < count:
            return
        before, count = rows[-1][0], min(2 * count, _IDS_AT_ONCE)


@cache
def _newest_in_lane(state: State) -> Select[Any]:
    statement = in_lane(state, jobs.c.id, jobs.c.handler, newest_first=True)
    return statement.where(_is_earlier).limit(Param("limit"))


@cache
def _newest(by_queue: bool, only_completed: bool, by_handler: bool) -> Select[Any]:
    filters = those_wanted(
        (by_queue, jobs.c.queue == Param("queue")),
        (only_completed, in_state(State.COMPLETED)),
        (by_handler, jobs.c.handler == Param("handler")),
    )
    return _newest_first.where(jobs.c.id > Param("floor"), *filters).limit(Param("limit"))
