"""How the queues stand: exactly, or at a cost that does not grow with their jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Select, func, select

from queuety.model.statuses import JobStatus, State, states_of
from queuety.model.times import SECOND
from queuety.store import fleet, queues, records, rollups
from queuety.store.lanes import ASIDE, Lane, in_lane, lanes
from queuety.store.sql import Param, now
from queuety.store.tables import LAST_ID, due_at, due_since, in_state, is_overdue, jobs, through
from queuety.store.transaction import Transaction

_FRONT = 100  # the first job of a lane may have been retried, and so not be the longest there
_DUE = (State.READY, State.HELD)
_MOST_COUNTED = dict.fromkeys(ASIDE, 1_000) | dict.fromkeys(_DUE, 10_000)
_MOST_OVERDUE = 10_000  # in all queues together

_by_queue = (jobs.c.queue, jobs.c.state)
_EXACT = select(*_by_queue, func.count()).group_by(*_by_queue)
_RUNNING = through("ready", select(jobs.c.queue).where(in_state(State.RUNNING)))
_overdue = through(
    "scheduled",
    select(jobs.c.queue, due_since.label("since"))
    .where(is_overdue)
    .order_by(due_at)
    .limit(Param("limit")),
).subquery()
_OVERDUE = select(_overdue.c.queue, func.count(), now - func.min(_overdue.c.since)).group_by(
    _overdue.c.queue
)
_scheduled = (
    in_lane(State.SCHEDULED, jobs.c.available_at, due_since.label("since"))
    .limit(_MOST_COUNTED[State.SCHEDULED] + 1)
    .subquery()
)
_OVERDUE_IN_LANE: Any = select(func.count(), now - func.min(_scheduled.c.since)).where(
    _scheduled.c.available_at < now
)


class Count(NamedTuple):
    number: int
    is_capped: bool = False  # there are more

    def __str__(self) -> str:
        return f"{self.number:,}{'+' if self.is_capped else ''}"


@dataclass
class QueueStanding:
    is_paused: bool = False
    is_served: bool = False
    oldest_wait: float | None = None  # in seconds, among the jobs that are due
    waiting_for: str | None = None  # that of the oldest
    next_ids: list[int] = field(default_factory=list)  # the first job of each lane that is due
    by_state: Counter[State] = field(default_factory=Counter)
    capped: set[State] = field(default_factory=set)

    def of(self, status: str) -> Count:
        return self._count(states_of(JobStatus(status)))

    @property
    def due(self) -> Count:
        return self._count(_DUE)

    @property
    def later(self) -> Count:
        return self._count((State.SCHEDULED, State.WAITING))

    def note_wait(self, micros: int) -> None:
        self.oldest_wait = max(self.oldest_wait or 0.0, int(micros) / SECOND)

    def cap(self) -> None:
        self.capped = {it for it, most in _MOST_COUNTED.items() if self.by_state[it] > most}
        for state in self.capped:
            self.by_state[state] = _MOST_COUNTED[state]

    def _count(self, states: Iterable[State]) -> Count:
        return total(Count(self.by_state[it], it in self.capped) for it in states)


def total(counts: Iterable[Count]) -> Count:
    each = list(counts)
    return Count(sum(it.number for it in each), any(it.is_capped for it in each))


def counts(tx: Transaction, queue: str | None) -> dict[str, int]:
    """Exact, and so it reads every job."""
    found = {status.value: 0 for status in JobStatus}
    for name, state, count in tx.rows(_EXACT):
        if queue in (None, name):
            found[State(state).status] += count
    return found


def standings(tx: Transaction, *, exact: bool = False) -> dict[str, QueueStanding]:
    found: dict[str, QueueStanding] = defaultdict(QueueStanding)
    every = lanes(tx, _MOST_COUNTED)
    for queue, state, count in tx.rows(_EXACT) if exact else _counted(tx, every):
        found[queue].by_state[State(state)] += count
    if not exact:
        for it in found.values():
            it.cap()
    for queue in queues.paused(tx):
        found[queue].is_paused = True
    workers = fleet.alive(tx)
    for queue in {*found, *(name for worker in workers for name in worker.queues)}:
        found[queue].is_served = any(worker.serves(queue) for worker in workers)
    _add_overdue(tx, found, every, exact)
    _add_waits(tx, found, every)
    return dict(sorted(found.items()))


def _counted(tx: Transaction, every: Iterable[Lane]) -> Iterator[tuple[str, State, int]]:
    for lane in every:
        yield lane.queue, lane.state, lane.rows(tx, _capped(lane.state))[0][0]
    for queue, count in Counter(tx.column(_RUNNING)).items():
        yield queue, State.RUNNING, count
    for queue, count in rollups.of_all_time(tx).kept.items():
        yield queue, State.COMPLETED, count


def _add_overdue(
    tx: Transaction, found: dict[str, QueueStanding], every: list[Lane], exact: bool
) -> None:
    """Count as due the scheduled jobs whose time has come."""
    limit = LAST_ID if exact else _MOST_OVERDUE
    overdue: Counter[str] = Counter()
    for queue, count, waited in tx.rows(_OVERDUE, limit=limit):
        overdue[queue] = count
        found[queue].note_wait(waited)
    if overdue.total() == limit:  # one queue's may have hidden another's
        in_lanes: Counter[str] = Counter()
        for lane in (it for it in every if it.state is State.SCHEDULED):
            ((count, waited),) = lane.rows(tx, _OVERDUE_IN_LANE)
            in_lanes[lane.queue] += count
            if count:
                found[lane.queue].note_wait(waited)
            if State.SCHEDULED in found[lane.queue].capped:
                found[lane.queue].capped.add(State.READY)
        overdue |= in_lanes  # the greater of the two
    for queue, count in overdue.items():
        by_state = found[queue].by_state
        by_state[State.READY] += count
        by_state[State.SCHEDULED] = max(by_state[State.SCHEDULED] - count, 0)


def _add_waits(tx: Transaction, found: dict[str, QueueStanding], every: list[Lane]) -> None:
    for lane in (it for it in every if it.state in _DUE):
        ((waited, first),) = lane.rows(tx, _front(lane.state))
        found[lane.queue].note_wait(waited)
        found[lane.queue].next_ids.append(first)
    firsts = [job_id for it in found.values() for job_id in it.next_ids]
    for job in records.summaries(tx, firsts):  # the oldest is last
        found[job.queue].waiting_for = job.waiting_for or found[job.queue].waiting_for


@cache
def _capped(state: State) -> Select[Any]:
    first = in_lane(state, jobs.c.id).limit(_MOST_COUNTED[state] + 1)
    return select(func.count()).select_from(first.subquery())


@cache
def _front(state: State) -> Any:
    front = in_lane(state, jobs.c.id, due_since.label("since")).limit(_FRONT).subquery()
    return select(now - func.min(front.c.since), func.min(front.c.id))
