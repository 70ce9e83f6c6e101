"""What a worker says about its jobs."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import COMPLETED, State
from queuety.model.text import plural
from queuety.runner.failure_reports import FailedAttempt, report_from_elsewhere

log = logging.getLogger("queuety")

_NAMED_PER_SECOND = 20  # any more completions are only counted


class JobLog:
    def __init__(self, on_failure: Callable[[Change], None]) -> None:
        self._on_failure = on_failure
        self._second_began = 0.0
        self._completed = 0
        self._lock = threading.Lock()

    def record(self, changes: Iterable[Change], failed_runs: Iterable[str]) -> None:
        with self._lock:
            self._record(changes, failed_runs)

    def _record(self, changes: Iterable[Change], failed_runs: Iterable[str]) -> None:
        if time.monotonic() - self._second_began >= 1:
            self.flush()
        for change in changes:
            if change.state is COMPLETED:
                self._completed += 1
                if self._completed > _NAMED_PER_SECOND:
                    continue
            (self._on_failure if change.fault else _describe)(change)
        for failure in failed_runs:
            log.error("%s", failure)

    def flush(self) -> None:
        if self._completed > _NAMED_PER_SECOND:
            log.info("completed %s", plural(self._completed - _NAMED_PER_SECOND, "more job"))
        self._second_began, self._completed = time.monotonic(), 0


def _describe(change: Change) -> None:
    job = change.job
    if change.unknown and job.unknown_for is None:
        _log_change(
            logging.WARNING, change, f"will be offered again in {change.wait:g} s: {change.error}"
        )
    elif change.throttle:
        _log_change(logging.INFO, change, f"was throttled for {change.throttle:g} s")
    elif change.must_run_alone:
        _log_change(
            logging.WARNING,
            change,
            "was in a process that crashed or froze, and will run again alone",
        )
    elif change.state is COMPLETED and job.state is not State.RUNNING:
        _log_change(logging.INFO, change, "was skipped, as it overlapped")
    elif change.state in (COMPLETED, State.CANCELLED, State.BURIED):
        _log_change(logging.INFO, change, change.state.status)


def _log_change(level: int, change: Change, what_happened: str) -> None:
    job = change.job
    extra = {"job_id": job.id, "job_name": job.handler}
    log.log(level, "job %d (%s) %s", job.id, job.handler, what_happened, extra=extra)


def report_here(change: Change) -> None:
    """For a process that has the app's logging itself."""
    if not change.is_reported:
        report_from_elsewhere(FailedAttempt.of(change))
