"""Telling the queue how a transaction in another database ended, for a dispatch made inside it."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from queuety.model.errors import DatabaseError
from queuety.model.framework import TransactionEnd
from queuety.model.jobs.submission import JobSignal, NewRun, NewSignal, Submission
from queuety.store import uncommitted_jobs
from queuety.store.db.database import Database
from queuety.store.db.transaction import Transaction
from queuety.submit.poller import Poller
from queuety.submit.process_exit import watch_process
from queuety.submit.sinks import Sink
from queuety.submit.write_retries import Write

_POLL_SECONDS = 0.2
_RENEWALS_IN_A_LEASE = 3

_WRITES: dict[TransactionEnd, Callable[[Transaction, uncommitted_jobs.Uncommitted], object]] = {
    TransactionEnd.COMMITTED: uncommitted_jobs.confirm,
    TransactionEnd.ROLLED_BACK: uncommitted_jobs.remove,
    TransactionEnd.IN_DOUBT: lambda tx, it: uncommitted_jobs.bury(tx, it.token),
    TransactionEnd.TEST_ENDED: uncommitted_jobs.remove_confirmed,
}

# Both are weak, so that a thread which ends in the middle of a transaction leaves nothing behind.
_leased: WeakValueDictionary[str, "Confirmation"] = WeakValueDictionary()  # by token
_by_key: WeakValueDictionary[tuple[int, Database, str], "Confirmation"] = WeakValueDictionary()


class Confirmation(Write):
    def __init__(self, sink: Sink, database: Database, submission: Submission) -> None:
        """Store the submission, to wait for its transaction."""
        super().__init__(_name_of(submission), sink)
        self.database = database
        self.process = os.getpid()
        self.renewed_at = time.monotonic()
        self._dispatch = uncommitted_jobs.Uncommitted()
        self._end = TransactionEnd.IN_DOUBT
        self._ids_by_key: dict[str, int] = {}
        earlier = self._earlier_ids(submission)
        self.ids = database.write(self._store_waiting, submission, earlier)
        self._note_keys(submission, earlier)
        watch_process(self.process)
        _leased[self._dispatch.token] = self
        _renewing.start()

    def report(self, end: TransactionEnd) -> None:
        self._ids_by_key.clear()
        with self.lock:
            self._end = end
            if end is not TransactionEnd.COMMITTED:
                self.name = f"the rollback of {self.name}"
            self.store_or_keep()

    def store(self, max_wait: float | None) -> None:
        write = _WRITES[self._end]
        self.database.write_repeatable(lambda tx: write(tx, self._dispatch), max_wait)
        self.drop()

    def drop(self) -> None:
        _leased.pop(self._dispatch.token, None)
        super().drop()

    def _store_waiting(
        self, tx: Transaction, submission: Submission, earlier: dict[str, int]
    ) -> list[int]:
        self._dispatch = uncommitted_jobs.Uncommitted()  # afresh, in case this is a second try
        lease = self.sink.settings.stale_timeout
        return uncommitted_jobs.store(tx, self._dispatch, submission, earlier, lease)

    def _earlier_ids(self, submission: Submission) -> dict[str, int]:
        """Those that this thread's transaction was given for the same unique keys."""
        earlier = {key: _by_key.get(self._place_of(key)) for key in submission.unique_keys}
        return {key: it._ids_by_key[key] for key, it in earlier.items() if it and it._ids_by_key}

    def _note_keys(self, submission: Submission, earlier: dict[str, int]) -> None:
        new = submission.target
        keys = (
            [new.unique_key] if isinstance(new, NewRun) else [j.unique_key for j in submission.jobs]
        )
        for key, given in zip(keys, self.ids, strict=False):
            if key and key not in earlier:
                self._ids_by_key[key], _by_key[self._place_of(key)] = given, self

    def _place_of(self, key: str) -> tuple[int, Database, str]:
        return threading.get_ident(), self.database, key


def _name_of(submission: Submission) -> str:
    match new := submission.target:
        case NewRun():
            return f"the workflow {new.plan.name}"
        case NewSignal() | JobSignal():
            return f"the signal {new.name}"
    return submission.jobs[0].template.handler if submission.jobs else "an empty batch"


def _own_leases() -> dict[str, Confirmation]:
    found = (reference() for reference in _leased.valuerefs())
    return {it._dispatch.token: it for it in found if it and it.process == os.getpid()}


def _renew_leases() -> None:
    began = time.monotonic()
    due: dict[tuple[Database, float], dict[str, Confirmation]] = defaultdict(dict)
    for token, it in _own_leases().items():
        if began - it.renewed_at > (lease := it.sink.settings.stale_timeout) / _RENEWALS_IN_A_LEASE:
            due[it.database, lease][token] = it
    for (database, lease), by_token in due.items():
        with suppress(DatabaseError):
            database.write(uncommitted_jobs.renew, by_token, lease)
            for it in by_token.values():
                it.renewed_at = began


_renewing = Poller(lambda: bool(_own_leases()), _renew_leases, _POLL_SECONDS)
