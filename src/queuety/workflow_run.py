"""`WorkflowRun`: reading a run, and acting on it."""

import math
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

import queuety.store as store
import queuety.supervisor as supervisor
from queuety.model import validators
from queuety.model.errors import JobError, ResultError, WaitTimeout, warn
from queuety.model.output.owners import OutputOwner
from queuety.model.output.records import Artifact, Chunk
from queuety.model.workflows.run_records import RunRecord, WorkflowEvent
from queuety.model.workflows.runs import WorkflowStatus
from queuety.readers.artifacts import ArtifactFile
from queuety.readers.output_reader import OutputReader

if TYPE_CHECKING:
    from queuety.store.db.database import Database
    from queuety.store.db.transaction import Transaction

T = TypeVar("T")

_PAUSE_SECONDS = (0.002, 0.1)
_WORKER_START_SECONDS = 2.0


class WorkflowRun:
    """A run as it was when it was found, or last acted on. `find_workflow` reads it afresh."""

    id: int
    name: str
    status: WorkflowStatus
    state: dict[str, Any]
    current_step: str | None
    waiting_for: str | None
    wait_id: str | None
    budget: dict[str, dict[str, int | None]]
    error: str | None
    parent_id: int | None
    created_at: datetime
    finished_at: datetime | None

    def __init__(
        self,
        record: RunRecord,
        open_database: Callable[[], "Database"],
        send_signal: Callable[..., bool],
    ) -> None:
        self.id = record.id
        self._open = open_database
        self._output = OutputReader(open_database, OutputOwner("run", record.id))
        self._send_signal = send_signal
        self._show(record)

    def timeline(self) -> list[WorkflowEvent]:
        """All that has happened to it until now, oldest first."""
        return self._open().read(store.workflows.run_records.timeline, self.id)

    def wait(self, timeout: validators.Duration | None = None) -> dict[str, Any]:
        """Return its final state. If it ends otherwise, raise `JobError` once it is undone."""
        limit = validators.optional("timeout", validators.seconds, timeout)
        began, (shortest, longest) = time.monotonic(), _PAUSE_SECONDS
        check_at = _WORKER_START_SECONDS
        while self.status is not WorkflowStatus.COMPLETED:
            if record := self._open().read(store.workflows.run_records.get_if_over, self.id):
                self._show(record)
                break
            if (waited := time.monotonic() - began) >= check_at:
                check_at = math.inf if self._warns_of_no_worker() else 2 * waited
            if waited >= (math.inf if limit is None else limit):
                self._read()
                raise WaitTimeout(f"run {self.id} is still {self.status} after {limit:g} s")
            supervisor.result_waiting.ask_for_run(self._open(), self.id, waited)
            time.sleep(min(shortest + waited / 10, longest))
        if self.status is not WorkflowStatus.COMPLETED:
            raise JobError(": ".join(filter(None, [f"run {self.id} {self.status}", self.error])))
        if self.error and not self.state:  # its state cannot be read, or cannot be decrypted
            raise ResultError(self.error)
        return self.state

    def stream(
        self, after: int | str | None = 0, timeout: validators.Duration | None = None
    ) -> Iterator[Chunk]:
        """What its steps and its children's have emitted, live, until the run has ended."""
        return self._output.stream(after, timeout)

    def artifacts(self) -> list[Artifact]:
        """Those that its steps and its children's have saved, by name."""
        return self._output.artifacts()

    def open_artifact(self, name: str) -> ArtifactFile:
        """A binary file, which is read from the database as it is needed. Raises `NotFound`."""
        return self._output.open_artifact(name)

    def signal(
        self,
        name: str,
        data: object = None,
        *,
        key: validators.Key | None = None,
        wait_id: str | None = None,
        connection: object = None,
    ) -> bool:
        """Send it a signal, as `queuety.signal` does."""
        is_new = self._send_signal(
            self.id, name, data, key=key, wait_id=wait_id, connection=connection
        )
        self._read()
        return is_new

    def pause(self) -> bool:
        """Start none of its jobs until it is resumed. False if it has ended."""
        return self._act(store.workflows.run_actions.pause)

    def resume(self) -> bool:
        """Let a paused run go on. False if it has ended."""
        return self._act(store.workflows.run_actions.resume)

    def cancel(self) -> bool:
        """Stop it and run its compensations. False if it has completed, or is cancelled already."""
        return self._act(store.workflows.run_actions.cancel)

    def retry(self, max_cost_units: int | None = None) -> None:
        """Go on from the step that failed, keeping the branches that had finished.

        `max_cost_units` replaces the run's own.
        """
        units = validators.optional("max_cost_units", validators.count, max_cost_units)
        self._act(lambda tx, run_id: store.workflows.run_actions.retry(tx, run_id, units))

    def __repr__(self) -> str:
        step = f" at {self.current_step}" if self.current_step else ""
        return f"<WorkflowRun {self.id} {self.name!r}: {self.status}{step}>"

    def _warns_of_no_worker(self) -> bool:
        if queue := self._open().read(store.workflows.run_records.unserved_queue, self.id):
            warn(f"no worker serves the queue {queue!r}; start `queuety work --queue {queue}`")
        return bool(queue)

    def _act(self, action: Callable[["Transaction", int], T]) -> T:
        answer = self._open().write(action, self.id)
        self._read()
        return answer

    def _read(self) -> None:
        self._show(self._open().read(store.workflows.run_records.get_run, self.id))

    def _show(self, record: RunRecord) -> None:
        self._record = record
        self.name = record.name
        self.status = record.status
        self.state = record.state
        self.current_step = record.current_step
        self.waiting_for = record.waiting_for
        self.wait_id = record.wait_id
        self.budget = record.budget
        self.error = record.error
        self.parent_id = record.parent_id
        self.created_at = record.created_at
        self.finished_at = record.finished_at
