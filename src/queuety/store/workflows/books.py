"""The books that the state machine keeps. What it writes is gathered, and stored together."""

from collections.abc import Iterable

from msgspec import json

from queuety.model.changes import Change, on_retry
from queuety.model.owners import OF_A_RUN, Owner
from queuety.model.statuses import State
from queuety.model.submission import JobSpec
from queuety.model.webhooks import News
from queuety.model.workflows import advancing
from queuety.model.workflows.books import lineage
from queuety.model.workflows.jobs import fate
from queuety.model.workflows.plans import Plan
from queuety.model.workflows.runs import Run, Shelf, WorkflowStatus
from queuety.store import locks, owned, webhooks
from queuety.store.rows import send_rows
from queuety.store.transaction import Transaction
from queuety.store.workflows import signal_keys
from queuety.store.workflows.rows import Rows
from queuety.store.workflows.shelves import Shelves

_EVENTS_IN_A_ROW = 32  # so that a short run's timeline costs no statement
_STEPS = OF_A_RUN - {Owner.UNDO}
_ENDINGS = {WorkflowStatus.CANCELLED: "was cancelled", WorkflowStatus.FAILED: "failed"}


class StoredBooks:
    def __init__(self, tx: Transaction) -> None:
        self.rows = Rows(tx)
        self.unique_key: str | None = None  # for the next run that has no parent
        self.failures: list[str] = []  # for the worker's log
        self._tx = tx
        self._shelves = Shelves(tx)
        self._new_jobs: list[JobSpec] = []
        self._revivals: list[Change] = []

    @classmethod
    def of(cls, tx: Transaction) -> "StoredBooks":
        if not isinstance(tx.books, cls):
            tx.books = cls(tx)
        return tx.books

    @property
    def now(self) -> int:
        return self.rows.now

    def advance(self, ids: Iterable[int]) -> list[Change]:
        """Take these runs further, store them, and return the changes that they want of jobs."""
        for run in {self._outermost(self.run(run_id)): None for run_id in sorted(ids)}:
            advancing.advance(self, run)
        return self._write()

    def react(self, ids: Iterable[int]) -> list[Change]:
        """As `advance`, but in a caller's transaction on MySQL, leave that to a worker.

        Its snapshot may lack the run's jobs and results, and its locks would take in other rows.
        """
        if not (self._tx.is_borrowed and self._tx.engine.has_gap_locks):
            return self.advance(ids)
        for row in self.rows.by_id.values():
            row.run.progress.is_behind = True
        return self._write(sweeps=False)

    def _write(self, *, sweeps: bool = True) -> list[Change]:
        changes = [it for it in self._revivals if self.run(it.job.owner_id or 0).is_live]
        self._revivals = []
        send_rows(self._tx, self._new_jobs)
        self._new_jobs = []
        for run in (row.run for row in self.rows.by_id.values()):
            changes += self._sweep(run) if sweeps and run.progress.needs_sweep else ()
            if len(run.progress.events) > _EVENTS_IN_A_ROW:
                self.put(run, Shelf.TIMELINE, run.progress.pages, json.encode(run.progress.events))
                run.progress.events, run.progress.pages = [], run.progress.pages + 1
        self._shelves.write()
        self.rows.write()
        return changes

    # What the state machine asks for

    def run(self, run_id: int) -> Run:
        return self.rows.by_id[run_id].run

    def add_run(self, plan: Plan, parent: Run | None) -> Run:
        return self.rows.add(plan, parent, None if parent else self.unique_key)

    def state(self, run: Run) -> bytes:
        return self.rows.state(run.id)

    def set_state(self, run: Run, state: bytes) -> None:
        self.rows.set_state(run.id, state)

    def put(self, run: Run, shelf: Shelf, number: int, data: bytes) -> None:
        self._shelves.put(run.id, shelf, number, data)

    def take(self, run: Run, shelf: Shelf, number: int) -> bytes:
        return self._shelves.take(run.id, shelf, number)

    def results(self, run: Run) -> dict[int, bytes]:
        return self._shelves.all(run.id, Shelf.RESULT, _results_kept(run))

    def drop_results(self, run: Run) -> None:
        self._shelves.clear(run.id, Shelf.RESULT, _results_kept(run))

    def add_signal_key(self, run: Run, name: str, key: str) -> bool:
        return signal_keys.add(self._tx, run.id, name, key)

    def dispatch(self, job: JobSpec) -> None:
        self._new_jobs.append(job)

    def announce_failure(self, run: Run) -> None:
        self.failures.append(f"run {run.id} ({run.plan.name}) failed: {run.progress.error}")
        about = {"id": run.id, "name": run.plan.name, "step": run.node.name}
        data = about | {"error": run.progress.error, "parent_id": run.parent_id}
        webhooks.tell(self._tx, [News("workflow.failed", run.plan.first_queue, data)])

    def reopen(self, run: Run) -> set[int] | None:
        visit = run.progress.visit
        jobs = owned.open_jobs(self._tx, _STEPS, run.id)
        current = [job for job in jobs if visit and visit.has(job.owner_part)]
        buried = [job.id for job in current if job.state is State.BURIED]
        locked, _ = locks.try_jobs(self._tx, buried[: owned.PAGE])
        self._revivals += [on_retry(job) for job in locked]
        if buried or any(job.stop_as for job in current):
            return None
        return {job.owner_part or 0 for job in current}

    def _outermost(self, run: Run) -> Run:
        """A child that its parent no longer waits for is on its own."""
        line = lineage(self, run)
        next(line)
        for parent in line:
            if parent.child_id != run.id:
                break
            run = parent
        return run

    def _sweep(self, run: Run) -> list[Change]:
        news = _ENDINGS.get(run.status, "went on without it")
        changes, is_whole = owned.sweep(
            self._tx,
            _STEPS,
            run.id,
            lambda job: fate(run, job.state, job.owner_part),
            f"run {run.id} {news}",
        )
        run.progress.needs_sweep = not is_whole
        return changes


def _results_kept(run: Run) -> int:
    return run.progress.visit.succeeded if run.progress.visit else 0
