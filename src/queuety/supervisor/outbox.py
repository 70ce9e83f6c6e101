"""What the runners have reported and the database has yet to be told."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from queuety.model.byte_limits import count_within
from queuety.model.flow.throttles import RecentThrottles
from queuety.model.jobs.attempts import Claim, ClaimedJob, Outcome, RateStart, Verdict
from queuety.model.jobs.claim_tokens import UNCLAIMED
from queuety.model.limits.limit import START_WITHIN, start_margin
from queuety.model.output.writes import size_of
from queuety.supervisor.dry_runs import DryRuns
from queuety.supervisor.pending_calls import PendingCalls
from queuety.supervisor.pending_output import PendingOutput

MOST_BYTES = 8 << 20  # of the results that one exchange stores, beyond the last of them
_SMALL_RESULT = 200  # bytes
_COMPLETED = Verdict.COMPLETED  # on Python 3.11 it is slow to look a member up


class Reports(NamedTuple):
    outcomes: Sequence[Outcome]
    progress: dict[Claim, bytes]
    starts: dict[Claim, RateStart]


class Outbox:
    def __init__(self) -> None:
        self.outcomes: list[Outcome] = []
        self.deferred: list[Outcome] = []  # told once, but another transaction was in the way
        self.refused: list[Outcome] = []  # told once, but they could not be stored
        self.taken_back_from: set[int] = set()  # the runners whose unstarted jobs are in `outcomes`
        self.progress: dict[Claim, bytes] = {}
        self.starts: dict[Claim, RateStart] = {}
        self.calls = PendingCalls()
        self.output = PendingOutput()
        self.dry_runs = DryRuns()
        self.throttles = RecentThrottles()
        self.has_new_throttles = False  # for which the runners' jobs have not been looked through
        self.permits_wanted: dict[Claim, float] = {}  # each with when it was asked for
        self.last_attempts: list[Outcome] = []  # not yet settled; see `permits.py`
        self.size = 0  # of the results and the output in `outcomes`
        self.awaited: set[int] | None = None  # what jobs in `wait` need; None if none is waiting
        self.since = math.inf  # when the oldest of these reports came

    def claims(self) -> set[Claim]:
        return {(it.job_id, it.claim) for it in self.refused + self.deferred + self.outcomes}

    def add(self, outcome: Outcome) -> None:
        if outcome.claim == UNCLAIMED:
            self.dry_runs.outcomes.append(outcome)
            return
        if not self.outcomes:
            self.since = min(self.since, time.monotonic())
        self.outcomes.append(outcome)
        self.output.attach_to(outcome)
        if outcome.result or outcome.steps:
            self.size += _size_of(outcome)
        if self.starts and (claim := (outcome.job_id, outcome.claim)) in self.starts:
            limits, at = self.starts[claim]
            self.starts[claim] = RateStart(limits, min(at, time.monotonic()))

    def give_back(self, job: ClaimedJob) -> None:
        self.add(job.given_back())

    def note_throttles(self, seconds_left: Mapping[str, float]) -> None:
        self.throttles.add(seconds_left)
        self.has_new_throttles = True

    def note_throttle_of(self, job: ClaimedJob, seconds: float) -> None:
        self.throttles.add_for(job, seconds)
        self.has_new_throttles, self.since = True, 0.0

    def note_progress(self, claim: Claim, data: bytes) -> None:
        self.since = min(self.since, time.monotonic())
        self.progress[claim] = data

    def note_last_attempt(self, outcome: Outcome) -> None:
        """A large outcome is not written again and again, but settled without delay."""
        if outcome.fault or outcome.steps or len(outcome.result or b"") > _SMALL_RESULT:
            self.since = 0.0
        else:
            self.last_attempts.append(outcome)

    def postpone_start(self, job: ClaimedJob, now: float) -> None:
        """It is still being imported or built, and must go on counting against its rate."""
        self.starts[job.id, job.claim] = RateStart(job.limits, now + START_WITHIN)

    def note_start(self, job: ClaimedJob, now: float) -> None:
        self.since = min(self.since, now)
        self.starts[job.id, job.claim] = RateStart(job.limits, now + start_margin(job.limits))

    def note_awaited(self, ready: list[int]) -> None:
        self.since = min(self.since, time.monotonic())
        self.awaited = {*(self.awaited or ()), *ready}

    def take_permits_wanted(self) -> set[Claim]:
        taken, self.permits_wanted = self.permits_wanted, {}
        return set(taken)

    def take_awaited(self) -> list[int] | None:
        taken, self.awaited = self.awaited, None
        return None if taken is None else sorted(taken)

    @property
    def is_full(self) -> bool:
        return self.size > 2 * MOST_BYTES

    def take(self) -> Reports:
        """All but the newest outcomes, if their results are too large for one exchange."""
        count = self._that_fit()
        outcomes, rest = self.outcomes[:count], self.outcomes[count:]
        taken = Reports(self.refused + self.deferred + outcomes, self.progress, self.starts)
        self.refused, self.deferred, self.outcomes = [], [], rest
        self.progress, self.starts = {}, {}
        self.size = sum(map(_size_of, rest))
        self.since = 0.0 if rest else math.inf
        if not rest:
            self.taken_back_from.clear()
        return taken

    def take_completed(self, fewest: int) -> Reports | None:
        """Those that can be stored apart from the other reports, if there are that many."""
        if len(self.outcomes) < fewest or self.progress or self.size > MOST_BYTES:
            return None
        others = [it for it in self.outcomes if it.verdict is not _COMPLETED]
        if len(self.outcomes) - len(others) < fewest:
            return None
        completed = [it for it in self.outcomes if it.verdict is _COMPLETED]
        self.outcomes, self.size = others, 0
        claims = [(it.job_id, it.claim) for it in completed] if self.starts else []
        return Reports(
            completed, {}, {it: self.starts.pop(it) for it in claims if it in self.starts}
        )

    def put_back(self, reports: Reports) -> None:
        for outcome in reports.outcomes:
            self.add(outcome)
        for claim in reports.progress.keys() - self.progress.keys():
            self.note_progress(claim, reports.progress[claim])
        self.starts |= reports.starts

    def _that_fit(self) -> int:
        if self.size <= MOST_BYTES:
            return len(self.outcomes)
        return count_within(map(_size_of, self.outcomes), MOST_BYTES)


def _size_of(outcome: Outcome) -> int:
    return len(outcome.result or b"") + (size_of(outcome.steps.output) if outcome.steps else 0)
