"""A worker's proof of life."""

import logging
import os
import secrets
import socket
import time
from collections.abc import Iterable, Sequence

from queuety.model.errors import SchemaTooNew
from queuety.model.heartbeats import interval_for
from queuety.model.jobs.attempts import Outcome
from queuety.model.text import storable
from queuety.model.worker_problems import WorkerProblem
from queuety.store import workers
from queuety.store.db.database import Database
from queuety.store.db.transaction import Transaction
from queuety.store.migrations.versions import usable_version
from queuety.supervisor.bad_rows import BadRows

log = logging.getLogger("queuety")


class Heartbeat:
    def __init__(self, database: Database, queues: Iterable[str], stale_timeout: float) -> None:
        host = storable(socket.gethostname(), 255)
        self.worker = workers.Worker(
            secrets.randbits(62), host, os.getpid(), tuple(queues), stale_timeout
        )
        self.interval = interval_for(stale_timeout)
        self.good_until = 0.0  # monotonic; nobody can recover this worker's jobs before then
        self.is_writing = False
        # These are recorded with the next beat.
        self.exchange_problems: Sequence[WorkerProblem] = ()
        self.recovery_problems: Sequence[WorkerProblem] = ()
        self.schema_error: SchemaTooNew | None = None  # once this worker must stop
        self._database = database

    def beat(self) -> float:
        began, self.is_writing = time.monotonic(), True
        try:
            had_its_row = self._database.write(self._beat)
        finally:
            self.is_writing = False
        if not had_its_row and self.good_until:
            self._report_missing_row()
        self.good_until = began + self.worker.stale_timeout
        return max(began + self.interval - time.monotonic(), 0.0)

    def leave(self, unsettled: Sequence[Outcome] = (), refused: Sequence[Outcome] = ()) -> None:
        self.good_until = 0.0
        BadRows(self._database).write(workers.leave, self.worker.id, unsettled, refused)

    def _beat(self, tx: Transaction) -> bool:
        try:
            usable_version(tx)
        except SchemaTooNew as error:  # it still beats, so that its running jobs can finish
            self.schema_error = error
        return workers.beat(tx, self.worker, [*self.exchange_problems, *self.recovery_problems])

    def _report_missing_row(self) -> None:
        cause = "Queuety's tables were emptied, or dropped and made again, and their jobs are lost"
        if time.monotonic() >= self.good_until:
            cause = f"either it was silent for so long that it was taken for dead, or {cause}"
        log.error("this worker's row is gone from %s: %s", self._database.engine.label, cause)
