"""Raising an exception inside a running job, and nowhere else."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from queuety.model.errors import TimeoutException

# Not SIGALRM, which jobs and test runners use for themselves.
INTERRUPT_SIGNAL = signal.SIGUSR2


class JobStopped(BaseException):
    """Raised in a job that was cancelled. Not an Exception, so that a catch-all lets it pass."""


def timeout_message(timeout: float) -> str:
    return f"the job ran past its timeout of {timeout:g} s"


class Interrupter:
    """The handler of the interrupt signal, and the clock of the attempt that it may interrupt."""

    def __init__(self) -> None:
        self.armed = False
        self.fired = False
        self.timeout = 0.0
        self.started_at = 0.0
        self._held_off = False
        self._missed = False

    def start_clock(self, timeout: float) -> None:
        self.started_at = time.monotonic()
        self.timeout = timeout

    def is_overdue(self) -> bool:
        return 0 < self.timeout <= time.monotonic() - self.started_at

    def on_signal(self, signum: int = 0, frame: object = None) -> None:
        if self._held_off:
            self._missed = True
        elif self.armed:
            self.armed, self.fired = False, True  # once only, so that clean-up code can finish
            if self.is_overdue():
                raise TimeoutException(timeout_message(self.timeout))
            raise JobStopped

    @contextmanager
    def held_off(self) -> Iterator[None]:
        """Put off any interrupt until the end of something that must not be cut in half."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        self._held_off, self._missed = True, False
        try:
            yield
        finally:
            self._held_off = False
        if self._missed:
            self.on_signal()
