"""Deciding what becomes of the first jobs of some holds. Pure, so it needs no database."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable

from queuety.model.limits import GATE_LENGTH, Kind, budget_holds, stored_limits
from queuety.model.tally import LimitedJob, Obstacle, Tally

BUSY_SECONDS = 0.01

_FIRST_CALL_PATIENCE = 10.0  # for how long a budget is kept for a job that waits for a rate


class Review:
    def __init__(
        self, jobs: Iterable[LimitedJob], tally: Tally, busy_gates: Container[str]
    ) -> None:
        self.released: list[int] = []
        self.moved: dict[str, list[int]] = defaultdict(list)  # by the hold that they go to
        self.skipped: dict[int, str] = {}  # each with what it would have waited for
        self.nudges: dict[str, float] = {}  # each with the seconds until it is due
        self._actual = tally
        # One for each queue: a job released into a queue that nobody serves must stop no other's.
        self._expected: dict[str, Tally] = defaultdict(tally.copy)
        self._stopped: set[str] = set()
        self._represented: set[str] = set()
        for job in sorted(jobs, key=lambda job: job.rank):
            if job.held_by in self._stopped:
                continue
            if any(gate in busy_gates for gate in stored_limits(job.limits).gates):
                self._stopped.add(job.held_by)
                self.nudge(job.held_by, BUSY_SECONDS)
            else:
                self._consider(job)

    def nudge(self, hold: str, wait: float = 0.0) -> None:
        gate = hold[:GATE_LENGTH]
        self.nudges[gate] = min(wait, self.nudges.get(gate, math.inf))

    def _consider(self, job: LimitedJob) -> None:
        expected = self._expected[job.queue]
        obstacles = list(expected.obstacles(job))
        if not obstacles:
            expected.count(job)
            self.released += [] if job.is_ready else [job.id]
        elif clash := next((it for it in self._actual.obstacles(job) if it.skips), None):
            self.skipped[job.id] = clash.description
        elif job.is_ready:  # whoever tries to claim it will hold it again, and ask for a review
            self._stopped.add(job.held_by)
        elif self._keeps_first_call(job, obstacles):
            self._stopped.add(job.held_by)
            # A little early, so as to be due when the rate's own holds are reviewed.
            self.nudge(job.held_by, max((obstacles[0].wait or 0.0) - BUSY_SECONDS, 0.0))
        else:
            self._hold(job, next((it for it in obstacles if it.hold == job.held_by), obstacles[0]))

    def _keeps_first_call(self, job: LimitedJob, obstacles: list[Obstacle]) -> bool:
        """If it left, lighter jobs would have filled the budget by the time the rate had room."""
        is_brief = (it.wait is not None and it.wait <= _FIRST_CALL_PATIENCE for it in obstacles)
        has_room = all(it.hold != job.held_by for it in obstacles)
        groups = (it.gate for it in stored_limits(job.limits).each if it.kind is Kind.GROUP)
        has_first_call = any(job.held_by.startswith(budget_holds(gate)) for gate in groups)
        return has_first_call and has_room and all(is_brief)

    def _hold(self, job: LimitedJob, obstacle: Obstacle) -> None:
        home = stored_limits(job.limits).home(job.queue)
        if obstacle.wait is not None:
            self.nudge(obstacle.gate, obstacle.wait)
        if job.held_by in (obstacle.hold, home):  # and so is everything behind it
            self._stopped.add(job.held_by)
        else:
            self.nudge(job.held_by)  # those behind it may be free to go
        if job.held_by != obstacle.hold:
            self.moved[home if home in self._represented else obstacle.hold].append(job.id)
        self._represented.add(home)
