"""How a job, schedule or run stood when a page was drawn.

Most forms carry that in the field `seen`. Their action works it out again under a lock, and is
refused if the two differ, so a repeat is refused too. A job's signal or fork has a key instead.
"""

from typing import NamedTuple

from queuety.model.jobs.records import JobRecord
from queuety.model.schedules.schedule import ScheduleState
from queuety.model.times import to_stored
from queuety.model.workflows.runs import WorkflowStatus
from queuety.store.db.transaction import Transaction
from queuety.store.workflows import run_records


class SeenRun(NamedTuple):
    for_buttons: str
    for_signal: str
    wait_id: str | None  # its own, or that of the child that it waits for
    awaited: str | None  # the signal of that wait
    has_undone: bool


def of_job(job: JobRecord) -> str:
    """The time tells a burial from the next one."""
    return f"{job.status}:{to_stored(job.finished_at)}" if job.finished_at else job.status


def of_schedule(state: ScheduleState) -> str:
    return f"{state.last_tick or 0}"


def of_run(tx: Transaction, run_id: int) -> SeenRun:
    family = [run_records.get_bare_run(tx, run_id)]
    while child_id := family[-1].child_id:
        family.append(run_records.get_bare_run(tx, child_id))
    run, innermost = family[0], family[-1]
    # A run that goes on can be paused or cancelled at whatever step it has reached.
    goes_on = run.status in (WorkflowStatus.RUNNING, WorkflowStatus.WAITING)
    events = f"{run.progress.pages}.{len(run.progress.events)}"
    steps = innermost.progress.used.get("transitions", 0)
    kept = sum(len(each.progress.signals) for each in family)
    return SeenRun(
        "running" if goes_on else f"{run.status}:{events}",
        f"{innermost.id}.{steps}.{kept}",
        innermost.wait_id,
        getattr(innermost.node, "signal", None) if innermost.wait_id else None,
        run.progress.has_undone,
    )
