"""Taking a drained job's calls and writes to the store, as there is no supervisor to do so."""

import threading
from contextlib import suppress

from queuety.model.errors import DatabaseError
from queuety.model.jobs.attempts import ClaimedJob, Outcome
from queuety.model.output.writes import Write
from queuety.model.steps.store_calls import StoreAnswer, StoreCall
from queuety.store.db.database import Database
from queuety.store.steps import calls
from queuety.submit.poller import Poller
from queuety.supervisor.bad_rows import BadRows
from queuety.supervisor.pending_output import PendingOutput

_WRITE_SECONDS = 0.005


class DrainCalls:
    """For any of the job's threads, none of which could see into a test's transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._bad_rows = BadRows(database)
        self._borrowed = database.borrowed_connection()
        self._output, self._output_lock = PendingOutput(), threading.Lock()
        self._storing = threading.Lock()
        # Otherwise a job's writes wait for its next call, or its outcome.
        self._has_own_connections = self._borrowed is None and not database.engine.is_in_memory
        self._poller = Poller(lambda: not self._output.is_empty, self._store_writes, _WRITE_SECONDS)

    def add_write(self, job: ClaimedJob, write: Write) -> None:
        with self._output_lock:
            self._output.add((job.id, job.claim), write)
        if self._has_own_connections:
            self._poller.start()

    def attach_writes_to(self, outcome: Outcome) -> None:
        with self._output_lock:
            self._output.attach_to(outcome)
            self._output.forget((outcome.job_id, outcome.claim))

    def answer(self, call: StoreCall) -> StoreAnswer:
        return self._serve([call])[-1]

    def _store_writes(self) -> None:
        with suppress(DatabaseError):  # they stay, and the job's next call will raise it
            self._serve([])

    def _serve(self, awaited: list[StoreCall]) -> list[StoreAnswer]:
        with self._storing:
            with self._output_lock:
                writes = self._output.as_calls(ahead_of=awaited)
            if not (all_calls := writes + awaited):
                return []
            if self._borrowed is None:
                answers = self._bad_rows.write(calls.serve_all, all_calls)
            else:
                answers = self._database.write_on(self._borrowed, calls.serve_all, all_calls)
            with self._output_lock:
                self._output.note_answers(writes, answers[: len(writes)])
            return answers
