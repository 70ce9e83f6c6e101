"""Tracked batches: the builder that `create_batch` returns, and the `Batch` that it gives."""

from collections.abc import Callable, Generator, Iterable
from functools import cache, partial
from typing import Any, Self, Unpack

from msgspec.structs import replace

from queuety.builders.step_ref import Code, StepRef
from queuety.definitions.dispatch import specify_all
from queuety.model import validators
from queuety.model.batches import BatchCounts, BatchPlan, BatchRecord, CallbackKind, batch_record
from queuety.model.errors import DispatchError, OptionError, warn
from queuety.model.jobs.states import Priority
from queuety.model.jobs.submission import JobSpec, NewBatch, Submission
from queuety.model.option_keywords import StepKeywords
from queuety.model.options import NO_OPTIONS, Scope, check_options
from queuety.submit.async_dispatch import send_earlier_jobs, submit
from queuety.submit.sinks import Sink, current_sink, interceptor, submit_to
from queuety.submit.unsent_jobs import send_unsent_jobs


class Batch:
    """A batch as it was when it was read. `find_batch` reads it afresh."""

    id: int
    name: str | None
    status: str
    total_jobs: int
    pending_jobs: int
    completed_jobs: int
    failed_jobs: int
    cancelled_jobs: int

    def __init__(self, record: BatchRecord, sink: Sink | None = None) -> None:
        self._sink = sink
        self._has_read_ids = False
        self._show(record)

    @property
    def failed_job_ids(self) -> list[int]:
        """A callback's payload holds only the first of very many. The rest are read when asked."""
        ids, count = self._record.failed_job_ids, self._record.failed_jobs
        if 0 < len(ids) < count and not self._has_read_ids:
            buried = (self._sink or current_sink()).read_batch(self._record.id).failed_job_ids
            ids += [it for it in buried if it > ids[-1]][: count - len(ids)]
            self._has_read_ids = True
        return ids

    def progress(self) -> int:
        """The percentage of its jobs that have ended, in whatever way."""
        return self._record.percent

    def finished(self) -> bool:
        """Whether all its jobs have ended, in whatever way."""
        return not self.pending_jobs

    def cancel(self) -> bool:
        """Cancel its jobs, stopping those that run. False if it had finished."""
        send_unsent_jobs()
        fake = interceptor()
        if fake and self._sink not in (None, fake, fake.stored_jobs()):
            raise DispatchError("this batch was not dispatched inside the fake that is on now")
        self._show((fake or self._sink or current_sink()).cancel_batch(self.id))
        return self.status == "cancelled"

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<Batch {self.id}{name}: {self.status}, {self.progress()}% of {self.total_jobs}>"

    def _show(self, record: BatchRecord) -> None:
        self._record: BatchRecord = record
        self.id = record.id
        self.name = record.name
        self.status = record.status
        self.total_jobs = record.total_jobs
        self.pending_jobs = record.pending_jobs
        self.completed_jobs = record.completed_jobs
        self.failed_jobs = record.failed_jobs
        self.cancelled_jobs = record.cancelled_jobs


class BatchBuilder:
    """Jobs that are counted together. Nothing is stored until it is dispatched or awaited."""

    _forgotten = False

    def __init__(self, jobs: Iterable[object], own: Sink | None, connection: object) -> None:
        send_earlier_jobs()
        self._sink = current_sink(own)
        self._jobs = list(specify_all(jobs, self._sink))
        if any(job.unique_key for job in self._jobs):
            raise OptionError(
                "a job in a tracked batch cannot be unique or debounced, since it may not be stored"
            )
        self._connection = connection
        self._name: str | None = None
        self._allows_failures = False
        self._options = NO_OPTIONS
        self._callbacks: list[tuple[CallbackKind, StepRef]] = []
        self._sent = False
        self._forgotten = True

    def name(self, name: str) -> Self:
        """Show this name for the batch in the dashboard and on the command line."""
        self._name = self._checked(lambda: validators.checked("name", validators.name, name))
        return self

    def on_queue(self, name: str) -> Self:
        """Put every job and callback on this queue."""
        return self._set(queue=name)

    def with_priority(self, priority: Priority | int | str) -> Self:
        """Give every job and callback this priority."""
        return self._set(priority=priority)

    def allow_failures(self) -> Self:
        """Dispatch `then` once every job has ended, whether or not it completed."""
        self._allows_failures = self._checked(lambda: True)
        return self

    def then(self, callback: Code, **options: Unpack[StepKeywords]) -> Self:
        """Dispatch this when every job has completed."""
        return self._call(CallbackKind.THEN, callback, options)

    def catch(self, callback: Code, **options: Unpack[StepKeywords]) -> Self:
        """Dispatch this when the first job is buried."""
        return self._call(CallbackKind.CATCH, callback, options)

    def finally_(self, callback: Code, **options: Unpack[StepKeywords]) -> Self:
        """Dispatch this when every job has ended, in whatever way."""
        return self._call(CallbackKind.FINALLY, callback, options)

    def dispatch(self) -> Batch:
        """Store the batch with all its jobs, and return it."""
        return self._send(self._connection)

    def using(self, connection: object) -> Batch:
        """Like `dispatch`, inside the transaction that is open on `connection`."""
        if connection is None:
            self._forgotten = False
            raise OptionError("using() takes a database connection, not None")
        return self._send(connection)

    def __await__(self) -> Generator[Any, None, Batch]:
        """`dispatch()`, without blocking the event loop."""
        plan = self._checked(self._plan)
        self._sent, self._forgotten = True, False
        return self._send_soon(plan).__await__()

    async def _send_soon(self, plan: BatchPlan) -> Batch:
        ids = await submit(self._sink, lambda: self._submission(plan, None), self._connection)
        return self._batch(ids[0], plan)

    def _send(self, connection: object) -> Batch:
        plan = self._checked(self._plan)
        self._forgotten = False
        send_unsent_jobs()
        (batch_id,) = submit_to(self._sink, self._submission(plan, connection))
        self._sent = True
        return self._batch(batch_id, plan)

    def _set(self, **options: object) -> Self:
        checked = self._checked(lambda: check_options(options, Scope.STEP))
        self._options = checked.over(self._options)
        return self

    def _call(self, kind: CallbackKind, callback: Code, options: StepKeywords) -> Self:
        self._callbacks.append((kind, self._checked(lambda: StepRef(callback, ["batch"], options))))
        return self

    def _checked(self, make: Callable[[], Any]) -> Any:
        self._forgotten = False  # if this raises, its error says enough
        if self._sent:
            raise DispatchError("this batch was already dispatched")
        made = make()
        self._forgotten = True
        return made

    def _plan(self) -> BatchPlan:
        sink, options = self._sink, self._options
        callbacks = tuple((int(when), it.template(sink, options)) for when, it in self._callbacks)
        return BatchPlan(self._name, self._allows_failures, callbacks)

    def _submission(self, plan: BatchPlan, connection: object) -> Submission:
        return Submission(self._with_batch_options(), None, connection, NewBatch(plan))

    def _with_batch_options(self) -> list[JobSpec]:
        """The batch's queue and priority replace those of its jobs."""
        given: dict[str, object] = {}
        if self._options.queue is not None:
            given["queue"] = self._options.queue
        if self._options.priority is not None:
            given["priority"] = int(self._options.priority)
        if given:
            changed = cache(partial(replace, **given))  # most jobs share a template
            for job in self._jobs:
                job.template = changed(job.template)
        return self._jobs

    def _batch(self, batch_id: int, plan: BatchPlan) -> Batch:
        total = len(self._jobs)
        return Batch(batch_record(batch_id, plan, BatchCounts(total, total)), self._sink)

    def __del__(self) -> None:
        if self._forgotten:
            warn("a batch was dropped without dispatch(), so none of its jobs will run")
