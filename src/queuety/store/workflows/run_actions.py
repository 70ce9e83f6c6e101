"""Starting runs, doing what people ask of them, and waking those whose time has come."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from queuety.model.errors import MissingKey, UnreadableRow
from queuety.model.jobs.submission import NewRun, NewSignal
from queuety.model.workflows import end_run, pause_resume_retry, signals, start_step
from queuety.model.workflows.run_storage import RunStorage
from queuety.model.workflows.runs import Run
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.jobs import unique_keys
from queuety.store.jobs.transitions import transition
from queuety.store.owners import owned_jobs
from queuety.store.sql.tables import runs
from queuety.store.workflows import forced_cancel
from queuety.store.workflows.run_records import get_bare_run
from queuety.store.workflows.run_storage import DatabaseRunStorage

T = TypeVar("T")


def start(tx: Transaction, new: NewRun) -> int:
    """Return the run's id or, if a stored run has its key, that one's."""
    if new.unique_key and (holders := unique_keys.take(tx, [new.unique_key])):
        return holders[new.unique_key]
    storage = DatabaseRunStorage.of(tx)
    storage.unique_key = new.unique_key
    run = start_step.start_run(storage, new.plan, new.state)
    unique_keys.assign(tx, {new.unique_key: run.id} if new.unique_key else {})
    _advance(tx, [run.id])
    return run.id


def start_paused(tx: Transaction, new: NewRun) -> int:
    """It does not take its unique key."""
    storage = DatabaseRunStorage.of(tx)
    run = start_step.start_run(storage, new.plan, new.state)
    pause_resume_retry.pause(storage, run)
    run.progress.needs_sweep = False  # it has no jobs yet
    _advance(tx, [run.id])
    return run.id


def cancel_unstarted(tx: Transaction, run_id: int, reason: str) -> None:
    """It has done nothing, so its `on_cancel` handlers have nothing to undo."""

    def cancel_quietly(storage: RunStorage, run: Run) -> None:
        end_run.cancel(storage, run)
        run.progress.cancel_handlers_sent, run.progress.error = len(run.plan.on_cancel), reason

    _command(tx, run_id, cancel_quietly)


def signal(tx: Transaction, new: NewSignal) -> bool:
    """Return false for a repeat."""
    return _command(tx, new.run_id, lambda storage, run: signals.send(storage, run, new))


def pause(tx: Transaction, run_id: int) -> bool:
    return _command(tx, run_id, pause_resume_retry.pause)


def resume(tx: Transaction, run_id: int) -> bool:
    return _command(tx, run_id, pause_resume_retry.resume)


def cancel(tx: Transaction, run_id: int) -> bool:
    try:
        return _command(tx, run_id, end_run.cancel)
    except MissingKey:  # a process that has the key can still run its compensations
        raise
    except UnreadableRow as error:
        return forced_cancel.cancel(tx, run_id, str(error))


def retry(tx: Transaction, run_id: int, max_cost_units: int | None = None) -> None:
    def reopen(storage: RunStorage, run: Run) -> None:
        pause_resume_retry.retry(storage, run)
        if max_cost_units is not None:
            DatabaseRunStorage.of(tx).rows.set_max_cost_units(run_id, max_cost_units)

    _command(tx, run_id, reopen)


def lock(tx: Transaction, run_id: int) -> Run:
    storage = DatabaseRunStorage.of(tx)
    if storage.rows.lock([run_id]):
        raise Busy
    if run_id not in storage.rows.by_id:
        return get_bare_run(tx, run_id)  # which raises, unless it is only unreadable
    return storage.run(run_id)


def _command(tx: Transaction, run_id: int, asked: Callable[[RunStorage, Run], T]) -> T:
    storage, run = DatabaseRunStorage.of(tx), lock(tx, run_id)
    if problem := storage.rows.unreadable.get(run_id):
        raise (MissingKey if storage.rows.lacks_a_key else UnreadableRow)(problem)
    answer = asked(storage, run)
    transition(tx, storage.react([run_id]))
    return answer


def wake_due(tx: Transaction) -> int:
    """Return how many runs that was."""
    due = set(owned_jobs.due(tx, runs))
    storage = DatabaseRunStorage.of(tx)
    free = (due - storage.rows.lock(due)) & storage.rows.by_id.keys()
    for run_id in free:
        storage.rows.by_id[run_id].was_woken = True
    _advance(tx, list(free))
    owned_jobs.wake_later(tx, runs, unreadable := due & storage.rows.unreadable.keys())
    return len(free) + len(unreadable)


def _advance(tx: Transaction, ids: Sequence[int]) -> None:
    transition(tx, DatabaseRunStorage.of(tx).advance(ids))
