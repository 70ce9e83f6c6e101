"""A run, as users read it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, get_args

from queuety.model.encryption import Keyring
from queuety.model.errors import UnreadableRow
from queuety.model.stored_json import decode
from queuety.model.times import from_stored, if_stored, shown
from queuety.model.workflows.plans import Budget, Child, Delay, WaitForSignal
from queuety.model.workflows.runs import Event, Run, WorkflowStatus


@dataclass(frozen=True, slots=True)
class WorkflowEvent:
    """One entry of a run's timeline."""

    at: datetime
    event: str
    step: str | None
    job_id: int | None
    detail: str | None


@dataclass(frozen=True, slots=True)
class RunRecord:
    id: int
    name: str
    status: WorkflowStatus
    current_step: str | None
    waiting_for: str | None
    wait_id: str | None
    error: str | None
    parent_id: int | None
    created_at: datetime
    finished_at: datetime | None
    budget: dict[str, dict[str, int | None]]
    state: dict[str, Any]


def run_record(
    run: Run, created_at: int, state: bytes, keyring: Keyring, child: RunRecord | None
) -> RunRecord:
    progress, error = run.progress, run.progress.error
    try:
        keyring.require(progress.key_ids if run.is_live else ())
        values = decode(keyring.decrypt(state), dict[str, Any], "its state")
    except UnreadableRow as problem:
        values, error = {}, error or f"run {run.id}: {problem}"
    return RunRecord(
        id=run.id,
        name=run.plan.name,
        status=run.status,
        current_step=run.node.name if progress.position < len(run.plan.nodes) else None,
        waiting_for=_waiting_for(run, child),
        wait_id=child.wait_id if child else run.wait_id,
        error=error,
        parent_id=run.parent_id,
        created_at=from_stored(created_at),
        finished_at=if_stored(progress.finished_at),
        budget={
            each: {"used": progress.used.get(each, 0), "max": run.plan.budgets.get(each)}
            for each in get_args(Budget)
        },
        state=values,
    )


def event_record(event: Event) -> WorkflowEvent:
    return WorkflowEvent(from_stored(event.at), event.event, event.step, event.job_id, event.detail)


def _waiting_for(run: Run, child: RunRecord | None) -> str | None:
    progress, active_step = run.progress, run.progress.active_step
    if not run.is_live:
        is_winding_down = progress.finished_at is None and run.status != "completed"
        return "its last jobs and compensations to end" if is_winding_down else None
    match active_step and run.node:
        case Delay() if active_step and active_step.until:
            return f"its delay to end, at {shown(active_step.until)}"
        case WaitForSignal(signal=signal):
            return f"the signal {signal}"
        case Child():
            further = (
                f", which waits for {child.waiting_for}" if child and child.waiting_for else ""
            )
            return f"its child, run {run.child_id}{further}"
    return None
