"""What the fake keeps of batches, workflows, signals and schedules."""

from dataclasses import dataclass
from typing import Any

from msgspec import json

from queuety.model.batches import CallbackKind
from queuety.model.jobs.old_workers import without_suffix
from queuety.model.jobs.payload_notes import without_notes
from queuety.model.jobs.submission import JobSignal, NewBatch, NewRun, NewSignal, Submission
from queuety.model.schedules.schedule import Schedule
from queuety.model.schedules.ticks import Cron, Every
from queuety.model.workflows.plans import WorkflowPlan
from queuety.model.workflows.signals import require_known_name


@dataclass
class RecordedBatch:
    id: int
    name: str | None
    jobs: list[Any]
    then: list[str]
    catch: list[str]
    finally_: list[str]
    allows_failures: bool
    is_cancelled: bool = False


@dataclass
class RecordedWorkflow:
    id: int
    name: str
    steps: list[str]
    state: dict[str, Any]


@dataclass
class RecordedSignal:
    run_id: int | None
    name: str
    data: Any
    key: str | None = None
    wait_id: str | None = None
    job_id: int | None = None


@dataclass
class RecordedSchedule:
    name: str
    handler: str
    payload: dict[str, Any]
    queue: str
    every: float | None
    cron: str | None
    tz: str | None
    overlap: str


class RecordedTargets:
    def __init__(self) -> None:
        self.batches: list[RecordedBatch] = []
        self.workflows: list[RecordedWorkflow] = []
        self.signals: list[RecordedSignal] = []
        self._holders: dict[str, int] = {}
        self._plans: dict[int, WorkflowPlan] = {}  # by the ids of their runs

    def record(self, submission: Submission) -> list[int]:
        match new := submission.target:
            case NewBatch():
                return [self._batch(new, [job.subject for job in submission.jobs])]
            case NewRun():
                return [self._workflow(new)]
            case NewSignal() if self._signal(new):
                return [new.run_id]
            case JobSignal():
                data = json.decode(new.data)
                self.signals.append(
                    RecordedSignal(None, new.name, data, new.key, new.wait_id, new.job_id)
                )
                return [new.job_id]
        return []

    def _batch(self, new: NewBatch, jobs: list[Any]) -> int:
        plan, batch_id = new.plan, len(self.batches) + 1
        then, catch, last = (
            [without_suffix(job.handler) for kind, job in plan.callbacks if kind == wanted]
            for wanted in (CallbackKind.THEN, CallbackKind.CATCH, CallbackKind.FINALLY)
        )
        batch = RecordedBatch(batch_id, plan.name, jobs, then, catch, last, plan.allows_failures)
        self.batches.append(batch)
        return batch_id

    def _workflow(self, new: NewRun) -> int:
        run_id = len(self.workflows) + 1
        if new.unique_key and self._holders.setdefault(new.unique_key, run_id) != run_id:
            return self._holders[new.unique_key]
        self._plans[run_id] = new.plan
        steps = [node.name for node in new.plan.nodes]
        self.workflows.append(
            RecordedWorkflow(run_id, new.plan.name, steps, json.decode(new.state))
        )
        return run_id

    def _signal(self, new: NewSignal) -> bool:
        """Return false for a repeat. A test may also signal a run that the fake never saw."""
        if plan := self._plans.get(new.run_id):
            require_known_name(plan, new.name)
        earlier = ((it.run_id, it.name, it.key) for it in self.signals)
        if new.key and (new.run_id, new.name, new.key) in earlier:
            return False
        data = json.decode(new.data)
        self.signals.append(RecordedSignal(new.run_id, new.name, data, new.key, new.wait_id))
        return True


def recorded_schedule(schedule: Schedule) -> RecordedSchedule:
    timing, job = schedule.timing, schedule.job
    return RecordedSchedule(
        schedule.name,
        job.handler,
        without_notes(json.decode(schedule.payload)),
        job.queue,
        timing.seconds if isinstance(timing, Every) else None,
        timing.expression if isinstance(timing, Cron) else None,
        timing.zone if isinstance(timing, Cron) else None,
        schedule.overlap,
    )
