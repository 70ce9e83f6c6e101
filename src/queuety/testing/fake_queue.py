"""A sink that records dispatches instead of storing them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from msgspec import json

import queuety.store as store
from queuety.builders.schedules import declared_schedules
from queuety.definitions import registry
from queuety.model.batches import BatchRecord
from queuety.model.errors import DefinitionError, JobNotFound, NotFound
from queuety.model.jobs.states import State
from queuety.model.jobs.submission import JobSignal, JobSpec, NewBatch, Submission
from queuety.model.options import dispatched_options
from queuety.model.schedules.schedule import Schedule
from queuety.model.secret_values import masked
from queuety.settings import process_settings
from queuety.store.sink import DatabaseSink
from queuety.submit.sinks import intercepting
from queuety.submit.unsent_jobs import send_unsent_jobs
from queuety.testing.fake_records import (
    RecordedBatch,
    RecordedSchedule,
    RecordedSignal,
    RecordedTargets,
    RecordedWorkflow,
    recorded_schedule,
)
from queuety.testing.temporary_clients import temporary_sink

Where = Callable[[Any], object] | None

_MOST_SHOWN = 20


class _Recorder:
    leaves_process = runs_jobs = False
    timeout = 0.0

    def __init__(self) -> None:
        self.settings = process_settings.current()
        self.jobs: dict[int, JobSpec] = {}  # by id
        self.chains: list[Sequence[JobSpec]] = []
        self.targets = RecordedTargets()
        self.schedules: list[Schedule] = []
        self._holders: dict[str, int] = {}
        self._batch_members: list[list[int]] = []
        self._lock = threading.RLock()
        self._taken: list[Submission] = []
        self._stored: DatabaseSink | None = None
        self.cleanup = ExitStack()

    def check_location(self) -> None:
        """It has none."""

    def open(self) -> None:
        """There is nothing to open."""

    def stored_jobs(self) -> DatabaseSink:
        """A temporary file, made when first needed, so that they behave as real jobs do."""
        with self._lock:
            if self._stored is None:
                sink = self.cleanup.enter_context(closing(temporary_sink(self.settings)))
                sink.open().write(
                    lambda tx: [store.jobs.submissions.insert(tx, it) for it in self._taken]
                )
                self._stored = sink
            return self._stored

    def submit(self, submission: Submission) -> list[int]:
        with self._lock:
            if isinstance(submission.target, JobSignal):
                ids = self.stored_jobs().open().write(store.jobs.submissions.store, submission)
                return ids and self.targets.record(submission)
            ids = self._ids_for(
                Submission(submission.jobs, submission.edges, spawning=submission.spawning)
            )
            if submission.edges is not None:
                self.chains.append(submission.jobs)
            for job_id, job in zip(ids, submission.jobs, strict=True):
                self._record(job_id, job)
            if isinstance(submission.target, NewBatch):
                self._batch_members.append(ids)
            return self.targets.record(submission) if submission.target else ids

    def prepare(self, submission: Submission) -> Callable[[object], list[int]]:
        return lambda connection: self.submit(submission)

    def block(self, before_commit: Callable[[], object], rolled_back: object) -> None:
        """It records dispatches, whatever becomes of their transaction."""

    def read_batch(self, batch_id: int) -> BatchRecord:
        return self.stored_jobs().read_batch(batch_id)

    def cancel_batch(self, batch_id: int) -> BatchRecord:
        if batch_id > len(self.targets.batches):
            raise NotFound(f"there is no batch {batch_id} in the fake")
        batch = self.targets.batches[batch_id - 1]
        for job_id in self._batch_members[batch_id - 1]:
            with suppress(JobNotFound):
                end = store.jobs.manual_actions.end
                self.stored_jobs().open().write(end, job_id, State.CANCELLED)
        batch.is_cancelled, total = True, len(batch.jobs)
        return BatchRecord(batch_id, batch.name, "cancelled", total, 0, 0, total, [])

    def declare(self, schedule: Schedule) -> None:
        self.schedules.append(schedule)

    def _ids_for(self, submission: Submission) -> list[int]:
        """The same that a new database would give."""
        if self._stored or any(map(_depends_on_time, submission.jobs)):
            return self.stored_jobs().open().write(store.jobs.submissions.store, submission)
        for parent in (parent for job in submission.jobs for parent in job.after):
            if parent not in self.jobs:
                raise JobNotFound(parent)
        self._taken.append(submission)
        ids, last = [], len(self.jobs)
        for job in submission.jobs:
            key = job.unique_key
            ids.append(self._holders.setdefault(key, last + 1) if key else last + 1)
            last = max(last, ids[-1])
        return ids

    def _record(self, job_id: int, job: JobSpec) -> None:
        if isinstance(job.subject, dict):
            job.subject = json.decode(job.payload)  # as it was, whatever the caller does next
        if job.is_debounced or job_id not in self.jobs:
            self.jobs[job_id] = job


def _depends_on_time(job: JobSpec) -> bool:
    """Whether it matters exactly when the job was stored."""
    options = dispatched_options(job.template.options)
    return bool(options.expires or options.unique_for or options.debounce)


class Fake:
    """What was dispatched inside `with queuety.fake()`.

    A `job` is a class, a task or a handler's name, or an instance to match its payload as well.
    """

    def __init__(self, recorder: _Recorder) -> None:
        self._recorder = recorder

    def pushed(self, job: object, where: Where = None) -> list[Any]:
        """The job instances, or a named handler's payloads, in the order dispatched."""
        matching = [spec.subject for spec in self._jobs() if _matches(job, spec)]
        return [subject for subject in matching if where is None or where(subject)]

    def assert_pushed(self, job: object, where: Where = None) -> None:
        """Fail unless this job was dispatched and passes `where`."""
        __tracebackhide__ = True
        condition = " matching the condition" if where else ""
        self._require(self.pushed(job, where), f"{_shown(job)} was not pushed{condition}")

    def assert_pushed_times(self, job: object, n: int) -> None:
        """Fail unless this job was dispatched exactly `n` times."""
        __tracebackhide__ = True
        count = len(self.pushed(job))
        self._require(count == n, f"{_shown(job)} was pushed {count} times, not {n}")

    def assert_not_pushed(self, job: object, where: Where = None) -> None:
        """Fail if this job was dispatched and passes `where`."""
        __tracebackhide__ = True
        self._require(not self.pushed(job, where), f"{_shown(job)} was pushed")

    def assert_nothing_pushed(self) -> None:
        """Fail if any job, tracked batch or workflow was dispatched."""
        __tracebackhide__ = True
        self._require(not self._jobs(), "something was pushed")
        if others := [*self.batches(), *self.workflows()]:
            raise AssertionError(_listed("something was dispatched:", others))

    def assert_chained(self, jobs: Sequence[object]) -> None:
        """One chain was exactly these jobs, in this order."""
        __tracebackhide__ = True
        jobs = [it["handler"] if isinstance(it, dict) else it for it in jobs]
        found = any(
            len(chain) == len(jobs) and all(map(_matches, jobs, chain))
            for chain in self._recorder.chains
        )
        chains = [
            " -> ".join(spec.template.handler for spec in chain) for chain in self._recorder.chains
        ]
        wanted = " -> ".join(map(_shown, jobs))
        self._require(found, f"no chain was {wanted}; chains: {'; '.join(chains) or 'none'}")

    def batches(self) -> list[RecordedBatch]:
        """The tracked batches, in the order dispatched."""
        return list(self._recorder.targets.batches)

    def workflows(self) -> list[RecordedWorkflow]:
        """The workflow runs, in the order dispatched."""
        return list(self._recorder.targets.workflows)

    def signals(self) -> list[RecordedSignal]:
        """The signals, in the order sent."""
        return list(self._recorder.targets.signals)

    def schedules(self) -> list[RecordedSchedule]:
        """Those that the app has declared, and those declared inside the fake."""
        return [recorded_schedule(it) for it in declared_schedules() + self._recorder.schedules]

    def assert_batched(self, name: str | None = None, where: Where = None) -> None:
        """Fail unless a tracked batch was dispatched that has this name and passes `where`."""
        __tracebackhide__ = True
        _require_one("batch", self.batches(), "name", name, where)

    def assert_workflow_dispatched(self, name: str | None = None, where: Where = None) -> None:
        """Fail unless a workflow was dispatched that has this name and passes `where`."""
        __tracebackhide__ = True
        _require_one("workflow", self.workflows(), "name", name, where)

    def assert_signalled(self, name: str | None = None, where: Where = None) -> None:
        """Fail unless a signal was sent that has this name and passes `where`."""
        __tracebackhide__ = True
        _require_one("signal", self.signals(), "name", name, where)

    def assert_scheduled(self, job: object, where: Where = None) -> None:
        """Fail unless this job has a schedule that passes `where`."""
        __tracebackhide__ = True
        _require_one("schedule", self.schedules(), "handler", _name_of(job), where)

    def _jobs(self) -> list[JobSpec]:
        send_unsent_jobs()
        return [*self._recorder.jobs.values()]

    def _require(self, holds: object, problem: str) -> None:
        __tracebackhide__ = True
        if holds:
            return
        jobs = [
            f"{it.template.handler} {masked(it.payload).decode():.200} on {it.template.queue}"
            for it in self._jobs()
        ]
        raise AssertionError(_listed(f"{problem}. Pushed:", jobs))


@contextmanager
def fake() -> Iterator[Fake]:
    """Record every dispatch in this process instead of storing it, checking it as usual."""
    send_unsent_jobs()
    recorder = _Recorder()
    with recorder.cleanup, intercepting(recorder):
        try:
            yield Fake(recorder)
        finally:
            send_unsent_jobs()


def _require_one(noun: str, found: list[Any], field: str, wanted: str | None, where: Where) -> None:
    __tracebackhide__ = True
    if not any(wanted in (None, getattr(it, field)) and (not where or where(it)) for it in found):
        what = f"{noun} {wanted}" if wanted else noun
        what += " matching the condition" if where else ""
        raise AssertionError(_listed(f"there was no {what}. Recorded:", found))


def _listed(heading: str, things: Sequence[object]) -> str:
    lines = [f"  {it!s:.600}" for it in things[:_MOST_SHOWN]] or ["  nothing"]
    more = [f"  and {len(things) - _MOST_SHOWN} more"] if len(things) > _MOST_SHOWN else []
    return "\n".join([heading, *lines, *more])


def _matches(job: Any, spec: JobSpec) -> bool:
    if _name_of(job) != spec.template.handler:
        return False
    if isinstance(job, str | type) or not hasattr(job, "__queuety__") or not hasattr(job, "handle"):
        return True
    definition = job.__queuety__
    return bool(definition.arguments_of(job) == definition.arguments_of(spec.subject))


def _name_of(job: object) -> str:
    if isinstance(job, str):
        return job
    if definition := getattr(job, "__queuety__", None):
        return str(definition.name)
    for definition in registry.definitions().values():
        if definition.target is job:  # a named handler, given as its class or function
            return definition.name
    raise DefinitionError(f"{job!r} is not a job class, a task or a handler")


def _shown(job: object) -> str:
    return repr(job) if hasattr(job, "handle") and not isinstance(job, type) else _name_of(job)
