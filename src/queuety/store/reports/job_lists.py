"""Finding the newest jobs that match. No index has their text, so it is done a slice at a time."""

import heapq
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import Select, func, select

from queuety.model import validators
from queuety.model.encryption import is_encrypted
from queuety.model.errors import UnreadableRow
from queuety.model.jobs.faults import Fault
from queuety.model.jobs.records import JobRecord
from queuety.model.jobs.states import JobStatus, State, states_of
from queuety.model.reports.text_search import TextSearch
from queuety.model.secret_values import masked
from queuety.model.steps.waits import stored_wait
from queuety.store.db.database import Database
from queuety.store.db.transaction import Transaction
from queuety.store.reports import job_records
from queuety.store.reports.index_ranges import IndexRange, in_range, ranges
from queuety.store.sql.expressions import OneOf, Param, those_wanted
from queuety.store.sql.tables import (
    LAST_ID,
    failures,
    force_index,
    in_state,
    job_handler,
    job_state,
    jobs,
)

_IDS_AT_ONCE = 5_000  # for a much longer list, MySQL gives up its index and reads the table
_FEWEST_OF_A_RANGE = 100

_is_earlier = jobs.c.id < Param("before")
_filtered_on = select(jobs.c.id, job_state, jobs.c.queue, job_handler)

_newest_first = force_index(
    "PRIMARY", select(jobs.c.id).where(_is_earlier).order_by(jobs.c.id.desc())
)
_FLOOR = _newest_first.limit(1).offset(Param("depth"))
_RUNNING = force_index("ready", _filtered_on.where(in_state(State.RUNNING)))
_WAITS = select(jobs.c.id, jobs.c.current_wait).where(OneOf(jobs.c.id, "ids"))
_BY_ID = _filtered_on.where(jobs.c.id == Param("id"))


class JobFilter(NamedTuple):
    queue: str | None = None
    status: JobStatus | None = None
    handler: str | None = None
    search: str | None = None
    before: int = LAST_ID
    signal: str | None = None

    @property
    def is_filtered(self) -> bool:
        return any((self.queue, self.status, self.handler, self.search, self.signal))


class Slice(NamedTuple):
    """The most that is read in one transaction."""

    jobs: int
    jobs_in_ranges: int
    text_bytes: int


SMALL = Slice(20_000, 2_000, 16 << 20)
LARGE = Slice(200_000, 200_000, 128 << 20)


class FoundJobs(NamedTuple):
    ids: list[int]
    floor: int = 0  # this job and older ones were not looked at


class JobPage(NamedTuple):
    ids: list[int]
    next_before: int | None  # where to go on, unless this is the end
    has_more: bool  # or else the slice ran out, and there may be more


def checked_filters(
    queue: object, status: object, handler: object, search: object, signal: object = None
) -> JobFilter:
    return JobFilter(
        validators.optional("queue", validators.queue_name, queue),
        validators.optional("status", validators.status, status),
        validators.optional("handler", validators.name, handler),
        validators.optional("search", validators.search, search),
        signal=validators.optional("signal", validators.name, signal),
    )


def list_jobs(database: Database, wanted: JobFilter, limit: int) -> list[JobRecord]:
    """The whole answer, however many slices that takes."""

    def read(tx: Transaction) -> tuple[list[JobRecord], int]:
        ids, floor = _find(tx, wanted, limit - len(found), LARGE)
        return in_order(ids, job_records.whole(tx, ids)), floor

    found: list[JobRecord] = []
    while True:
        more, floor = database.read(read)
        found += more
        if len(found) == limit or not floor:
            return found
        wanted = wanted._replace(before=floor + 1)


def page(tx: Transaction, wanted: JobFilter, size: int, most: Slice) -> JobPage:
    ids, floor = _find(tx, wanted, size + 1, most)
    if len(ids) > size:
        return JobPage(ids[:size], ids[size] + 1, has_more=True)
    return JobPage(ids, floor + 1 if floor else None, has_more=False)


def in_order(ids: list[int], found: Iterable[JobRecord]) -> list[JobRecord]:
    by_id = {job.id: job for job in found}
    return [by_id[it] for it in ids if it in by_id]


def _find(tx: Transaction, wanted: JobFilter, limit: int, most: Slice) -> FoundJobs:
    """Newest first, except that a job whose id is searched for leads the first page."""
    if wanted.search:
        parts = _searched(tx, wanted, TextSearch(wanted.search), most)
    else:
        parts = _filtered(tx, wanted, limit, most)
    ids: list[int] = []
    for part in parts:
        ids += part.ids
        if len(ids) >= limit:
            break
    return FoundJobs(ids[:limit], part.floor)


def _searched(
    tx: Transaction, wanted: JobFilter, search: TextSearch, most: Slice
) -> Iterator[FoundJobs]:
    if wanted.signal:  # then no job comes first for its id
        search.job_id = None
    if search.job_id and wanted.before == LAST_ID:
        yield FoundJobs(_passing(tx.rows(_BY_ID, id=search.job_id), wanted), LAST_ID)
    bytes_left = most.text_bytes
    for ids, floor in _filtered(tx, wanted, _IDS_AT_ONCE, most):
        unread = [it for it in ids if it != search.job_id]
        while unread:
            if bytes_left <= 0:
                yield FoundJobs([], unread[0])
                return
            matches, unread, size = _search_some(tx, search, unread)
            bytes_left -= size
            yield FoundJobs(matches, unread[0] if unread else floor)
        yield FoundJobs([], floor)


def _filtered(tx: Transaction, wanted: JobFilter, count: int, most: Slice) -> Iterator[FoundJobs]:
    """The slice's jobs that pass every filter but the search, about `count` at a time."""
    if wanted.signal:
        yield from _waiting_for_signal(tx, wanted, most)
    elif wanted.status in (None, JobStatus.COMPLETED):
        yield from _in_the_table(tx, wanted, count, most.jobs)
    elif wanted.status is JobStatus.PROCESSING:
        yield FoundJobs(_passing(tx.rows(_RUNNING), wanted))
    else:
        every = ranges(tx, states_of(wanted.status), wanted.queue)
        count = _IDS_AT_ONCE if wanted.handler else count  # of which few may have that handler
        yield from _in_ranges(
            tx, every, wanted, min(count, most.jobs_in_ranges), most.jobs_in_ranges
        )


def _waiting_for_signal(tx: Transaction, wanted: JobFilter, most: Slice) -> Iterator[FoundJobs]:
    may_be_any = wanted.status in (None, JobStatus.PENDING)
    every = ranges(tx, [State.SCHEDULED], wanted.queue) if may_be_any else []
    count = min(_IDS_AT_ONCE, most.jobs_in_ranges)
    for ids, floor in _in_ranges(tx, every, wanted, count, most.jobs_in_ranges):
        waits = dict(tx.rows(_WAITS, ids=ids)) if ids else {}
        waiting = (it for it in ids if waits.get(it))
        yield FoundJobs(
            [it for it in waiting if wanted.signal in stored_wait(waits[it]).signal_names], floor
        )


def _passing(rows: Iterable[Any], wanted: JobFilter) -> list[int]:
    return [
        job_id
        for job_id, state, queue, handler in sorted(rows, reverse=True)
        if job_id < wanted.before
        and wanted.status in (None, State(state).status)
        and wanted.queue in (None, queue)
        and wanted.handler in (None, handler)
    ]


def _in_the_table(
    tx: Transaction, wanted: JobFilter, count: int, depth: int
) -> Iterator[FoundJobs]:
    before = wanted.before
    floor = (tx.scalar(_FLOOR, before=before, depth=depth) or 0) if wanted.is_filtered else 0
    statement = _newest(bool(wanted.queue), bool(wanted.status), bool(wanted.handler))
    params = {"queue": wanted.queue, "handler": wanted.handler, "floor": floor, "limit": count}
    while len(ids := tx.column(statement, before=before, **params)) == count:
        before = ids[-1]
        yield FoundJobs(ids, before - 1)
    yield FoundJobs(ids, floor)


def _in_ranges(
    tx: Transaction, every: list[IndexRange], wanted: JobFilter, count: int, depth: int
) -> Iterator[FoundJobs]:
    each = max(count // max(len(every), 1) + 1, min(count, _FEWEST_OF_A_RANGE))
    merged = heapq.merge(*(_in_a_range(tx, it, wanted.before, each) for it in every), reverse=True)
    for _ in range(0, depth, count):
        rows = list(islice(merged, count))
        floor = rows[-1][0] - 1 if len(rows) == count else 0
        yield FoundJobs([it for it, handler in rows if wanted.handler in (None, handler)], floor)
        if not floor:
            return


def _in_a_range(tx: Transaction, each_range: IndexRange, before: int, count: int) -> Iterator[Any]:
    """It reads more each time, since one range may have most of the jobs."""
    while True:
        yield from (
            rows := each_range.rows(
                tx, _newest_in_range(each_range.state), before=before, limit=count
            )
        )
        if len(rows) < count:
            return
        before, count = rows[-1][0], min(2 * count, _IDS_AT_ONCE)


@cache
def _newest_in_range(state: State) -> Select[Any]:
    statement = in_range(state, jobs.c.id, job_handler, newest_first=True)
    return statement.where(_is_earlier).limit(Param("limit"))


@cache
def _newest(by_queue: bool, only_completed: bool, by_handler: bool) -> Select[Any]:
    filters = those_wanted(
        (by_queue, jobs.c.queue == Param("queue")),
        (only_completed, in_state(State.COMPLETED)),
        (by_handler, job_handler == Param("handler")),
    )
    return _newest_first.where(jobs.c.id > Param("floor"), *filters).limit(Param("limit"))


_BYTES_AT_ONCE = 8 << 20

_texts = (jobs.c.error, jobs.c.result, jobs.c.payload)
_of_failures = select(func.sum(func.length(failures.c.message))).where(
    failures.c.job_id == jobs.c.id
)
_SIZE = sum(
    (func.coalesce(func.length(it), 0) for it in _texts),
    func.coalesce(_of_failures.scalar_subquery(), 0),
)

_TEXTS = select(jobs.c.id, job_handler, *_texts).where(OneOf(jobs.c.id, "ids"))
_FAILURES = select(failures.c.job_id, failures.c.type_name, failures.c.message).where(
    OneOf(failures.c.job_id, "ids")
)


class _Texts(Struct, array_like=True, gc=False):
    id: int
    handler: str
    error: str | None
    result: bytes | None
    payload: bytes


class _Searched(NamedTuple):
    matches: list[int]
    unread: list[int]
    size: int  # of what was read, in bytes


def _readable(tx: Transaction, stored: bytes) -> bytes:
    try:
        return masked(tx.keyring.decrypt(stored)) if is_encrypted(stored) else stored
    except UnreadableRow:
        return b""


def _search_some(tx: Transaction, search: TextSearch, newest_first: list[int]) -> _Searched:
    """Search as many of these jobs as fit in memory together, and at least one."""
    last = tx.engine.job_past_total(tx, newest_first, _SIZE, _BYTES_AT_ONCE) or 0
    ids = [it for it in newest_first if it >= last]
    is_in_text = cache(search.is_in_text)  # handlers and errors repeat
    failed = tx.rows(_FAILURES, ids=ids)
    matches = {job_id for job_id, *fault in failed if is_in_text(str(Fault(*fault)))}
    size = sum(len(message) for *_, message in failed)
    for job_id, handler, error, result, payload in map(
        astuple, tx.structs(_Texts, _TEXTS, ids=ids)
    ):
        size += len(error or "") + len(result or b"") + len(payload)
        if (
            is_in_text(handler)
            or is_in_text(error)
            or search.is_in_json(result and _readable(tx, result))
            or search.is_in_payload(_readable(tx, payload))
        ):
            matches.add(job_id)
    return _Searched([it for it in ids if it in matches], newest_first[len(ids) :], size)
