"""Taking turns at the database, so that heartbeats and all the maintenance need one connection.

Nothing depends on it for being correct. So a step that is slow loses its turn to the next, which
then uses another connection.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

SLOW_SECONDS = 0.25


class DatabaseTurns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holder: object = None
        self._slow_at = 0.0

    @contextmanager
    def take(self, max_wait: float = math.inf) -> Iterator[None]:
        """Wait until nobody has the turn, or whoever has it has become slow."""
        deadline, holder = time.monotonic() + max_wait, object()
        with self._changed:
            while self._holder and (left := min(self._slow_at, deadline) - time.monotonic()) > 0:
                self._changed.wait(left)
            self._holder, self._slow_at = holder, time.monotonic() + SLOW_SECONDS
        try:
            yield
        finally:
            with self._changed:
                if self._holder is holder:
                    self._holder = None
                    self._changed.notify()
