"""What a worker says about its jobs."""

import logging
import time
from collections.abc import Iterable

from queuety.model.changes import Change
from queuety.model.statuses import State
from queuety.model.text import plural

_log = logging.getLogger("queuety")

_NAMED_PER_SECOND = 20  # any more completions are only counted


class Journal:
    def __init__(self) -> None:
        self._second_began = 0.0
        self._completed = 0

    def record(self, changes: Iterable[Change]) -> None:
        if time.monotonic() - self._second_began >= 1:
            self.flush()
        for change in changes:
            if change.state is State.COMPLETED:
                self._completed += 1
                if self._completed > _NAMED_PER_SECOND:
                    continue
            _describe(change)

    def flush(self) -> None:
        if self._completed > _NAMED_PER_SECOND:
            _log.info("completed %s", plural(self._completed - _NAMED_PER_SECOND, "more job"))
        self._second_began, self._completed = time.monotonic(), 0


def _describe(change: Change) -> None:
    job = change.job
    name = f"job {job.id} ({job.handler})"
    log = logging.LoggerAdapter(_log, {"job_id": job.id, "job_name": job.handler})
    if change.fault:
        detail = change.fault.traceback.rstrip() or change.error
        attempt = f"attempt {job.attempts} of {job.max_attempts}"
        if change.state is State.BURIED:
            log.error("%s was buried on %s: %s", name, attempt, detail)
        else:
            log.warning("%s failed %s, and waits %g s: %s", name, attempt, change.wait, detail)
    elif change.unknown and job.unknown_for is None:
        log.warning("%s will be offered again in %g s: %s", name, change.wait, change.error)
    elif change.options:
        log.warning("%s shared a process that crashed or froze, and will run again alone", name)
    elif change.state in (State.COMPLETED, State.CANCELLED, State.BURIED):
        was_skipped = change.state is State.COMPLETED and job.state is not State.RUNNING
        log.info(
            "%s %s", name, "was skipped, as it overlapped" if was_skipped else change.state.status
        )
