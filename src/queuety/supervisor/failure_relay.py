"""Getting each failure to the console once, and to the app's own logging once.

A runner reports the failures that it sees. The rest, such as crashes, wait here for a runner, since
only runners have the app's handlers.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable

from msgspec import Struct

from queuety.model.jobs.state_machine import Change
from queuety.runner.failure_reports import FailedAttempt
from queuety.runner.log_format import log_to_console

log = logging.getLogger("queuety")

_AT_ONCE = 20
_MOST_TRIES = 3  # in case the report itself is what kills the runners


class Unreported(Struct):
    attempt: FailedAttempt
    is_printed: bool
    tries: int = 0


class FailureRelay:
    def __init__(self, wake: Callable[[], None]) -> None:
        self.app_logs_to_console = False
        self.waiting: deque[Unreported] = deque()
        self._wake = wake

    def add(self, change: Change) -> None:
        """From any thread."""
        attempt = FailedAttempt.of(change)
        if prints := not self.app_logs_to_console:
            log_to_console(attempt.record())
        if not change.is_reported:
            self.waiting.append(Unreported(attempt, prints))
            self._wake()

    def take(self) -> list[Unreported]:
        return [self.waiting.popleft() for _ in range(min(len(self.waiting), _AT_ONCE))]

    def put_back(self, failures: list[Unreported]) -> None:
        """Their runner has died."""
        for it in failures:
            it.tries += 1
        self.waiting.extendleft(it for it in reversed(failures) if it.tries < _MOST_TRIES)
        _print(it for it in failures if it.tries >= _MOST_TRIES)

    def give_up(self) -> None:
        """No runner will come."""
        while self.waiting:
            _print(self.take())


def _print(failures: Iterable[Unreported]) -> None:
    for it in failures:
        if not it.is_printed:
            log.handle(it.attempt.record())
