"""Starting runs, doing what people ask of them, and waking those whose time has come."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from queuety.model.errors import NotFound
from queuety.model.submission import NewRun, NewSignal
from queuety.model.workflows import commands, ending, entering, signals
from queuety.model.workflows.books import Books
from queuety.model.workflows.runs import Run
from queuety.store import owned, uniqueness
from queuety.store.tables import runs
from queuety.store.transaction import Busy, Transaction
from queuety.store.transitions import transition
from queuety.store.workflows.books import StoredBooks

T = TypeVar("T")


def start(tx: Transaction, new: NewRun) -> int:
    """Return the run's id or, if a stored run has its key, that one's."""
    if new.unique_key and (holders := uniqueness.take(tx, [new.unique_key])):
        return holders[new.unique_key]
    books = StoredBooks.of(tx)
    books.unique_key = new.unique_key
    run = entering.start(books, new.plan, new.state)
    uniqueness.assign(tx, {new.unique_key: run.id} if new.unique_key else {})
    _advance(tx, [run.id])
    return run.id


def start_paused(tx: Transaction, new: NewRun) -> int:
    """Without its key."""
    books = StoredBooks.of(tx)
    run = entering.start(books, new.plan, new.state)
    commands.pause(books, run)
    run.progress.needs_sweep = False  # it has no jobs yet
    _advance(tx, [run.id])
    return run.id


def cancel_unstarted(tx: Transaction, run_id: int, reason: str) -> None:
    """It has done nothing, so its `on_cancel` handlers have nothing to undo."""

    def cancel_quietly(books: Books, run: Run) -> None:
        ending.cancel(books, run)
        run.progress.farewells, run.progress.error = len(run.plan.on_cancel), reason

    _command(tx, run_id, cancel_quietly)


def signal(tx: Transaction, new: NewSignal) -> bool:
    """Return false for a repeat."""
    return _command(tx, new.run_id, lambda books, run: signals.send(books, run, new))


def pause(tx: Transaction, run_id: int) -> bool:
    return _command(tx, run_id, commands.pause)


def resume(tx: Transaction, run_id: int) -> bool:
    return _command(tx, run_id, commands.resume)


def cancel(tx: Transaction, run_id: int) -> bool:
    return _command(tx, run_id, ending.cancel)


def retry(tx: Transaction, run_id: int) -> None:
    _command(tx, run_id, commands.retry)


def lock(tx: Transaction, run_id: int) -> Run:
    books = StoredBooks.of(tx)
    if books.rows.lock([run_id]):
        raise Busy
    if run_id not in books.rows.by_id:
        raise NotFound(f"there is no workflow run {run_id}")
    return books.run(run_id)


def _command(tx: Transaction, run_id: int, asked: Callable[[Books, Run], T]) -> T:
    answer = asked(books := StoredBooks.of(tx), lock(tx, run_id))
    transition(tx, books.react([run_id]))
    return answer


def wake_due(tx: Transaction) -> int:
    """Return how many runs that was."""
    due = set(owned.due(tx, runs))
    books = StoredBooks.of(tx)
    free = (due - books.rows.lock(due)) & books.rows.by_id.keys()
    _advance(tx, list(free))
    return len(free)


def _advance(tx: Transaction, ids: Sequence[int]) -> None:
    transition(tx, StoredBooks.of(tx).advance(ids))
