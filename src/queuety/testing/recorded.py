"""What the fake keeps of batches, workflows, signals and schedules."""

from dataclasses import dataclass
from typing import Any

from msgspec import json

from queuety.model.batches import Moment
from queuety.model.schedules import Schedule
from queuety.model.submission import NewBatch, NewRun, NewSignal, Submission
from queuety.model.timing import Cron, Every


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
    run_id: int
    name: str
    data: Any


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


class Compositions:
    def __init__(self) -> None:
        self.batches: list[RecordedBatch] = []
        self.workflows: list[RecordedWorkflow] = []
        self.signals: list[RecordedSignal] = []
        self._holders: dict[str, int] = {}

    def record(self, submission: Submission) -> int:
        match new := submission.composition:
            case NewBatch():
                return self._batch(new, [job.subject for job in submission.jobs])
            case NewRun():
                return self._workflow(new)
            case NewSignal():
                self.signals.append(RecordedSignal(new.run_id, new.name, json.decode(new.data)))
        return 0

    def _batch(self, new: NewBatch, jobs: list[Any]) -> int:
        terms, batch_id = new.terms, len(self.batches) + 1
        then, catch, last = (
            [job.handler for moment, job in terms.callbacks if moment == wanted]
            for wanted in (Moment.THEN, Moment.CATCH, Moment.FINALLY)
        )
        batch = RecordedBatch(batch_id, terms.name, jobs, then, catch, last, terms.allows_failures)
        self.batches.append(batch)
        return batch_id

    def _workflow(self, new: NewRun) -> int:
        run_id = len(self.workflows) + 1
        if new.unique_key and self._holders.setdefault(new.unique_key, run_id) != run_id:
            return self._holders[new.unique_key]
        steps = [node.name for node in new.plan.nodes]
        self.workflows.append(
            RecordedWorkflow(run_id, new.plan.name, steps, json.decode(new.state))
        )
        return run_id


def recorded_schedule(schedule: Schedule) -> RecordedSchedule:
    timing, job = schedule.timing, schedule.job
    return RecordedSchedule(
        schedule.name,
        job.handler,
        json.decode(schedule.payload),
        job.queue,
        timing.seconds if isinstance(timing, Every) else None,
        timing.expression if isinstance(timing, Cron) else None,
        timing.zone if isinstance(timing, Cron) else None,
        schedule.overlap,
    )
