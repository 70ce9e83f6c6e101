"""Planning a claim: which runner gets which jobs. Pure, so it is tested with no database."""

import heapq
from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from queuety.model.attempts import Candidate, ClaimedJob
from queuety.worker.admission import Allowance

HORIZON = 0.1  # seconds of work that a runner is given ahead
LOW_WATER = 0.0125  # and what it has left when more is fetched
QUICK = 0.025  # only jobs that take less, for each slot that they could go to, are given ahead
MOST_PER_CLAIM = 1000  # for one runner

_SLOW = 10 * QUICK  # the most that one run counts for
_QUICKEST = LOW_WATER / MOST_PER_CLAIM
_SECONDS_PER_BYTE = 1e-8  # so that large payloads are not claimed by the hundred


class Opening(Struct, frozen=True):
    """A runner that can take more."""

    runner: int
    load: float  # the seconds until it would start one more job; 0 is a free slot
    room: int  # the most jobs that it may be given
    free: int = 1  # slots
    for_suspects: bool = False


class Assignment(Struct):
    jobs: list[Candidate]
    seconds: float


class Plan(Struct):
    assignments: dict[int, Assignment] = field(default_factory=dict)  # by runner
    refused: int = 0  # for want of memory, time or a runner to themselves
    has_suspects: bool = False  # whether any was for the last of those
    too_long: set[str] = field(default_factory=set)  # handlers
    short_of_memory: str | None = None  # the first handler that was
    unplaced: Sequence[Candidate] = ()  # for want of a runner


class Delivery(Struct):
    """What was claimed for one runner."""

    runner: int
    jobs: list[ClaimedJob]
    seconds: float = 0.0  # expected of them all
    hooks_of: int | None = None  # the job whose hooks they are
    run_states: dict[int, bytes] = field(default_factory=dict)  # that the jobs share


# For a heap: a runner's load, minus its free slots, its number, and its room.
_Offer = tuple[float, int, int, int]


def plan(
    candidates: Sequence[Candidate],
    openings: Sequence[Opening],
    durations: Mapping[str, float],
    allowance: Allowance,
    slots: int = 1,
) -> Plan:
    """Deal jobs to the least loaded runner, stopping at the first that no runner can take.

    Passing over that job would let later ones overtake it. Only admission does that, and a job
    that must run alone is not worth emptying a shared runner for.
    """
    made, spent = Plan(), 0.0
    usual, spare = _offers(openings, for_suspects=False), _offers(openings, for_suspects=True)
    quick, measured = quick_for(slots), allowance.needs.by_handler
    for position, job in enumerate(candidates):
        need = measured.get(job.handler) or allowance.needs.of(job.handler, job.limits)
        if need.seconds > allowance.seconds:
            made.refused += 1
            made.too_long.add(job.handler)
            continue
        lightest, cost = usual, _cost(job, durations, quick, slots)
        if slots > 1 and job.runs_alone:
            lightest, cost = spare, HORIZON
            if not spare:
                made.refused, made.has_suspects = made.refused + 1, True
                continue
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


def quick_for(slots: int) -> float:
    """Where jobs take longer, a slot's wait for the database hardly counts."""
    return min(QUICK * slots, 2 * HORIZON)


def low_water_for(slots: int) -> float:
    """Many slots free up in bursts, which must not find the line empty."""
    return LOW_WATER if slots == 1 else HORIZON * 2 / 3


def remember(durations: dict[str, float], handler: str, seconds: float) -> None:
    """Keep a moving average of how long the handler takes."""
    average = durations.get(handler, seconds)
    durations[handler] = average + ((seconds if seconds < _SLOW else _SLOW) - average) / 8


def _offers(openings: Sequence[Opening], for_suspects: bool) -> list[_Offer]:
    return sorted(
        (each.load, -each.free, each.runner, 1 if for_suspects else each.room)
        for each in openings
        if each.for_suspects is for_suspects
    )


def _assign(made: Plan, lightest: list[_Offer], job: Candidate, cost: float) -> None:
    load, shortfall, runner, room = lightest[0]
    if (assignment := made.assignments.get(runner)) is None:
        assignment = made.assignments[runner] = Assignment([], 0.0)
    assignment.jobs.append(job)
    assignment.seconds += cost
    if room == 1:
        heapq.heappop(lightest)
    elif shortfall < -1:
        heapq.heapreplace(lightest, (0.0, shortfall + 1, runner, room - 1))
    else:
        heapq.heapreplace(lightest, (load + cost, 0, runner, room - 1))


def _cost(job: Candidate, durations: Mapping[str, float], quick: float, slots: int) -> float:
    """A handler never seen counts as slow: it fits behind nothing, and nothing behind it."""
    if (duration := durations.get(job.handler, quick)) >= quick:
        return HORIZON
    seconds = duration / slots + job.payload_size * _SECONDS_PER_BYTE
    return _QUICKEST if seconds < _QUICKEST else HORIZON if seconds >= QUICK else seconds


def _fits_behind(load: float, cost: float, job: Candidate) -> bool:
    """Not if claiming it does what only starting should: take a slot, or free a unique key.

    Nor a last attempt, which would be buried without having run if the machine died.
    """
    is_last = job.attempts + 1 >= job.max_attempts
    return load + cost <= HORIZON and not (is_last or job.is_limited or job.key_to_free)
