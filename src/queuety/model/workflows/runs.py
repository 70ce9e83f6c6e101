"""Where a run stands. The names of these fields are stored."""

from decimal import Decimal
from enum import IntEnum, StrEnum
from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from queuety.model.errors import UnreadableRow
from queuety.model.stored_json import decode, text_field, unreadable
from queuety.model.text import storable
from queuety.model.workflows.plans import (
    AnyNode,
    Budget,
    Delay,
    WaitForSignal,
    WorkflowPlan,
    stored_plan,
)

_LONGEST_DETAIL = 300


class WorkflowStatus(StrEnum):
    """Where a workflow's run stands."""

    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


def workflow_status(value: object) -> WorkflowStatus:
    if value not in list(WorkflowStatus):
        raise ValueError(f"must be one of {', '.join(WorkflowStatus)}")
    return WorkflowStatus(str(value))


class PartKind(IntEnum):
    """The numbered things that a run keeps outside its row. The numbers are stored."""

    RESULT = 1  # of a job of the current step
    UNDO = 2
    SIGNAL = 3
    TIMELINE = 4  # a page of older events
    SIGNAL_KEY = 5  # numbered by its hash


class Event(Struct, array_like=True, omit_defaults=True, forbid_unknown_fields=True):
    at: int
    event: str
    step: str | None = None
    job_id: int | None = None
    detail: str | None = None


class ActiveStep(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The step that a run is in. Its jobs have the numbers from `first` on, in order."""

    first: int = 0
    count: int = 0
    needed: Annotated[int, Meta(ge=0)] = 0
    succeeded: int = 0
    open: int = 0
    result_bytes: int = 0
    last_job: int | None = None  # to have ended
    problem: str | None = None  # of the last to have ended without completing
    problem_item: int | None = None  # that one's index in the list, in a for_each
    # After a retry, until it has all its jobs again.
    needs_jobs: bool = field(default=False, name="is_mending")
    until: int | None = None
    child: int | None = None
    given: dict[int, dict[str, Raw]] = {}  # by number, as `Branch.given`, but each as it is stored

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + self.count)

    def has(self, number: int | None) -> bool:
        return number is not None and self.first <= number < self.first + self.count


class KeptSignal(Struct, array_like=True, forbid_unknown_fields=True):
    name: str
    number: int
    at: int


class RunProgress(Struct, omit_defaults=True):
    ending: WorkflowStatus | None = None
    error: str | None = None
    finished_at: int | None = None  # once it has ended, and has nothing left to stop or undo
    is_paused: bool = False
    position: int = 0
    active_step: ActiveStep | None = field(default=None, name="visit")
    deadline: int | None = None
    used: dict[Budget, int] = {}
    rounded_up_by: Decimal = Decimal(0)  # of the cost in `used`, which has only whole numbers
    rounds: dict[int, int] = {}  # so far, by the position of each repeat
    numbers: int = 0  # given out, to jobs and signals
    signals: list[KeptSignal] = []
    open_jobs: int = 0  # of any step
    lets_jobs_finish: bool = False  # although it has ended
    needs_sweep: bool = False  # its jobs may not be as it wants them
    is_behind: bool = False  # it could go on, or change more of its jobs, at once
    unwinds: bool = False
    undos: int = 0  # compensations on its stack
    has_undone: bool = False
    cancel_handlers_sent: int = field(default=0, name="farewells")
    events: list[Event] = []  # the latest
    pages: int = 0  # of earlier ones
    # Of a large plan, and of a large state in a for_each. A worker of 0.1.0 drops both whenever it
    # writes the row, so it never leaves one that is wrong.
    plan_digest: str | None = None
    state_digest: str | None = None
    key_ids: tuple[str, ...] = ()  # that its state, plan and parts may be encrypted with


class Run:
    def __init__(
        self, id: int, parent_id: int | None, plan: WorkflowPlan, progress: RunProgress
    ) -> None:
        self.id = id
        self.parent_id = parent_id
        self.plan = plan
        self.progress = progress

    @property
    def is_live(self) -> bool:
        return self.progress.ending is None

    @property
    def may_go_on(self) -> bool:
        return self.is_live and not self.progress.is_paused

    @property
    def needs_jobs(self) -> bool:
        return self.may_go_on and bool(
            self.progress.active_step and self.progress.active_step.needs_jobs
        )

    @property
    def node(self) -> AnyNode:
        return self.plan.nodes[min(self.progress.position, len(self.plan.nodes) - 1)]

    @property
    def child_id(self) -> int | None:
        return self.progress.active_step.child if self.progress.active_step else None

    @property
    def wait_id(self) -> str | None:
        """Of the wait for a signal that it is in. Each step that it enters has a new number."""
        if self.is_live and self.progress.active_step and isinstance(self.node, WaitForSignal):
            return f"{self.id}-{self.progress.used.get('transitions', 0)}"
        return None

    @property
    def status(self) -> WorkflowStatus:
        progress = self.progress
        if progress.ending:
            return progress.ending
        if progress.is_paused:
            return WorkflowStatus.PAUSED
        is_waiting = progress.active_step and not progress.active_step.count
        return WorkflowStatus.WAITING if is_waiting else WorkflowStatus.RUNNING

    def take_numbers(self, count: int) -> int:
        """Return the first."""
        self.progress.numbers += count
        return self.progress.numbers - count

    def note(
        self,
        at: int,
        event: str,
        step: str | None = None,
        job_id: int | None = None,
        detail: str | None = None,
    ) -> None:
        short = detail and storable(detail, _LONGEST_DETAIL)
        self.progress.events.append(Event(at, event, step, job_id, short))


def stored_run(run_id: int, parent_id: int | None, plan: bytes, progress: bytes) -> Run:
    try:
        run = Run(
            run_id, parent_id, stored_plan(plan), decode(progress, RunProgress, "its progress")
        )
        if not 0 <= run.progress.position <= len(run.plan.nodes):
            raise unreadable("its progress", f"there is no step {run.progress.position}")
        # A child is always newer than its parent, so no walk through a family can go round.
        if not (parent_id is None or (isinstance(parent_id, int) and 0 < parent_id < run_id)):
            raise unreadable("its parent", f"it cannot be run {parent_id}")
        if run.child_id is not None and run.child_id <= run_id:
            raise unreadable("its child", f"it cannot be run {run.child_id}")
    except UnreadableRow as error:
        raise UnreadableRow(f"run {run_id}: {error}") from None
    return run


def unreadable_run(
    run_id: int, plan: bytes, status: WorkflowStatus, finished_at: int | None, problem: str
) -> Run:
    """Stands in for a run that cannot be read, so that people can still see it and cancel it."""
    has_ended = status in (
        WorkflowStatus.COMPLETED,
        WorkflowStatus.FAILED,
        WorkflowStatus.CANCELLED,
    )
    progress = RunProgress(
        status if has_ended else None, problem, finished_at, status is WorkflowStatus.PAUSED
    )
    steps = (Delay(0.0, name="unknown"),)
    return Run(
        run_id, None, WorkflowPlan(text_field(plan, "name") or "unknown", steps, {}), progress
    )


class RunFailed(Exception):
    """The run fails, for this reason."""

    def __init__(self, reason: str, *, lets_jobs_finish: bool = False) -> None:
        super().__init__(reason)
        self.lets_jobs_finish = lets_jobs_finish
