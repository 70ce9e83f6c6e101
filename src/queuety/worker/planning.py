"""Planning a claim: which runner gets which jobs. Pure, so it is tested with no database."""

import heapq
from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from queuety.model.attempts import Candidate, ClaimedJob
from queuety.worker.admission import Allowance

HORIZON = 0.1  # seconds of work that a runner is given ahead
LOW_WATER = 0.0125  # and what it has left when more is fetched
QUICK = 0.025  # only jobs that take less are given ahead
MOST_PER_CLAIM = 1000  # for one runner

_QUICKEST = LOW_WATER / MOST_PER_CLAIM
_SECONDS_PER_BYTE = 1e-8  # so that large payloads are not claimed by the hundred


class Opening(Struct, frozen=True):
    """A runner that can take more."""

    runner: int
    load: float  # the seconds of work that it has; 0 is a free slot
    room: int  # the most jobs that it may be given


class Assignment(Struct):
    jobs: list[Candidate]
    seconds: float


class Plan(Struct):
    assignments: dict[int, Assignment] = field(default_factory=dict)  # by runner
    refused: int = 0  # for want of memory or time
    too_long: set[str] = field(default_factory=set)  # handlers
    short_of_memory: str | None = None  # the first handler that was
    unplaced: Sequence[Candidate] = ()  # for want of a runner


class Delivery(Struct):
    """What was claimed for one runner."""

    runner: int
    jobs: list[ClaimedJob]
    seconds: float = 0.0  # expected of them all
    are_hooks: bool = False


def plan(
    candidates: Sequence[Candidate],
    openings: Sequence[Opening],
    durations: Mapping[str, float],
    allowance: Allowance,
) -> Plan:
    """Deal jobs to the least loaded runner, stopping at the first that no runner can take.

    Passing over that job would let later ones overtake it. Only admission does that.
    """
    made, spent = Plan(), 0.0
    lightest = sorted((each.load, each.runner, each.room) for each in openings)
    for position, job in enumerate(candidates):
        need = allowance.needs.of(job.handler, job.limits)
        if need.seconds > allowance.seconds:
            made.refused += 1
            made.too_long.add(job.handler)
            continue
        cost = _cost(job, durations)
        if not lightest or ((load := lightest[0][0]) and not _fits_behind(load, cost, job)):
            made.unplaced = candidates[position:]
            break
        if need.megabytes and spent + need.megabytes > allowance.megabytes():
            is_guess = job.handler not in allowance.needs.by_handler
            is_overdue = allowance.forces_one or (is_guess and allowance.holds_the_line)
            is_forced = is_overdue and made.short_of_memory is None
            made.short_of_memory = made.short_of_memory or job.handler
            if not is_forced:
                made.refused += 1
                if allowance.holds_the_line:
                    break
                continue
        spent += need.megabytes
        _assign(made, lightest, job, cost)
    return made


def remember(durations: dict[str, float], handler: str, seconds: float) -> None:
    """Keep a moving average of how long the handler takes."""
    average = durations.get(handler, seconds)
    durations[handler] = average + (min(seconds, 10 * QUICK) - average) / 8


def _assign(
    made: Plan, lightest: list[tuple[float, int, int]], job: Candidate, cost: float
) -> None:
    load, runner, room = lightest[0]
    if (assignment := made.assignments.get(runner)) is None:
        assignment = made.assignments[runner] = Assignment([], 0.0)
    assignment.jobs.append(job)
    assignment.seconds += cost
    if room > 1:
        heapq.heapreplace(lightest, (load + cost, runner, room - 1))
    else:
        heapq.heappop(lightest)


def _cost(job: Candidate, durations: Mapping[str, float]) -> float:
    """A handler never seen counts as slow: it fits behind nothing, and nothing behind it."""
    seconds = durations.get(job.handler, HORIZON) + job.payload_size * _SECONDS_PER_BYTE
    return _QUICKEST if seconds < _QUICKEST else HORIZON if seconds >= QUICK else seconds


def _fits_behind(load: float, cost: float, job: Candidate) -> bool:
    """Not if claiming it does what only starting should: take a slot, or free a unique key.

    Nor a last attempt, which would be buried without having run if the machine died.
    """
    is_last = job.attempts + 1 >= job.max_attempts
    return load + cost <= HORIZON and not (is_last or job.is_limited or job.key_to_free)
