"""Keeping one row from failing a transaction that serves many.

When such a transaction fails, it is tried again with half of its rows, and rolled back, until the
rows at fault are found. They are left out, and given another chance now and then.
"""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from queuety.model.errors import DatabaseError, QueuetyError
from queuety.model.jobs.attempts import Outcome
from queuety.model.text import plural, storable
from queuety.model.worker_problems import WorkerProblem
from queuety.store.db.database import Database
from queuety.store.db.transaction import RowFilter, RowKey, RowKind, Transaction
from queuety.store.jobs import set_aside
from queuety.store.owners import owned_jobs
from queuety.store.sql.tables import batches, runs

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("queuety")

_PAUSES = (1.0, 30.0)
_FORGET_SECONDS = 60.0  # after its pause, if it has not come up again
_MOST_REPORTED = 10
_LONGEST_REASON = 500
_FEWEST_RETRIED = 4  # rows at once. Each that fails again takes two transactions to find
_MANY_REFUSED = 10  # jobs in a row that could not start, after which health fails

_FAILED_TO: dict[RowKind, str] = {
    "outcome": "the outcome of job {} cannot be stored",
    "progress": "the progress of job {} cannot be stored",
    "step": "a step of job {} cannot be stored",
    "job": "job {} cannot be changed",
    "run": "run {} cannot go on",
    "batch": "batch {} cannot go on",
}
_SET_ASIDE: dict[RowKind, Callable[[Transaction, dict[int, str]], None]] = {
    "outcome": set_aside.free_slots,
    "job": set_aside.postpone,
    "run": lambda tx, ids: owned_jobs.wake_later(tx, runs, ids),
    "batch": lambda tx, ids: owned_jobs.wake_later(tx, batches, ids),
}


class _BadRow(NamedTuple):
    description: str
    pause: float
    retry_at: float


class BadRows:
    """For one thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_key: dict[RowKey, _BadRow] = {}
        self._most_retried = _FEWEST_RETRIED
        self._refused_in_a_row = 0

    def problems(self) -> list[WorkerProblem]:
        serious = ("outcome", "job") if self._refused_in_a_row >= _MANY_REFUSED else ("outcome",)
        found = (
            WorkerProblem(it.description, kind in serious) for (kind, _), it in self._by_key.items()
        )
        return sorted(found, key=lambda it: not it.is_unhealthy)[:_MOST_REPORTED]

    def write(
        self, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """As `Database.write`, for work that passes its rows through `Transaction.allowed`."""

        def filtered(row_filter: RowFilter | None, tx: Transaction) -> T:
            tx.row_filter = row_filter
            return work(tx, *args, **kwargs)

        left_out = self._by_key.keys() - self._due()
        while True:
            row_filter = RowFilter(left_out) if self._by_key else None
            try:
                result = self._database.write(partial(filtered, row_filter))
            except Exception:
                if not (found := self._find(filtered, left_out)):
                    raise
                self._note(found)
                left_out |= found.keys()
            else:
                if row_filter:
                    self._forget(row_filter)
                return result

    def _due(self) -> list[RowKey]:
        """The rows to try again now. Their number doubles each time, until one fails."""
        now = time.monotonic()
        due = [key for key, it in self._by_key.items() if it.retry_at <= now]
        if len(due) <= self._most_retried:
            return due
        due = sorted(due, key=lambda key: self._by_key[key].retry_at)[: self._most_retried]
        self._most_retried *= 2
        return due

    def _find(
        self, work: Callable[[RowFilter, Transaction], object], left_out: set[RowKey]
    ) -> dict[RowKey, Exception]:
        """The rows at fault. There are none if the work fails without any rows, too."""
        good: set[RowKey] = set()
        found: dict[RowKey, Exception] = {}

        def search(keys: Sequence[RowKey]) -> None:
            # With the good ones, since a row may come up only through those before it.
            error = self._database.try_out(partial(work, RowFilter(left_out, good.union(keys))))
            if error is None:
                good.update(keys)
            elif len(keys) == 1:
                found[keys[0]] = error
            else:
                search(keys[: len(keys) // 2])
                search(keys[len(keys) // 2 :])

        if self._database.borrowed_connection() is not None:
            return {}
        try:
            everything, nothing = RowFilter(left_out), RowFilter(left_out, only=())
            fails = self._database.try_out(partial(work, everything)) and everything.taken
            if fails and not self._database.try_out(partial(work, nothing)):
                search(list(everything.taken))
        except DatabaseError:
            return {}
        return found

    def _note(self, found: dict[RowKey, Exception]) -> None:
        self._most_retried = _FEWEST_RETRIED
        self._refused_in_a_row += sum(kind == "job" for kind, _ in found)
        errors: dict[RowKind, dict[int, str]] = {kind: {} for kind in _FAILED_TO}
        for (kind, row_id), error in found.items():
            is_expected = isinstance(error, QueuetyError)
            reason = storable(str(error) if is_expected else repr(error), _LONGEST_REASON)
            description = f"{_FAILED_TO[kind].format(row_id)}: {reason}"
            errors[kind][row_id] = f"{DatabaseError.__name__}: {reason}"
            shortest, longest = _PAUSES
            if before := self._by_key.get((kind, row_id)):
                pause = min(2 * before.pause, longest)
            else:
                pause = shortest
                log.error("%s", description, exc_info=None if is_expected else error)
            self._by_key[kind, row_id] = _BadRow(description, pause, time.monotonic() + pause)
        for kind, move in _SET_ASIDE.items():
            if errors[kind]:
                self._database.try_write(move, errors[kind])  # which may be refused as well

    def _forget(self, succeeded: RowFilter) -> None:
        if any(kind == "job" for kind, _ in succeeded.taken):
            self._refused_in_a_row = 0
        long_ago = time.monotonic() - _FORGET_SECONDS
        self._by_key = {
            key: it
            for key, it in self._by_key.items()
            if key not in succeeded.taken and it.retry_at > long_ago
        }


def refusal_of(outcomes: Sequence[Outcome]) -> DatabaseError:
    """For a worker that ends with these still not stored."""
    ids = ", ".join(str(it.job_id) for it in outcomes[:_MOST_REPORTED])
    return DatabaseError(
        f"the outcomes of {plural(len(outcomes), 'job')} ({ids}) could not be stored; they are "
        "kept for the next worker, and `queuety doctor` says why"
    )
