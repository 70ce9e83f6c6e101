"""Recovering the jobs of dead workers, without mistaking an outage for their death.

When the database has been locked or away, every heartbeat looks old. So a silent worker is not yet
taken for dead. Its heartbeat must stay the same through a probation in which our own writes
succeed, so that its writes could have too.
"""

import logging
import time
from collections.abc import Callable, Collection

from queuety.model.heartbeats import probation_for
from queuety.model.jobs.state_machine import Change
from queuety.model.text import plural
from queuety.store import uncommitted_jobs, workers
from queuety.store.db.database import Database
from queuety.store.workers import SilentWorker
from queuety.supervisor.bad_rows import BadRows
from queuety.supervisor.job_log import report_here
from queuety.supervisor.maintenance.cleanup import repair
from queuety.supervisor.maintenance.heartbeat import Heartbeat

log = logging.getLogger("queuety")

OnFailure = Callable[[Change], None]

_PROBE_SECONDS = 0.2
_QUIET_SECONDS = 1.0


class Recovery:
    def __init__(self, database: Database, heartbeat: Heartbeat, on_failure: OnFailure) -> None:
        self.recovered = 0
        self._on_failure = on_failure
        self.on_probation: dict[SilentWorker, float] = {}  # each with the seconds counted so far
        self._database = database
        self._heartbeat = heartbeat
        self._bad_rows = BadRows(database)
        self._last_write = 0.0

    def step(self, only: Collection[SilentWorker] | None = None) -> float:
        earlier, self.on_probation = self.on_probation, {}  # if this fails, all start again
        silent_workers = [
            silent
            for silent in self._database.read(workers.silent_workers)
            if silent.id != self._heartbeat.worker.id and (only is None or silent in only)
        ]
        self._heartbeat.recovery_problems = self._bad_rows.problems() if silent_workers else ()
        if not silent_workers:
            return _QUIET_SECONDS
        self._heartbeat.beat()
        now = time.monotonic()
        gap, self._last_write = now - self._last_write, now
        for silent in silent_workers:
            probation = probation_for(silent.stale_timeout or self._heartbeat.worker.stale_timeout)
            # While our heartbeat waited for the database, the silent worker's may have waited too.
            # So that time does not count, and a long wait starts the probation again.
            goes_on = silent in earlier and gap <= probation
            watched = earlier[silent] + min(gap, _PROBE_SECONDS) if goes_on else 0.0
            if watched >= probation:
                self._recover(silent)
            else:
                self.on_probation[silent] = watched
        return _PROBE_SECONDS

    def _recover(self, silent: SilentWorker) -> None:
        changes = self._bad_rows.write(workers.recover, silent)
        for change in changes:
            if change.fault:
                self._on_failure(change)
        if count := len(changes):
            self.recovered += count
            log.warning("recovered %s from a worker that had gone silent", plural(count, "job"))


class AbandonedDispatches:
    """Buries the jobs of a process that died before it could say how their transaction ended.

    A lease must be seen to have run out twice, since after an outage every one has.
    """

    def __init__(self, database: Database, stale_timeout: float, on_failure: OnFailure) -> None:
        self._database = database
        self._on_failure = on_failure
        self._probation = probation_for(stale_timeout)
        self._expired: set[str] = set()

    def step(self) -> float:
        earlier, self._expired = self._expired, set()  # if this fails, all start again
        tokens = self._database.read(uncommitted_jobs.abandoned)
        _bury_abandoned(self._database, tokens & earlier, self._on_failure)
        self._expired = tokens - earlier
        return self._probation


def _bury_abandoned(database: Database, tokens: Collection[str], on_failure: OnFailure) -> int:
    changes = [it for token in tokens for it in database.write(uncommitted_jobs.bury, token)]
    for change in changes:
        on_failure(change)
    if count := len(changes):
        log.warning("buried %s whose transaction was never reported", plural(count, "job"))
    return count


def recover_now(database: Database, stale_timeout: float) -> int:
    """Watch the silent workers through their probation, and return how many jobs were recovered."""
    while _bury_abandoned(database, database.read(uncommitted_jobs.abandoned), report_here):
        pass
    repair(database)
    silent_workers = database.read(workers.silent_workers)
    if not silent_workers:
        return 0
    heartbeat = Heartbeat(database, (), stale_timeout)
    recovery = Recovery(database, heartbeat, report_here)
    try:
        while (pause := recovery.step(only=silent_workers)) and recovery.on_probation:
            time.sleep(pause)
    finally:
        heartbeat.leave()
    return recovery.recovered
