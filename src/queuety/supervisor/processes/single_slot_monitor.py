"""Watching over a runner with one slot, whose process stands or falls with its job."""

import math
import time
from collections.abc import Container
from itertools import islice

from queuety.model.jobs.attempts import Claim, Outcome
from queuety.model.jobs.claim_tokens import needs_permit
from queuety.runner.protocol import Interrupted, Permit, Started, WantsPermit
from queuety.supervisor.claim_planning import ClaimedBatch
from queuety.supervisor.processes.runner_monitor import SAMPLE_SECONDS, RunnerMonitor, deadline_of

_REPEAT_INTERRUPT_SECONDS = 0.05  # in case one came just before the job could be interrupted
_MEASURED_SECONDS = 0.02  # a quicker job has had no time to take much memory


class SingleSlotMonitor(RunnerMonitor):
    _sampled_at = 0.0
    _interrupt_at = math.inf
    _permits_until = 0  # only a job with an earlier ticket may need a permit
    _awaits_permit = 0  # for the job with this ticket

    @property
    def will_soon_want_a_permit(self) -> bool:
        """Its job is about as quick as a commit, and the next one needs a permit."""
        if self._awaits_permit or self._pace > 2 * self._estimates.lookahead.permit:
            return False
        return any(needs_permit(job.claim) for job in islice(self.jobs.values(), 1, 2))

    @property
    def read_delay(self) -> float:
        may_ask = self._permits_until and next(iter(self.jobs), math.inf) < self._permits_until
        return 0.0 if may_ask else super().read_delay

    def accept(self, batch: ClaimedBatch, start_by: float) -> bool:
        is_accepted = super().accept(batch, start_by)
        if is_accepted and any(map(needs_permit, {job.claim for job in batch.jobs})):
            self._permits_until = self._next_ticket
        return is_accepted

    def take_back(self) -> None:
        super().take_back()
        self._answer(is_granted=False)

    def answer_permit(self, asked: Container[Claim], permitted: Container[Claim]) -> None:
        if job := self.jobs.get(self._awaits_permit):
            if (job.id, job.claim) in permitted:
                self._answer(is_granted=True)
            elif (job.id, job.claim) in asked:
                self.take_back()

    @property
    def _current(self) -> Started | None:
        return next(iter(self._running.values()), None)

    def _note_own_report(self, report: Interrupted | WantsPermit) -> None:
        self._awaits_permit = report.ticket
        if job := self.jobs.get(report.ticket):
            self._outbox.permits_wanted[job.id, job.claim] = time.monotonic()
        else:  # it has been taken back
            self._answer(is_granted=False)

    def _answer(self, is_granted: bool) -> None:
        if self._awaits_permit:
            self._awaits_permit, self._between_jobs_since = 0, time.monotonic()
            self.process.send(Permit(is_granted))

    def _is_held_up(self) -> bool:
        return bool(self._awaits_permit) or super()._is_held_up()

    def _takes_more(self) -> bool:
        return super()._takes_more() and not self.awaits_hooks_of

    def _stop(self, ticket: int, now: float, grace: float) -> None:
        self.take_back()
        # The last ticket that it took is the only job that it can still be running.
        is_running = ticket == max(self.jobs) or self.jobs[ticket].is_hook
        if is_running and not self.is_stopping:
            self._interrupt_at = now
            self._schedule_kill(kill_at=now + grace)

    def _watch_jobs(self, now: float, grace: float) -> float:
        if (current := self._current) and not self.is_stopping:
            if now < deadline_of(current):
                return deadline_of(current)
            self.process.ask_for_stack()  # in case it cannot be interrupted
            self._interrupt_at = now
            self._schedule_kill(kill_at=now + grace)
        if now >= self._interrupt_at and self.jobs:
            self.process.interrupt()
            self._interrupt_at = now + _REPEAT_INTERRUPT_SECONDS
        return self._interrupt_at if self.jobs else math.inf

    def _blame(self, ending: str) -> list[Outcome]:
        if not (current := self._current):
            return []
        if self.is_stopping and time.monotonic() >= deadline_of(current):
            return [self._timeout(current, ending, self.process.last_stack(of_a_crash=False))]
        return [] if self._killed else [self._crash(current, ending)]

    def _megabytes_taken(self, seconds: float) -> float:
        return self.process.memory.restart() if seconds > _MEASURED_SECONDS else 0.0

    def _sample_memory(self, now: float) -> float:
        if not (current := self._current):
            return math.inf
        age = now - current.at
        if age > SAMPLE_SECONDS and now > self._sampled_at + min(age / 4, 1.0):
            self._sampled_at = now
            self.process.memory.sample(with_descendants=age > 1.0)
        return now + min(SAMPLE_SECONDS + age / 4, 1.0)
