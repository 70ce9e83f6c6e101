"""The client: every operation on a queue's database."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, cast, overload

import queuety.model  # for hints such as `queuety.Batch`, whose modules are loaded on first use
import queuety.store as store
import queuety.supervisor as supervisor
from queuety.builders.signals import new_signal, send_signal, sink_for
from queuety.definitions import dispatch, dispatch_sync
from queuety.definitions.chains import ChainBuilder, start_chain
from queuety.definitions.dispatch import Dispatchable, JobInstance, start_dispatch
from queuety.model import framework, validators
from queuety.model.current_job import current_job
from queuety.model.errors import DispatchError, JobNotFound, OptionError
from queuety.model.jobs.states import JobStatus, State
from queuety.model.limits.limit import LimitKind
from queuety.model.output.spending import cap
from queuety.model.validators import Duration, Key, checked, optional
from queuety.settings import SettingKeywords, process_settings
from queuety.store.sink import DatabaseSink
from queuety.submit.async_dispatch import offload
from queuety.submit.job_handle import JobHandle, set_client_factory
from queuety.submit.job_specs import DispatchKeywords, JobId, job_id_of
from queuety.submit.pending_job import PendingJob
from queuety.submit.sinks import Sink, default_sink, interceptor, preferring
from queuety.submit.unsent_jobs import send_unsent_jobs

if TYPE_CHECKING:
    from queuety.model.workflows.run_records import RunRecord
    from queuety.readers.output_reader import OutputReader
    from queuety.store.db.database import Database
    from queuety.supervisor.result_waiting import Wait

T = TypeVar("T")

Payload = Mapping[str, Any] | None


class Queuety:
    """A queue in one database, which is opened on first use. Safe across threads and forks."""

    def __init__(
        self, database_url: str | None = None, **settings: Unpack[SettingKeywords]
    ) -> None:
        given = {"database_url": database_url, **settings}
        self._has_own_url = database_url is not None
        self._own_sink = DatabaseSink(process_settings.for_own_client(given))

    # Dispatching

    def dispatch(
        self, job: str | JobInstance, payload: Payload = None, *, connection: object = None
    ) -> PendingJob:
        """Dispatch a job instance, or a handler's name with a payload. Options can follow."""
        return start_dispatch(job, payload, self._target, connection)

    def enqueue(
        self,
        job: str | JobInstance,
        payload: Payload = None,
        *,
        connection: object = None,
        **options: Unpack[DispatchKeywords],
    ) -> int:
        """Store a job now, and return its id."""
        return dispatch.enqueue(self._target, job, payload, options, connection)

    def batch(self, jobs: Iterable[Dispatchable], *, connection: object = None) -> list[int]:
        """Store all of these or none, and return their ids in order.

        Each is a job instance, or a dict of `handler`, `payload` and any options of `enqueue`.
        """
        return dispatch.batch(self._target, jobs, connection)

    def chain(self, jobs: Iterable[Dispatchable], *, connection: object = None) -> ChainBuilder:
        """Jobs that each start when the one before has completed."""
        return start_chain(jobs, own=self._target, connection=connection)

    def create_batch(
        self, jobs: Iterable[Dispatchable], *, connection: object = None
    ) -> "queuety.BatchBuilder":
        """Jobs that are counted together, and can have callbacks for when they end."""
        from queuety.builders.batches import BatchBuilder

        return BatchBuilder(jobs, self._target, connection)

    def workflow(self, name: str) -> "queuety.WorkflowBuilder":
        """Steps that pass on a state, each saved before the next begins."""
        from queuety.builders.workflow_draft import WorkflowDraft
        from queuety.builders.workflows import WorkflowBuilder

        return WorkflowBuilder(WorkflowDraft(name), self._target)

    def signal(
        self,
        run_id: int | JobHandle[Any],
        name: str,
        data: object = None,
        *,
        key: Key | None = None,
        wait_id: str | None = None,
        connection: object = None,
    ) -> bool:
        """Send a signal to a run by its id, or to a job by its handle. It is kept until it is read.

        A repeat of `key` is ignored, and returns false. With `wait_id`, only that wait is answered.
        """
        self._client_of(run_id)  # which refuses a handle from the other side of a fake
        sink = sink_for(run_id, self._target)
        return send_signal(sink, new_signal(sink, run_id, name, data, key, wait_id), connection)

    def dispatch_sync(self, job: str | JobInstance, payload: Payload = None) -> Any:
        """Call the job here and now, storing nothing, and return its result."""
        return dispatch_sync.run_now(job, payload, self._sink.settings)

    # Reading

    @overload
    def wait(self, job_id: JobHandle[T], timeout: Duration | None = None) -> T: ...
    @overload
    def wait(self, job_id: JobId, timeout: Duration | None = None) -> Any: ...
    def wait(self, job_id: JobId, timeout: Duration | None = None) -> Any:
        """Return the job's result once it has completed. Raise `JobError` if it never will.

        For a handle, the result is rebuilt from the return hint. Otherwise it is plain JSON.
        """
        return _result_for(job_id, self._begin_waiting(job_id, timeout).to_the_end())

    def find_job(self, job_id: JobId) -> JobHandle[Any]:
        """A handle for a stored job. Raises `JobNotFound`."""
        for job in self._open(job_id).read(
            store.reports.job_records.summaries, [job_id_of(job_id)]
        ):
            sink = interceptor() or self._client_of(job_id)._sink
            return dispatch.handle_for(job.id, job.handler, sink)
        raise JobNotFound(job_id_of(job_id))

    def get_job(self, job_id: JobId) -> "queuety.JobRecord":
        """The job as it is now. Raises `JobNotFound`."""
        return self._open(job_id).read(store.reports.job_records.get_job, job_id_of(job_id))

    def list_jobs(
        self,
        queue: str | None = None,
        status: JobStatus | str | None = None,
        handler: str | None = None,
        limit: int = 100,
        *,
        search: str | None = None,
        signal: str | None = None,
    ) -> list["queuety.JobRecord"]:
        """The jobs that match, newest first.

        `search` is text in a handler, a payload, a result or an error, in any case. If it is a
        job's id, that job comes first. `signal` is one that a job is waiting for.
        """
        wanted = store.reports.job_lists.checked_filters(queue, status, handler, search, signal)
        return store.reports.job_lists.list_jobs(
            self._open(), wanted, checked("limit", validators.count, limit)
        )

    def find_batch(self, batch_id: int) -> "queuety.Batch":
        """The batch as it is now. Raises `NotFound`."""
        from queuety.builders.batches import Batch

        _refuse_a_fake("find_batch")
        record = self._open().read(
            store.owners.batches.get_batch, validators.row_id("batch", batch_id)
        )
        return Batch(record, self._sink_in_use)

    def find_workflow(self, run_id: int) -> "queuety.WorkflowRun":
        """The run as it is now. Raises `NotFound`."""
        _refuse_a_fake("find_workflow")
        run_id = validators.row_id("workflow run", run_id)
        record = self._open().read(store.workflows.run_records.get_run, run_id)
        return self._as_run(record)

    def list_workflows(
        self,
        name: str | None = None,
        status: "queuety.WorkflowStatus | str | None" = None,
        signal: str | None = None,
        limit: int = 100,
    ) -> list["queuety.WorkflowRun"]:
        """The runs that match, newest first. `signal` is one that a run or its child waits for."""
        _refuse_a_fake("list_workflows")
        found = self._list_runs(name, status, signal, limit, with_states=True)
        return [self._as_run(record) for record in found]

    def stats(self, queue: str | None = None) -> dict[str, int]:
        """How many jobs have each status."""
        return self._open().read(
            store.reports.queue_stats.counts, optional("queue", validators.queue_name, queue)
        )

    def metrics(self, window: Duration = 3600) -> dict[str, "queuety.HandlerMetrics"]:
        """By handler, how the attempts went that ended in the minutes which the window touches."""
        return self._open().read(
            store.reports.metrics.metrics, checked("window", validators.span, window)
        )

    # Acting on jobs

    def cancel(self, job_id: JobId) -> bool:
        """Cancel a job and what waits on it, stopping it if it runs. False if it is too late."""
        return self._open(job_id).write(
            store.jobs.manual_actions.end, job_id_of(job_id), State.CANCELLED
        )

    def bury(self, job_id: JobId) -> bool:
        """Set a job aside until it is retried, stopping it if it runs. False if it has ended."""
        return self._open(job_id).write(
            store.jobs.manual_actions.end, job_id_of(job_id), State.BURIED
        )

    def delete(self, job_id: JobId) -> None:
        """Remove a job, stopping it if it runs. What still waits on it is cancelled."""
        self._open(job_id).write(store.jobs.manual_actions.end, job_id_of(job_id), State.DELETED)

    def retry(self, job_id: JobId, max_spend: float | Decimal | None = None) -> int:
        """Make a buried job pending and return its id, or that of its live duplicate.

        `max_spend` replaces the job's own.
        """
        new_cap = optional("max_spend", cap, max_spend)
        return self._open(job_id).write(store.jobs.manual_actions.retry, job_id_of(job_id), new_cap)

    def retry_buried(self) -> int:
        """Retry every buried job that has no live duplicate, and return how many that was."""
        return supervisor.maintenance.cleanup.retry_buried(self._open())

    def purge(self, older_than: Duration | None = None) -> int:
        """Remove what finished that long ago, by default `retention_days`, and count the jobs."""
        age = optional("older_than", validators.seconds, older_than)
        retention = self._sink.settings.retention_days * 86400
        if age is None and not retention:
            return 0
        return supervisor.maintenance.cleanup.purge(self._open(), retention if age is None else age)

    def recover(self) -> int:
        """Recover the jobs of dead workers, and return how many. That takes a few seconds."""
        return supervisor.maintenance.recovery.recover_now(
            self._open(), self._sink.settings.stale_timeout
        )

    def drain(self, queue: str | None = None) -> int:
        """Run what is due in this process, and return how many runs that was."""
        only = optional("queue", validators.queue_name, queue)
        with preferring(self._sink):
            return supervisor.drain.Drain(self._open(), self._sink.settings, only).run()

    # Acting on queues and the database

    def pause(self, queue: str) -> None:
        """Start no more jobs of this queue, on any worker."""
        self._open().write(store.queues.pause, checked("queue", validators.queue_name, queue))

    def resume(self, queue: str) -> None:
        """Let workers start the jobs of a paused queue again."""
        self._open().write(store.queues.resume, checked("queue", validators.queue_name, queue))

    def is_paused(self, queue: str) -> bool:
        """Whether this queue is paused."""
        return checked("queue", validators.queue_name, queue) in self._open().read(
            store.queues.paused
        )

    def set_budget(
        self, units: int | None, *, queue: str | None = None, group: validators.Key | None = None
    ) -> None:
        """Cap the sum of `cost_units` that is processing in a queue or a group. None lifts it."""
        if (queue is None) == (group is None):
            raise OptionError("a budget is for a queue or for a group; give one of them")
        kind = LimitKind.QUEUE if group is None else LimitKind.GROUP
        name = optional("group", validators.key, group) or checked(
            "queue", validators.queue_name, queue
        )
        self._open().write(
            store.limits.budgets.put, kind, name, optional("units", validators.count, units)
        )

    def migrate(self) -> int:
        """Create or upgrade the tables, and return how many migrations that took."""
        return self._sink_in_use.migrate()

    def close(self) -> None:
        """Close the idle connections. The client opens new ones if it is used again."""
        send_unsent_jobs()
        self._sink.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _sink(self) -> DatabaseSink:
        if not self._has_own_url and any(each.is_testing() for each in framework.installed):
            return cast(DatabaseSink, default_sink())  # its own URL is the real queue's
        return self._own_sink

    @property
    def _sink_in_use(self) -> DatabaseSink:
        """Under a fake, the one that has the fake's own jobs."""
        fake = interceptor()
        return cast(DatabaseSink, fake.stored_jobs()) if fake else self._sink

    @property
    def _target(self) -> Sink | None:
        """Where this client's dispatches go, unless a fake is on."""
        return self._sink

    def _steps(self, job_id: int) -> list["queuety.StepRecord"]:
        return self._open().read(store.reports.step_records.steps_of, job_id)

    def _output_of(self, job_id: JobId) -> "OutputReader":
        from queuety.model.output.owners import OutputOwner
        from queuety.readers.output_reader import OutputReader

        return OutputReader(lambda: self._open(job_id), OutputOwner("job", job_id_of(job_id)))

    def _fork(self, job_id: int, from_step: str) -> int:
        return self._open().write(store.steps.forks.fork, job_id, from_step)

    def _list_runs(
        self, name: object, status: object, signal: object, limit: int, *, with_states: bool
    ) -> list["RunRecord"]:
        from queuety.model.workflows.runs import workflow_status

        wanted = store.workflows.run_lists.RunFilter(
            optional("name", validators.name, name),
            optional("status", workflow_status, status),
            optional("signal", validators.name, signal),
        )
        limit = checked("limit", validators.count, limit)
        return self._open().read(
            store.workflows.run_lists.list_runs, wanted, limit, with_states=with_states
        )

    def _as_run(self, record: "RunRecord") -> "queuety.WorkflowRun":
        from queuety.workflow_run import WorkflowRun

        client = partial(_HandlesClient, interceptor() or self._sink, "run")
        return WorkflowRun(
            record, lambda: client()._open(), lambda *args, **kw: client().signal(*args, **kw)
        )

    def _begin_waiting(self, job_id: JobId, timeout: Duration | None) -> "Wait":
        limit = optional("timeout", validators.seconds, timeout)
        fake = interceptor()
        may_run_it = fake and fake.runs_jobs and current_job().id
        if fake and not may_run_it and (job := self.get_job(job_id)).status is JobStatus.PENDING:
            if fake.runs_jobs:
                raise DispatchError(f"under eager(), job {job.id} waits for {job.waiting_for}")
            raise DispatchError(f"no worker runs the jobs of a fake; drain() job {job.id} first")
        return supervisor.result_waiting.Wait(self._open(job_id), job_id_of(job_id), limit)

    async def _wait_async(self, job_id: JobId, timeout: Duration | None) -> Any:
        import asyncio

        waiting = await offload(lambda: self._begin_waiting(job_id, timeout), writes=False)
        while seconds := await offload(waiting.poll, writes=False):
            await asyncio.sleep(seconds)
        return _result_for(job_id, waiting.result)

    def _open(self, job: JobId | None = None) -> "Database":
        send_unsent_jobs()
        return self._client_of(job)._sink_in_use.open()

    def _client_of(self, job: JobId | None) -> "Queuety":
        """In another database, a handle's id would be another job's."""
        return _HandlesClient(job._sink) if isinstance(job, JobHandle | PendingJob) else self


class _HandlesClient(Queuety):
    """Of the database that a handle's job or a run is in, whichever is the default by now."""

    def __init__(self, sink: Sink, noun: str = "job") -> None:
        fake = interceptor()
        if fake and sink is not fake:
            raise DispatchError(f"this {noun} was not dispatched inside the fake that is on now")
        if not (fake or isinstance(sink, DatabaseSink)):
            raise DispatchError(f"this {noun} was dispatched inside a fake, which has ended")
        self._has_own_url = True
        self._own_sink = cast(DatabaseSink, sink)


set_client_factory(_HandlesClient)


def _result_for(job: JobId, result: object) -> Any:
    return job._rebuild(result) if isinstance(job, JobHandle) else result


def _refuse_a_fake(method: str) -> None:
    if (fake := interceptor()) and not fake.runs_jobs:
        raise DispatchError(f"{method} needs a database, and a fake only records dispatches")
