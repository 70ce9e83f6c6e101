"""All that the state machine needs from the transaction in which it runs."""

from collections.abc import Collection, Iterator
from typing import Protocol

from queuety.model.encryption import Keyring
from queuety.model.jobs.submission import JobSpec
from queuety.model.workflows.plans import WorkflowPlan
from queuety.model.workflows.runs import PartKind, Run


class Runs(Protocol):
    def run(self, run_id: int) -> Run: ...


class RunStorage(Runs, Protocol):
    """A run comes locked together with its parents and the child that it waits for."""

    @property
    def now(self) -> int: ...

    @property
    def keyring(self) -> Keyring: ...

    def add_run(self, plan: WorkflowPlan, parent: Run | None) -> Run: ...

    def state(self, run: Run) -> bytes: ...

    def set_state(self, run: Run, state: bytes) -> None: ...

    def put(self, run: Run, part_kind: PartKind, number: int, data: bytes) -> None: ...

    def take(self, run: Run, part_kind: PartKind, number: int) -> bytes: ...

    def results(self, run: Run) -> dict[int, bytes]:
        """Of the current step's jobs, by number."""

    def drop_results(self, run: Run) -> None: ...

    def add_signal_key(self, run: Run, name: str, key: str) -> bool:
        """Return false if the run has had a signal of this name with this key."""

    def dispatch(self, job: JobSpec) -> None: ...

    def has_jobs_to_start(self, run: Run) -> bool:
        """Whether any job of its steps is pending."""

    def discard_chunks(self, run: Run, numbers: Collection[int]) -> None:
        """Of its jobs with these numbers, whose work new jobs will do again."""

    def discard_chunks_of_child(self, run: Run, child: Run) -> None:
        """A new child will do its work again."""

    def announce_failure(self, run: Run) -> None: ...

    def reopen(self, run: Run) -> set[int] | None:
        """Have the current step's buried jobs revived.

        Return the numbers of its live jobs, or None until none is buried or being stopped.
        """


def lineage(runs: Runs, run: Run) -> Iterator[Run]:
    """The run, and then its parents."""
    yield run
    while run.parent_id:
        yield (run := runs.run(run.parent_id))


def child_of(runs: Runs, run: Run) -> Run | None:
    return runs.run(run.child_id) if run.child_id else None


def innermost(runs: Runs, run: Run) -> Run:
    """The last of the children that it waits for, or else itself."""
    while child := child_of(runs, run):
        run = child
    return run
