"""How many runners a pool should have."""

import math
import time

from queuety.model.text import plural

_BACKLOG_SECONDS = 0.2  # a burst that is over sooner is not worth starting a process for


class Scaling:
    def __init__(self, fewest: int, most: int, slots: int = 1) -> None:
        self.fewest = fewest
        self.most = most
        self.slots = slots  # of each
        self._backlog_since = math.inf

    def __str__(self) -> str:
        fewest = "" if self.fewest == self.most else f"{self.fewest} to "
        slots = "" if self.slots == 1 else f" of {self.slots:,} jobs at once"
        return f"{fewest}{plural(self.most, 'runner')}{slots}"

    def growth(self, size: int, backlog: int, affordable: float) -> int:
        """At most a doubling, given how many jobs found no runner and how many would fit memory."""
        now = time.monotonic()
        self._backlog_since = min(self._backlog_since, now) if backlog else math.inf
        if now - self._backlog_since < _BACKLOG_SECONDS:
            return 0
        return int(max(min(backlog, size, self.most - size, affordable), 0))
