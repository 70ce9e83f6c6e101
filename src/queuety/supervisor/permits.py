"""Giving runners their permits to start last attempts.

Settling the last attempts that have just ended would delay a permit. So its transaction only copies
their outcomes to the worker's row, where a recovery finds them if the worker dies.
"""

import math
import time
from collections.abc import Container
from functools import partial

from queuety.model.errors import DatabaseError
from queuety.model.jobs.attempts import Claim, Outcome
from queuety.store import workers
from queuety.store.db.database import Database
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import claims
from queuety.supervisor.call_thread import CallThread
from queuety.supervisor.processes.pool import Pool

_MOST_KEPT = 100  # outcomes that an exchange could not settle, since every permit copies them again
_CLEAR_DELAY = 1.0  # seconds. Clearing costs a commit, and the next permit often replaces the copy


class Permits:
    """It shares the exchanges' thread, so only one of them uses the database at a time."""

    def __init__(self, database: Database, worker_id: int, pool: Pool, thread: CallThread) -> None:
        self._database = database
        self._worker_id = worker_id
        self._pool = pool
        self._thread = thread
        self._clear_at = math.inf  # finite while the worker's row may have a copy

    @property
    def clear_at(self) -> float:
        """When to clear the copy, so that a deleted job's result does not stay in the database."""
        return math.inf if self._pool.outbox.last_attempts else self._clear_at

    def start_granting(self) -> None:
        """If it fails, the jobs are given back, and the exchange that does so reports the cause."""
        wanted = self._pool.outbox.take_permits_wanted()
        answer = partial(self._pool.answer_permits, wanted)
        if ended := list(self._pool.outbox.last_attempts):
            self._clear_at = time.monotonic() + _CLEAR_DELAY
        self._thread.start(
            partial(self._database.write, self._grant, wanted, ended),
            answer,
            lambda error: answer(()),
        )

    def start_clearing(self) -> None:
        def try_later(error: DatabaseError) -> None:
            self._clear_at = time.monotonic() + _CLEAR_DELAY

        self._clear_at = math.inf
        clear = partial(self._database.write, workers.clear_unsettled, self._worker_id)
        self._thread.start(clear, lambda nothing: None, try_later)

    def forget_settled(self, unsettled: Container[Claim]) -> None:
        outbox = self._pool.outbox
        left = [it for it in outbox.last_attempts if (it.job_id, it.claim) in unsettled]
        outbox.last_attempts = left[-_MOST_KEPT:]

    def _grant(self, tx: Transaction, wanted: set[Claim], ended: list[Outcome]) -> set[Claim]:
        permitted = claims.permit(tx, wanted)
        workers.note_unsettled(tx, self._worker_id, ended)
        return permitted
