"""What running jobs have emitted and spent, until the store is known to have it."""

import math
import time
from collections.abc import Collection, Sequence

from queuety.model.jobs.attempts import Claim, Outcome, Verdict
from queuety.model.output.writes import Write
from queuety.model.steps.store_calls import StepsOutcome, StoreAnswer, StoreCall

_MOST_BYTES = 8 << 20  # that one exchange stores, beyond its last job's
# For each job in an exchange. Its cost goes by the jobs, so with many their writes may gather.
_REST_SECONDS = 0.0003
_LONGEST_REST = 0.1
_BUSY_SECONDS, _REFUSED_SECONDS = 0.01, 0.5


class PendingOutput:
    def __init__(self) -> None:
        self._by_claim: dict[Claim, list[Write]] = {}
        self._rests_until = 0.0  # monotonic
        self._refused_until: dict[Claim, float] = {}

    @property
    def due_at(self) -> float:
        if len(self._by_claim) > len(self._refused_until):
            return self._rests_until
        return min(self._refused_until.values(), default=math.inf)

    @property
    def is_empty(self) -> bool:
        return not self._by_claim

    @property
    def rest_left(self) -> float:
        return max(self._rests_until - time.monotonic(), 0.0)

    def add(self, claim: Claim, write: Write) -> None:
        self._by_claim.setdefault(claim, []).append(write)

    def attach_to(self, outcome: Outcome) -> None:
        """The rest of its job's writes are stored with it, even any that are on their way."""
        if self._by_claim and (writes := self._by_claim.get((outcome.job_id, outcome.claim))):
            outcome.steps = outcome.steps or StepsOutcome()
            outcome.steps.output = writes[:]
            # A job that was cut short may have left a call, which must not overtake its writes.
            if outcome.verdict is Verdict.COMPLETED:
                self.forget((outcome.job_id, outcome.claim))

    def as_calls(self, ahead_of: Collection[StoreCall] = ()) -> list[StoreCall]:
        """Those that are due, and any of the jobs that have made these calls."""
        callers, now = {(it.job_id, it.claim) for it in ahead_of}, time.monotonic()
        room = _MOST_BYTES if now >= self._rests_until else 0
        calls = []
        for claim, writes in self._by_claim.items() if room or callers else ():
            if claim in callers or (room > 0 and self._refused_until.get(claim, 0.0) <= now):
                calls.append(StoreCall(*claim, output=writes[:]))
                room -= calls[-1].size
        return calls

    def note_answers(
        self, calls: Sequence[StoreCall], answers: Sequence[StoreAnswer | None]
    ) -> None:
        now = time.monotonic()
        for call, answer in zip(calls, answers, strict=True):
            if not answer or (claim := (call.job_id, call.claim)) not in self._by_claim:
                continue
            if answer.is_refused:
                self._refused_until[claim] = now + _REFUSED_SECONDS
            elif later := self.forget(claim)[len(call.output) :]:
                self._by_claim[claim] = later  # behind the jobs that had no room
        if calls:
            rest = _BUSY_SECONDS if None in answers else 0.0
            self._rests_until = now + min(max(_REST_SECONDS * len(calls), rest), _LONGEST_REST)

    def forget(self, claim: Claim) -> list[Write]:
        self._refused_until.pop(claim, None)
        return self._by_claim.pop(claim, [])
