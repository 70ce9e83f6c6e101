"""Recovering the jobs of dead workers, without mistaking an outage for their death.

When the database has been locked or away, every heartbeat looks old. So a silent worker is only a
suspect, and is recovered once its heartbeat has stayed the same through a probation in which our
own writes went through, and so its own could have.
"""

import logging
import time
from collections.abc import Collection

from queuety.model.heartbeats import probation_for
from queuety.model.text import plural
from queuety.store import uncommitted, workers
from queuety.store.database import Database
from queuety.store.workers import Suspect
from queuety.worker.chores import repair
from queuety.worker.heartbeat import Heartbeat

log = logging.getLogger("queuety")

_PROBE_SECONDS = 0.2
_LONGEST_GAP = 1.0  # between our writes; any longer, and others may have been shut out too
_QUIET_SECONDS = 1.0


class Recovery:
    def __init__(self, database: Database, heartbeat: Heartbeat) -> None:
        self.recovered = 0
        self.on_probation: dict[Suspect, float] = {}  # each with when that began
        self._database = database
        self._heartbeat = heartbeat
        self._last_write = 0.0

    def step(self, only: Collection[Suspect] | None = None) -> float:
        earlier, self.on_probation = self.on_probation, {}  # if this fails, all start again
        suspects = [
            suspect
            for suspect in self._database.read(workers.suspects)
            if suspect.id != self._heartbeat.worker.id and (only is None or suspect in only)
        ]
        if not suspects:
            return _QUIET_SECONDS
        self._heartbeat.beat()
        now = time.monotonic()
        if now - self._last_write > _LONGEST_GAP:
            earlier = {}
        self._last_write = now
        for suspect in suspects:
            since = earlier.get(suspect, now)
            stale_timeout = suspect.stale_timeout or self._heartbeat.worker.stale_timeout
            if now - since >= probation_for(stale_timeout):
                self._recover(suspect)
            else:
                self.on_probation[suspect] = since
        return _PROBE_SECONDS

    def _recover(self, suspect: Suspect) -> None:
        if count := len(self._database.write(workers.recover, suspect)):
            self.recovered += count
            log.warning("recovered %s from a worker that had gone silent", plural(count, "job"))


class AbandonedDispatches:
    """Buries the jobs of a process that died before it could say how their transaction ended.

    A lease must be seen to have run out twice, since after an outage every one has.
    """

    def __init__(self, database: Database, stale_timeout: float) -> None:
        self._database = database
        self._probation = probation_for(stale_timeout)
        self._suspects: set[str] = set()

    def step(self) -> float:
        earlier, self._suspects = self._suspects, set()  # if this fails, all start again
        tokens = self._database.read(uncommitted.abandoned)
        _bury_abandoned(self._database, tokens & earlier)
        self._suspects = tokens - earlier
        return self._probation


def _bury_abandoned(database: Database, tokens: Collection[str]) -> int:
    if count := sum(database.write(uncommitted.bury, token) for token in tokens):
        log.warning("buried %s whose transaction was never reported", plural(count, "job"))
    return count


def recover_now(database: Database, stale_timeout: float) -> int:
    """See today's suspects through their probation, and return how many jobs were recovered."""
    while _bury_abandoned(database, database.read(uncommitted.abandoned)):
        pass
    repair(database)
    suspects = database.read(workers.suspects)
    if not suspects:
        return 0
    heartbeat = Heartbeat(database, (), stale_timeout)
    recovery = Recovery(database, heartbeat)
    try:
        while (pause := recovery.step(only=suspects)) and recovery.on_probation:
            time.sleep(pause)
    finally:
        heartbeat.leave()
    return recovery.recovered
