"""`RunStorage` in the database. What the state machine writes is gathered, and stored together."""

from collections.abc import Collection, Iterable

from msgspec import MsgspecError, json

from queuety.model.jobs.owners import OF_A_STEP
from queuety.model.jobs.state_machine import Change, on_retry
from queuety.model.jobs.states import State
from queuety.model.jobs.submission import JobSpec
from queuety.model.stored_json import unreadable
from queuety.model.webhooks import WebhookEvent
from queuety.model.workflows import advance_run
from queuety.model.workflows.job_events import required_state
from queuety.model.workflows.plans import WorkflowPlan
from queuety.model.workflows.run_storage import lineage
from queuety.model.workflows.runs import PartKind, Run, WorkflowStatus
from queuety.store.db.quota import FOR_A_REQUEST
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks
from queuety.store.jobs.insert_and_delete import send_rows
from queuety.store.output import run_chunks
from queuety.store.owners import owned_jobs, webhooks
from queuety.store.workflows import run_parts
from queuety.store.workflows.run_parts import RunParts
from queuety.store.workflows.run_rows import LockedRuns

_EVENTS_IN_A_ROW = 32  # so that a short run's timeline costs no statement
_ENDINGS = {WorkflowStatus.CANCELLED: "was cancelled", WorkflowStatus.FAILED: "failed"}


class DatabaseRunStorage:
    def __init__(self, tx: Transaction) -> None:
        self.rows = LockedRuns(tx)
        self.unique_key: str | None = None  # for the next run that has no parent
        self.failures: list[str] = []  # for the worker's log
        self.keyring = tx.keyring
        self._tx = tx
        self._parts = RunParts(tx)
        self._new_jobs: list[JobSpec] = []
        self._revivals: list[Change] = []

    @classmethod
    def of(cls, tx: Transaction) -> "DatabaseRunStorage":
        if not isinstance(tx.run_storage, cls):
            tx.run_storage = cls(tx)
        return tx.run_storage

    @property
    def now(self) -> int:
        return self.rows.now

    def advance(self, ids: Iterable[int]) -> list[Change]:
        """Take these runs further, store them, and return the changes that they want of jobs."""
        for run in {self._outermost(self.run(run_id)): None for run_id in sorted(ids)}:
            try:
                advance_run.advance(self, run)
            except (MsgspecError, UnicodeError, LookupError, TypeError) as error:
                raise unreadable(
                    f"run {run.id}: its state or one of its parts", repr(error)
                ) from error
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
                self.put(
                    run, PartKind.TIMELINE, run.progress.pages, json.encode(run.progress.events)
                )
                run.progress.events, run.progress.pages = [], run.progress.pages + 1
        self._parts.write()
        self.rows.write()
        return changes

    # What the state machine asks for

    def run(self, run_id: int) -> Run:
        return self.rows.by_id[run_id].run

    def add_run(self, plan: WorkflowPlan, parent: Run | None) -> Run:
        return self.rows.add(plan, parent, None if parent else self.unique_key)

    def state(self, run: Run) -> bytes:
        return self.rows.state(run.id)

    def set_state(self, run: Run, state: bytes) -> None:
        self.rows.set_state(run.id, state)

    def put(self, run: Run, part_kind: PartKind, number: int, data: bytes) -> None:
        self._parts.put(run.id, part_kind, number, data)

    def take(self, run: Run, part_kind: PartKind, number: int) -> bytes:
        return self._parts.take(run.id, part_kind, number)

    def results(self, run: Run) -> dict[int, bytes]:
        return self._parts.all(run.id, PartKind.RESULT, _results_kept(run))

    def drop_results(self, run: Run) -> None:
        self._parts.clear(run.id, PartKind.RESULT, _results_kept(run))

    def add_signal_key(self, run: Run, name: str, key: str) -> bool:
        return run_parts.add_signal_key(self._tx, run.id, name, key)

    def dispatch(self, job: JobSpec) -> None:
        self._new_jobs.append(job)

    def announce_failure(self, run: Run) -> None:
        self.failures.append(f"run {run.id} ({run.plan.name}) failed: {run.progress.error}")
        about = {"id": run.id, "name": run.plan.name, "step": run.node.name}
        data = about | {"error": run.progress.error, "parent_id": run.parent_id}
        webhooks.queue_events(
            self._tx, [WebhookEvent("workflow.failed", run.plan.first_queue, data)]
        )

    def has_jobs_to_start(self, run: Run) -> bool:
        return owned_jobs.has_pending(self._tx, OF_A_STEP, run.id)

    def discard_chunks(self, run: Run, numbers: Collection[int]) -> None:
        run_chunks.discard_of_jobs(self._tx, self.rows.by_id[run.id].family, run.id, numbers)

    def discard_chunks_of_child(self, run: Run, child: Run) -> None:
        run_chunks.discard_of_run(self._tx, self.rows.by_id[run.id].family, child.id)

    def reopen(self, run: Run) -> set[int] | None:
        active_step = run.progress.active_step
        jobs = owned_jobs.read(self._tx, OF_A_STEP, run.id)
        current = [job for job in jobs if active_step and active_step.has(job.owner_part)]
        buried = [job.id for job in current if job.state is State.BURIED]
        locked, _ = locks.try_jobs(self._tx, buried[:FOR_A_REQUEST])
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
        what_happened = _ENDINGS.get(run.status, "went on without it")
        step = run.progress.active_step
        changes, wait = owned_jobs.change_states(
            self._tx,
            OF_A_STEP,
            run.id,
            lambda state, number: required_state(run, state, number),
            f"run {run.id} {what_happened}",
            step.numbers if step else range(0),
        )
        run.progress.needs_sweep = wait is not None
        run.progress.is_behind |= wait == 0
        return changes


def _results_kept(run: Run) -> int:
    return run.progress.active_step.succeeded if run.progress.active_step else 0
