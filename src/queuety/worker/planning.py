"""Planning a claim: which runner gets which jobs. Pure, so it is tested with no database."""

import heapq
from collections.abc import Mapping, Sequence

from msgspec import Struct

from queuety.model.attempts import Candidate, ClaimedJob

HORIZON = 0.025  # seconds of work that a runner is given ahead
MOST_PER_CLAIM = 500  # for one runner

_QUICKEST = HORIZON / 1000
_SECONDS_PER_BYTE = 1e-8  # so that large payloads are not claimed by the hundred


class Opening(Struct, frozen=True):
    """A runner that can take more."""

    runner: int
    load: float  # the seconds of work that it has; 0 is a free slot
    room: int  # the most jobs that it may be given


class Assignment(Struct):
    jobs: list[Candidate]
    seconds: float


class Delivery(Struct):
    """What was claimed for one runner."""

    runner: int
    jobs: list[ClaimedJob]
    seconds: float = 0.0  # expected of them all
    are_hooks: bool = False


def plan(
    candidates: Sequence[Candidate], openings: Sequence[Opening], durations: Mapping[str, float]
) -> dict[int, Assignment]:
    """Deal jobs to the least loaded runner, stopping at the first that fits nowhere.

    Passing over that job would let later ones overtake it.
    """
    assignments = {each.runner: Assignment([], 0.0) for each in openings}
    lightest = sorted((each.load, each.runner, each.room) for each in openings)
    for job in candidates:
        if not lightest:
            break
        load, runner, room = lightest[0]
        cost = _cost(job, durations)
        if load and (load + cost > HORIZON or _needs_free_slot(job)):
            break
        assignment = assignments[runner]
        assignment.jobs.append(job)
        assignment.seconds += cost
        if room > 1:
            heapq.heapreplace(lightest, (load + cost, runner, room - 1))
        else:
            heapq.heappop(lightest)
    return {runner: each for runner, each in assignments.items() if each.jobs}


def remember(durations: dict[str, float], handler: str, seconds: float) -> None:
    """Keep a moving average of how long the handler takes."""
    average = durations.get(handler, seconds)
    durations[handler] = average + (min(seconds, 10 * HORIZON) - average) / 8


def _cost(job: Candidate, durations: Mapping[str, float]) -> float:
    """A handler never seen counts as slow: it fits behind nothing, and nothing behind it."""
    seconds = durations.get(job.handler, HORIZON) + job.payload_size * _SECONDS_PER_BYTE
    return _QUICKEST if seconds < _QUICKEST else HORIZON if seconds > HORIZON else seconds


def _needs_free_slot(job: Candidate) -> bool:
    """Whether claiming it does something that only starting it should.

    If the machine died, a last attempt would be buried without having run.
    """
    return job.attempts + 1 >= job.max_attempts or job.key_to_free is not None
