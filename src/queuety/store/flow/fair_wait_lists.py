"""The wait lists' lines, in which jobs with fair keys take turns at a limit that is full."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import select

from queuety.model.flow.turns import Share, queue_line, share_of
from queuety.model.jobs.attempts import Candidate, Turns
from queuety.model.limits.limit import first_wait_list_of, wait_lists_of
from queuety.model.limits.usage import LimitedJob
from queuety.store.db.transaction import Transaction
from queuety.store.flow.lines import OF_QUEUES, OF_WAIT_LISTS
from queuety.store.sql.expressions import OneOf, OneOfWhere, Param, hot
from queuety.store.sql.row_structs import as_structs
from queuety.store.sql.statement_runner import Answer
from queuety.store.sql.tables import (
    blocked_turns,
    force_index,
    is_in_a_line,
    job_columns,
    jobs,
    turns,
)

_row = blocked_turns.c
_is_released = select(turns.c.job_id).where(turns.c.job_id == _row.job_id).scalar_subquery()
_places = select(_row.job_id, _row.line, _row.turn, _is_released)
_NEXT_PLACES = force_index(
    "order", _places.order_by(_row.line, *OF_WAIT_LISTS.order), blocked_turns
)

FIRST_PLACES = hot(
    _NEXT_PLACES.where(_row.line >= Param("start"), _row.line < Param("end")).limit(Param("limit"))
)
_NEXT_LINE = _NEXT_PLACES.where(_row.line > Param("after")).limit(1)
_PLACES = _places.where(OneOf(_row.job_id, "ids"))
_TURNS = hot(select(_row.job_id, _row.turn).where(OneOf(_row.job_id, "ids")))
_ANY = select(_row.job_id).limit(1)
_JOBS = select(*job_columns(("id", "niceness", "queue", "limits", "handler", "options"))).where(
    OneOfWhere(jobs.c.id, "ids", is_in_a_line)
)
_LOCK = _JOBS.with_for_update(skip_locked=True)


class WaitingJobs(NamedTuple):
    """What a claim must know of these lines."""

    lists: dict[str, int]  # its candidates' wait lists that have a job, with the first's niceness
    must_wait: set[int]  # the ids of candidates that would be passing those jobs
    goes_after: dict[int, int]  # a new key's candidate, and the released one that it must follow

    def in_order(self, found: list[Candidate]) -> list[Candidate]:
        if not self.goes_after:
            return found
        places = {job.id: at for at, job in enumerate(found)}
        later = {it: places[first] + 0.5 for it, first in self.goes_after.items()}
        return sorted(found, key=lambda job: max(places[job.id], later.get(job.id, 0)))


def ask_if_any(tx: Transaction) -> Answer:
    return tx.ask(_ANY)


def jobs_at(tx: Transaction, places: Sequence[Sequence[object]]) -> list[LimitedJob]:
    """For rows of `FIRST_PLACES`."""
    found = tx.rows(_JOBS, ids=[place[0] for place in places]) if places else []
    return _together(places, found)


def first_of_each(tx: Transaction, after: str = "") -> Iterator[LimitedJob]:
    while found := jobs_at(tx, tx.rows(_NEXT_LINE, after=after)):
        yield found[0]
        after = found[0].wait_list


def lock(tx: Transaction, members: Collection[LimitedJob]) -> list[LimitedJob]:
    """Those that are still in a line and that nobody else has, as they are now."""
    stale = OF_WAIT_LISTS.lock(tx, [job.id for job in members if job.is_stale])
    OF_WAIT_LISTS.remove_stale(tx, stale)
    if not (ids := [job.id for job in members if not job.is_stale]):
        return []
    locked, places = tx.ask(_LOCK, ids=ids), tx.ask(_PLACES, ids=ids)
    return [job for job in _together(places(), locked()) if not job.is_stale]


def ask_who_waits(tx: Transaction, limited: Sequence[Candidate]) -> Callable[[], WaitingJobs]:
    """It also notes the turn of each candidate that has been released from a line.

    A key with no job in the line need not join it if there is room after a released job. If it
    could go before them all, new keys would starve the line.
    """
    kinds = {(job.limits, job.queue) for job in limited} if tx.may_have_fair_jobs else ()
    names = {name for kind in kinds for name in wait_lists_of(*kind)}
    firsts = OF_WAIT_LISTS.ask_which_have_jobs(tx, names)
    fair = [job for job in limited if job.turns] if names else []
    key_ids = [_key_ids(job.queue, job.priority, job.options, job.limits) for job in fair]
    waiting_keys = OF_WAIT_LISTS.ask_for_next_turns(tx, set[int]().union(*key_ids))
    released = tx.ask(_TURNS, ids=[job.id for job in fair]) if fair else list

    def answer() -> WaitingJobs:
        in_lines, keys, waiting = dict(released()), waiting_keys(), WaitingJobs(firsts(), set(), {})
        leaders = {(it.limits, it.queue): it.id for it in reversed(fair) if it.id in in_lines}
        for job, its_keys in zip(fair, key_ids, strict=True) if waiting.lists else ():
            lists = waiting.lists.keys() & wait_lists_of(job.limits, job.queue)
            if job.turns and job.id in in_lines:
                job.turns = Turns(job.turns.in_queue, in_lines[job.id])
            elif any(waiting.lists[it] <= -job.priority for it in lists):
                leader = leaders.get((job.limits, job.queue))
                if leader and keys.keys().isdisjoint(its_keys):
                    waiting.goes_after[job.id] = leader
                else:
                    waiting.must_wait.add(job.id)
        return waiting

    return answer


@lru_cache(maxsize=4096)
def _key_ids(queue: str, priority: int, options: bytes | None, limits: bytes | None) -> list[int]:
    """Of such a job, in each line that it may wait in."""
    return [share_of(it, -priority, options, limits).key_id for it in wait_lists_of(limits, queue)]


def block(tx: Transaction, refused: Sequence[Candidate]) -> None:
    """A job that had been released has kept its place."""
    OF_QUEUES.remove(tx, [job.id for job in refused])
    new = [job for job in refused if job.turns and job.turns.in_wait_list is None]
    shares = [
        share_of(first_wait_list_of(it.limits, it.queue) or "", -it.priority, it.options, it.limits)
        for it in new
    ]
    OF_WAIT_LISTS.ask_to_join(tx, shares)(job.id for job in new)


def release(tx: Transaction, released: Sequence[LimitedJob]) -> None:
    shares = [_share(job, queue_line(job.queue), is_released=True) for job in released]
    OF_QUEUES.ask_to_join(tx, shares, has_had_a_turn=True)(job.id for job in released)
    tx.wakes_workers |= bool(released)


def move(tx: Transaction, by_list: Mapping[str, Iterable[LimitedJob]]) -> None:
    """A job waits for its turn at one of its limits. At any other it then goes first."""
    from_first_list, others = {}, []
    for wait_list, moved in by_list.items():
        for job in moved:
            if job.wait_list == first_wait_list_of(job.limits, job.queue):
                from_first_list[job.id] = _share(job, wait_list)
            else:
                others.append((job.id, _share(job, wait_list), None))
    OF_WAIT_LISTS.ask_to_join(tx, [*from_first_list.values()], has_had_a_turn=True)(from_first_list)
    OF_WAIT_LISTS.put_first(tx, others)


def _share(job: LimitedJob, line: str, is_released: bool = False) -> Share:
    return share_of(line, job.niceness, job.options, job.limits, is_released)


def _together(
    places: Iterable[Sequence[object]], found: Iterable[Sequence[object]]
) -> list[LimitedJob]:
    by_id, rows = {job[0]: job[1:] for job in found}, []
    for job_id, line, turn, released in places:
        niceness, queue, limits, handler, options = by_id.get(job_id, (0, "", None, "", None))
        is_stale = job_id not in by_id
        is_ready = released is not None and not is_stale
        rows.append(
            (niceness, job_id, queue, limits, line, is_ready, handler, options, turn, is_stale)
        )
    return as_structs(LimitedJob, rows)
