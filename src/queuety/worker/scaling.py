"""How many runners a pool should have."""

import math
import time

_BACKLOG_SECONDS = 0.2  # a burst that is over sooner is not worth starting a process for


class Scaling:
    def __init__(self, fewest: int, most: int) -> None:
        self.fewest = fewest
        self.most = most
        self._backlog_since = math.inf

    def __str__(self) -> str:
        if self.fewest == self.most:
            return f"{self.most} runner{'' if self.most == 1 else 's'}"
        return f"{self.fewest} to {self.most} runners"

    def growth(self, size: int, backlog: int, affordable: float) -> int:
        """At most a doubling, given how many jobs found no runner and how many would fit memory."""
        now = time.monotonic()
        self._backlog_since = min(self._backlog_since, now) if backlog else math.inf
        if now - self._backlog_since < _BACKLOG_SECONDS:
            return 0
        return int(max(min(backlog, size, self.most - size, affordable), 0))
