"""The default client's operations for coroutines. Each does its blocking work on a thread."""

import functools
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextvars import copy_context
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, Unpack, overload

from queuety.builders.signals import new_signal, sink_for
from queuety.client import Payload
from queuety.default_client import default_client as _client
from queuety.definitions.dispatch import Dispatchable, JobInstance, aenqueue, specify_all
from queuety.durable import children, waits
from queuety.durable.children import AsyncJob, Gathered, Returning
from queuety.model import framework
from queuety.model.jobs.submission import Submission
from queuety.model.output.records import Artifact, Chunk
from queuety.model.steps.records import Signal
from queuety.model.validators import Duration, Key
from queuety.submit.async_dispatch import offload, send_unsent_jobs_async, submit
from queuety.submit.job_handle import JobHandle
from queuety.submit.job_specs import DispatchKeywords, JobId
from queuety.submit.sinks import current_sink

if TYPE_CHECKING:
    from queuety.readers.output_reader import OutputReader
    from queuety.workflow_run import WorkflowRun

__all__ = [
    "artifacts",
    "batch",
    "bury",
    "cancel",
    "chain",
    "create_batch",
    "delete",
    "dispatch",
    "dispatch_sync",
    "drain",
    "enqueue",
    "find_batch",
    "find_job",
    "find_workflow",
    "gather",
    "get_job",
    "is_paused",
    "list_jobs",
    "list_workflows",
    "metrics",
    "migrate",
    "pause",
    "purge",
    "read_artifact",
    "recover",
    "resume",
    "retry",
    "retry_buried",
    "set_budget",
    "signal",
    "sleep",
    "spawn",
    "stats",
    "stream",
    "wait",
    "wait_for_signal",
    "workflow",
]

P = ParamSpec("P")
T = TypeVar("T")


async def enqueue(
    job: str | JobInstance,
    payload: Payload = None,
    *,
    connection: object = None,
    **options: Unpack[DispatchKeywords],
) -> int:
    """Store a job, and return its id. `connection` may be an AsyncSession or AsyncConnection."""
    return await aenqueue(job, payload, options, connection)


async def batch(jobs: Iterable[Dispatchable], *, connection: object = None) -> list[int]:
    """Store all of these or none, and return their ids in order."""
    sink = current_sink()
    return await submit(sink, lambda: Submission(list(specify_all(jobs, sink))), connection)


async def signal(
    run_id: int | JobHandle[Any],
    name: str,
    data: object = None,
    *,
    key: Key | None = None,
    wait_id: str | None = None,
    connection: object = None,
) -> bool:
    """Send a run or a job a signal, as `queuety.signal` does."""
    _client._client_of(run_id)  # which refuses a handle from the other side of a fake
    sink = sink_for(run_id, None)
    new = new_signal(sink, run_id, name, data, key, wait_id)
    return bool(await submit(sink, lambda: Submission((), target=new), connection))


@overload
async def wait(job_id: JobHandle[T], timeout: Duration | None = None) -> T: ...
@overload
async def wait(job_id: JobId, timeout: Duration | None = None) -> Any: ...
async def wait(job_id: JobId, timeout: Duration | None = None) -> Any:
    """Return the job's result once it has completed. Raise `JobError` if it never will."""
    return await _client._wait_async(job_id, timeout)


def stream(
    handle: "JobId | WorkflowRun", after: int | str | None = 0, timeout: Duration | None = None
) -> AsyncIterator[Chunk]:
    """The chunks of a job or a run, for `async for`. A plain number is a job's id."""
    return _output_of(handle).stream_async(after, timeout)


async def artifacts(handle: "JobId | WorkflowRun") -> list[Artifact]:
    """Those of a job or a run, by name."""
    return await offload(_output_of(handle).artifacts, writes=False)


def read_artifact(handle: "JobId | WorkflowRun", name: str) -> AsyncIterator[bytes]:
    """The bytes of a job's or a run's artifact, a part at a time, for `async for`."""
    return _output_of(handle).read_artifact_async(name)


def _output_of(handle: "JobId | WorkflowRun") -> "OutputReader":
    from queuety.workflow_run import WorkflowRun

    return handle._output if isinstance(handle, WorkflowRun) else _client._output_of(handle)


async def sleep(duration: Duration | datetime, *, name: str | None = None) -> None:
    """`queuety.sleep`, for an async job."""
    await waits.sleep_in(duration, name, is_async=True)


async def wait_for_signal(
    *names: str,
    timeout: Duration | datetime | None = None,
    match: object = None,
    name: str | None = None,
) -> Signal:
    """`queuety.wait_for_signal`, for an async job."""
    return await waits.signal_in(names, timeout, match, name, is_async=True)


@overload
async def spawn(
    job: AsyncJob[T],
    detached: bool = False,
    *,
    name: str | None = None,
    **options: Unpack[DispatchKeywords],
) -> JobHandle[T]: ...
@overload
async def spawn(
    job: Returning[T],
    detached: bool = False,
    *,
    name: str | None = None,
    **options: Unpack[DispatchKeywords],
) -> JobHandle[T]: ...
@overload
async def spawn(
    job: Mapping[str, Any],
    detached: bool = False,
    *,
    name: str | None = None,
    **options: Unpack[DispatchKeywords],
) -> JobHandle[Any]: ...
async def spawn(
    job: Dispatchable, detached: bool = False, *, name: str | None = None, **options: Any
) -> JobHandle[Any]:
    """`queuety.spawn`, for an async job."""
    return await children.spawn_in(job, detached, name, options, is_async=True)


@overload
async def gather(
    items: Iterable[AsyncJob[T] | JobHandle[T]],
    need: int | None = None,
    return_exceptions: Literal[False] = False,
    timeout: Duration | datetime | None = None,
    *,
    name: str | None = None,
) -> list[T]: ...
@overload
async def gather(
    items: Iterable[Returning[T] | JobHandle[T]],
    need: int | None = None,
    return_exceptions: Literal[False] = False,
    timeout: Duration | datetime | None = None,
    *,
    name: str | None = None,
) -> list[T]: ...
@overload
async def gather(
    items: Iterable[Gathered],
    need: int | None = None,
    return_exceptions: bool = False,
    timeout: Duration | datetime | None = None,
    *,
    name: str | None = None,
) -> list[Any]: ...
async def gather(
    items: Iterable[Gathered],
    need: int | None = None,
    return_exceptions: bool = False,
    timeout: Duration | datetime | None = None,
    *,
    name: str | None = None,
) -> list[Any]:
    """`queuety.gather`, for an async job."""
    return await children.gather_in(items, need, return_exceptions, timeout, name, is_async=True)


def _threaded(call: Callable[P, T], *, writes: bool = True) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(call)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return await offload(lambda: call(*args, **kwargs), writes=writes)

    return run


def _running_jobs(call: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Async jobs run on the caller's own loop, and the rest on a thread."""

    @functools.wraps(call)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        import asyncio

        from queuety.definitions.invoke.event_loop import callers_loop, helper_thread

        loop = asyncio.get_running_loop()
        # A test's transaction is on its framework's thread. Elsewhere, other tasks need that one.
        is_testing = any(each.is_testing() for each in framework.installed)

        def run_here() -> T:
            callers_loop.set(loop)
            helper_thread.set(None if is_testing else threading.get_ident())
            return call(*args, **kwargs)

        if is_testing:
            return await offload(lambda: copy_context().run(run_here))
        await send_unsent_jobs_async()
        return await asyncio.to_thread(run_here)

    return run


# What these return is awaited, once its options are set. For a workflow, that is `adispatch()`.
chain = _client.chain
create_batch = _client.create_batch
dispatch = _client.dispatch
workflow = _client.workflow

dispatch_sync = _running_jobs(_client.dispatch_sync)
drain = _running_jobs(_client.drain)

bury = _threaded(_client.bury)
cancel = _threaded(_client.cancel)
delete = _threaded(_client.delete)
find_batch = _threaded(_client.find_batch, writes=False)
find_job = _threaded(_client.find_job, writes=False)
find_workflow = _threaded(_client.find_workflow, writes=False)
get_job = _threaded(_client.get_job, writes=False)
is_paused = _threaded(_client.is_paused, writes=False)
list_jobs = _threaded(_client.list_jobs, writes=False)
list_workflows = _threaded(_client.list_workflows, writes=False)
metrics = _threaded(_client.metrics, writes=False)
migrate = _threaded(_client.migrate)
pause = _threaded(_client.pause)
purge = _threaded(_client.purge)
recover = _threaded(_client.recover)
resume = _threaded(_client.resume)
retry = _threaded(_client.retry)
retry_buried = _threaded(_client.retry_buried)
set_budget = _threaded(_client.set_budget)
stats = _threaded(_client.stats, writes=False)
