"""Planning a claim: which runner gets which jobs. Pure, so it is tested with no database."""

import heapq
import math
from collections.abc import Sequence

from msgspec import Struct, field

from queuety.model.jobs.attempts import Candidate, ClaimedJob
from queuety.model.limits.limit import may_claim_ahead
from queuety.model.limits.limit_check import LimitCheck
from queuety.model.steps.flags import HAS_SAVED
from queuety.model.workflows.digests import Digested
from queuety.supervisor.admission import AdmissionCheck, Allowance
from queuety.supervisor.estimates import Estimates
from queuety.supervisor.lookahead import Lookahead

MOST_PER_CLAIM = 1000  # for one runner

_QUICKEST = Lookahead().low_water / MOST_PER_CLAIM
_SECONDS_PER_BYTE = 1e-8  # so that large payloads are not claimed by the hundred
_HANDOVER_SECONDS = 0.003  # within which no other worker could have started a job
_MOST_UNPLACED = 200


class Capacity(Struct, frozen=True):
    """A runner that can take more."""

    runner: int
    load: float  # the seconds until it would start one more job; 0 is a free slot
    room: int  # the most jobs that it may be given
    free: int = 1  # slots
    runs_jobs_alone: bool = False
    runs_in_order: bool = False  # it has one slot, so its jobs can share their limits' slots


class Assignment(Struct):
    jobs: list[Candidate]
    seconds: float


class ClaimPlan(Struct):
    admission: AdmissionCheck
    assignments: dict[int, Assignment] = field(default_factory=dict)  # by runner
    refused: int = 0  # for want of memory, time or a runner to themselves
    needs_spare_runner: bool = False  # for a job that must run alone
    over_limits: list[Candidate] = field(default_factory=list)  # beside those that were placed
    has_idle_runner: bool = False  # that was given nothing
    unplaced: Sequence[Candidate] = ()  # for want of a runner
    last: Candidate | None = None  # that was placed


class ClaimedBatch(Struct):
    """What was claimed for one runner."""

    runner: int
    jobs: list[ClaimedJob]
    seconds: float = 0.0  # expected of them all
    hooks_of: int | None = None  # the job whose hooks they are
    start_by: float = math.inf  # monotonic; any later, and a rate would not have counted them
    run_states: dict[int, Digested] = field(default_factory=dict)  # that the jobs share


# For a heap: a runner's load, minus its free slots, its number, and its room.
_Offer = tuple[float, int, int, int]


def plan(
    candidates: Sequence[Candidate],
    capacities: Sequence[Capacity],
    estimates: Estimates,
    allowance: Allowance,
    limits: LimitCheck,
    slots: int = 1,
) -> ClaimPlan:
    """Give each job to the least loaded runner, stopping at the first that no runner can take.

    Passing over that job would let later ones overtake it. Only limits and admission do that, and a
    job that must run alone is not worth emptying a multi-slot runner for.
    """
    made = ClaimPlan(admission := AdmissionCheck(allowance, estimates))
    usual, spare = _offers(capacities, alone=False), _offers(capacities, alone=True)
    in_order = {each.runner for each in capacities if each.runs_in_order}
    horizon, seconds_of = estimates.lookahead.horizon, _Durations(estimates, slots).of
    for position, job in enumerate(candidates):
        is_checked = job.handler not in admission.sure_to_fit
        if is_checked and not admission.has_time_for(job):
            made.refused += 1
            continue
        offers, seconds, at = usual, seconds_of(job), 0
        if slots > 1 and job.runs_alone:
            offers, seconds = spare, horizon
            if not spare:
                made.refused, made.needs_spare_runner = made.refused + 1, True
                continue
        if not offers or (
            (load := offers[0][0])
            and (
                load + seconds > horizon
                or not _may_wait_behind_others(job, offers[0][2] in in_order)
            )
        ):
            made.unplaced = limits.could_start(candidates[position : position + _MOST_UNPLACED])
            break
        if (
            job.is_limited
            and (at := _offer_for(job, offers, horizon - seconds, in_order, limits)) < 0
        ):
            limits.refuse(job)
            made.over_limits.append(job)
            continue
        if is_checked and not admission.take_memory_for(job):
            made.refused += 1
            if allowance.none_may_pass:
                break
            continue
        load, _, runner, _ = offers[at]
        if load and job.attempts + 1 == job.max_attempts:
            job.needs_permit, job.runner = True, runner
            seconds += estimates.lookahead.permit
        if job.is_limited:
            job.runner = runner if runner in in_order and may_claim_ahead(job.limits) else None
            limits.take(job, job.runner)
        _assign(made, offers, at, job, seconds)
        made.last = job
    made.has_idle_runner = bool(usual) and not usual[0][0]
    return made


def is_quick(job: Candidate, estimates: Estimates) -> bool:
    """Whether a runner with one slot may be given it ahead."""
    estimate = estimates.by_handler.get(job.handler)
    is_short = estimate is not None and estimate.typical_seconds < estimates.lookahead.quick
    return is_short and _may_wait_behind_others(job, in_order=True)


class _Durations:
    """What a job adds to a runner's load."""

    def __init__(self, estimates: Estimates, slots: int) -> None:
        self._slow, self._quick = estimates.lookahead.horizon, estimates.lookahead.quick
        self._by_handler = {
            handler: it.typical_seconds / slots
            for handler, it in estimates.by_handler.items()
            if it.typical_seconds < estimates.lookahead.quick_for(slots)
        }

    def of(self, job: Candidate) -> float:
        """A handler never seen counts as slow: it fits behind nothing, and nothing behind it."""
        seconds = 0.0 if job.is_dry_run else self._by_handler.get(job.handler, self._slow)
        seconds += job.payload_size * _SECONDS_PER_BYTE
        return (
            _QUICKEST if seconds < _QUICKEST else seconds if seconds < self._quick else self._slow
        )


def _offers(capacities: Sequence[Capacity], alone: bool) -> list[_Offer]:
    return sorted(
        (each.load, -each.free, each.runner, 1 if alone else each.room)
        for each in capacities
        if each.runs_jobs_alone is alone
    )


def _may_wait_behind_others(job: Candidate, in_order: bool) -> bool:
    """Not if claiming it does what only starting should: free a unique key, or skip another job.

    A last attempt needs a permit, for which only a runner with one slot can wait.
    """
    if job.key_to_free or (job.limits and not may_claim_ahead(job.limits)):
        return False
    has_saved = (job.step_flags or 0) & HAS_SAVED  # then its attempts would not show the permit
    attempts_left = job.max_attempts - job.attempts
    return attempts_left > 1 or (attempts_left == 1 and in_order and not has_saved)


def _offer_for(
    job: Candidate, offers: list[_Offer], most_load: float, in_order: set[int], limits: LimitCheck
) -> int:
    """The position of the lightest runner if the job's limits allow, or else of one with its slots.

    It is -1 if there is none.
    """
    load, _, runner, _ = offers[0]
    lightest = runner if runner in in_order else None
    keeps_others_out = load > _HANDOVER_SECONDS and limits.takes_a_contended_slot(job, lightest)
    if not keeps_others_out and limits.allows(job, lightest):
        return 0
    if not (in_order and _may_wait_behind_others(job, in_order=True)):
        return -1
    holders = limits.own_holders(job)
    fitting = (
        (offer, at)
        for at, offer in enumerate(offers if holders else ())
        if offer[2] in holders and offer[2] in in_order and offer[0] <= most_load
    )
    return min(fitting, default=(None, -1))[1]


def _assign(made: ClaimPlan, offers: list[_Offer], at: int, job: Candidate, seconds: float) -> None:
    load, shortfall, runner, room = offers[at]
    if (assignment := made.assignments.get(runner)) is None:
        assignment = made.assignments[runner] = Assignment([], 0.0)
    assignment.jobs.append(job)
    assignment.seconds += seconds
    rest = (
        (0.0, shortfall + 1, runner, room - 1)
        if shortfall < -1
        else (load + seconds, 0, runner, room - 1)
    )
    if at:
        offers[at : at + 1] = [rest] if room > 1 else []
        heapq.heapify(offers)
    elif room > 1:
        heapq.heapreplace(offers, rest)
    else:
        heapq.heappop(offers)
