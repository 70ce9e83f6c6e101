"""Work that is repeated on threads of its own, so that a slow database delays no deadline."""

import logging
import math
import threading
import time
from collections.abc import Callable

from queuety.model.errors import DatabaseError
from queuety.supervisor.maintenance.database_turns import DatabaseTurns

log = logging.getLogger("queuety")

# Does a bounded piece of work, and returns the seconds until it should be called again.
RepeatedCall = Callable[[], float]

_AFTER_FAILURE = 0.25


class Background:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._turns = DatabaseTurns()

    def repeat(self, name: str, step: RepeatedCall, *, first_in: float = 0.0) -> None:
        thread = threading.Thread(
            target=self._repeat, args=(name, step, first_in), name=f"queuety {name}", daemon=True
        )
        self._threads.append(thread)
        thread.start()

    def repeat_in_turn(
        self, name: str, step: RepeatedCall, *, first_in: float = 0.0, max_wait: float = math.inf
    ) -> None:
        """For a step that uses the database. `max_wait` is the longest that others may delay it."""

        def in_turn() -> float:
            with self._turns.take(max_wait):
                return 0.0 if self.stopping.is_set() else step()

        self.repeat(name, in_turn, first_in=first_in)

    def stop(self, max_wait: float | None = None) -> None:
        self.stopping.set()
        deadline = time.monotonic() + (max_wait or 0.0)
        for thread in self._threads:
            thread.join(max_wait and max(deadline - time.monotonic(), 0.0))

    def _repeat(self, name: str, step: RepeatedCall, pause: float) -> None:
        failing = False
        while not self.stopping.wait(pause):
            try:
                pause, failing = step(), False
            except Exception as error:
                if not failing:
                    expected = isinstance(error, DatabaseError)
                    log.warning("the %s failed: %s", name, error, exc_info=not expected)
                pause, failing = _AFTER_FAILURE, True
