"""The signals that ask a worker to stop, and what they do to its running jobs."""

import logging
import math
import signal
import time
from collections.abc import Callable, Mapping

from queuety.model.attempts import Outcome, Verdict
from queuety.model.errors import TimeoutException, WorkerLost
from queuety.running.signals import PROGRAMS_SIGNALLED, signals_to_handle

log = logging.getLogger("queuety")

_TOGETHER_SECONDS = 1.0  # within which one signal reaches every process
_NOT_FROM_A_PROGRAM = (TimeoutException.__name__, WorkerLost.__name__)


class StopSignals:
    def __init__(self) -> None:
        self.received: list[signal.Signals] = []
        self._first_at = math.inf
        self._programs_signalled_at = -math.inf

    @property
    def skips_the_wait(self) -> bool:
        """SIGHUP does not count: a terminal and its shell each send one, and systemd may too."""
        return sum(it != signal.SIGHUP for it in self.received) > 1

    def handlers(self) -> Mapping[signal.Signals, Callable[[int], None]]:
        stops = dict.fromkeys(signals_to_handle(), self._note_stop)
        return stops | {PROGRAMS_SIGNALLED: self._note_programs_signalled}

    def spare_attempt(self, outcome: Outcome) -> Outcome:
        """Give back a failed job, if the signal that stops us may have ended its program."""
        if (
            self._programs_signalled_at < self._first_at - _TOGETHER_SECONDS
            or outcome.verdict is not Verdict.FAILED
            or (outcome.fault and outcome.fault.type_name in _NOT_FROM_A_PROGRAM)
        ):
            return outcome
        log.info("giving back job %d, which failed in the stop: %s", outcome.job_id, outcome.fault)
        return Outcome.given_back(outcome.job_id, outcome.claim)

    def _note_stop(self, number: int) -> None:
        self._first_at = min(self._first_at, time.monotonic())
        self.received.append(signal.Signals(number))

    def _note_programs_signalled(self, number: int) -> None:
        self._programs_signalled_at = time.monotonic()
