"""Watching over a runner with several slots, where one job's trouble must not cost the others."""

import math
import time

from queuety.model.attempts import ClaimedJob, Outcome, Verdict
from queuety.running.protocol import Finished, Interrupted, Stop
from queuety.worker.admission import Need
from queuety.worker.handle import SAMPLE_SECONDS, RunnerHandle, deadline_of
from queuety.worker.ledger import Ledger
from queuety.worker.planning import remember
from queuety.worker.process import RunnerProcess

_SCAN_SECONDS = 0.01  # between looks at every job's deadline


class SharedHandle(RunnerHandle):
    def __init__(self, number: int, process: RunnerProcess, ledger: Ledger, slots: int) -> None:
        super().__init__(number, process, ledger, slots)
        self._stop_by: dict[int, float] = {}  # by ticket: when the process goes, if the job has not
        self._reached: dict[int, str | None] = {}  # those that heard, each with its thread's stack
        self._scan_at = self._sample_at = 0.0
        self._crowd = 0  # the most jobs that have run at once since it was last idle

    def _stop(self, ticket: int, now: float, grace: float) -> None:
        if ticket not in self._stop_by:
            self._stop_by[ticket] = now + grace
            self.process.send(Stop(ticket))

    def _note_interrupt(self, report: Interrupted) -> None:
        if report.ticket in self._stop_by:
            self._reached[report.ticket] = report.stack
            if report.stack is not None:
                self._doom(kill_at=self._stop_by[report.ticket])

    def _finish(self, report: Finished) -> None:
        self._stop_by.pop(report.ticket, None)
        self._reached.pop(report.ticket, None)
        super()._finish(report)

    def _watch_jobs(self, now: float, grace: float) -> float:
        if not self.jobs:
            return math.inf
        if now < self._scan_at:
            return self._scan_at
        self._scan_at, moments = now + _SCAN_SECONDS, [math.inf]
        for ticket, started in self._running.items():
            if now < (deadline := deadline_of(started)):
                moments.append(deadline)
            else:
                self._stop(ticket, now, grace)
        if now >= (stop_by := min(self._stop_by.values(), default=math.inf)):
            self._doom(kill_at=now)
        return min(stop_by, *moments)

    def _blame(self, ending: str) -> list[Outcome]:
        """A job that never heard its stop may be the victim of one that holds the loop or GIL."""
        now = time.monotonic()
        was_deaf = any(now >= at and it not in self._reached for it, at in self._stop_by.items())
        is_mystery = was_deaf or not self._killed
        has_company = len(self._running) > 1
        outcomes = []
        for ticket, started in self._running.items():
            is_overdue = ticket in self._stop_by and now >= deadline_of(started)
            if is_overdue and (ticket in self._reached or not (is_mystery and has_company)):
                outcomes.append(self._timeout(started, ending, self._reached.get(ticket)))
            elif is_mystery and has_company:
                outcomes.append(self._cut_short(started, Verdict.SUSPECTED))
            elif not self._killed:
                outcomes.append(self._crash(started, ending))
        return outcomes

    def _learn(self, job: ClaimedJob, seconds: float) -> None:
        """Nobody can say which job took what, so each is taken to have had an equal share."""
        remember(self._ledger.durations, job.handler, seconds)
        self._crowd = max(self._crowd, len(self._running) + 1)
        share = self.process.memory.growth / self._crowd
        self._ledger.history.record(job.handler, job.limits, Need(seconds, share))

    def _sample_memory(self, now: float) -> float:
        if not self.jobs:
            if self.process.memory.growth:
                self.process.memory.restart()
                self._crowd = 0
            return math.inf
        if now >= self._sample_at:
            self._sample_at = now + 2 * SAMPLE_SECONDS
            self._crowd = max(self._crowd, len(self._running))
            self.process.memory.sample()
        return self._sample_at
