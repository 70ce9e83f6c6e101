"""Dispatching from a coroutine, with whatever may block done on a thread."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from queuety.model import framework
from queuety.model.current_job import CurrentJob, step_context
from queuety.model.jobs.submission import Submission
from queuety.submit.process_exit import stop_delaying_sigterm
from queuety.submit.sinks import Sink, submit_to, unless_replayed
from queuety.submit.unsent_jobs import (
    UnsentJob,
    Unstored,
    finish_dispatches,
    has_unstored_jobs,
    running_task,
    send_each,
    send_unsent_jobs,
    sendable_jobs,
)

if TYPE_CHECKING:
    from asyncio import Task
    from concurrent.futures import Executor, Future

T = TypeVar("T")

_THREADS = 4  # of each kind. Each may keep a connection

_background_tasks: set[object] = set()  # a loop keeps only weak references to its tasks


async def offload(call: Callable[[], T], *, writes: bool = True) -> T:
    """Call it on a thread, after sending this task's unsent jobs."""
    import asyncio

    await send_unsent_jobs_async()
    release = _hold_waits(writes)
    try:
        for each in framework.installed:
            return await each.offload(call)
        return await asyncio.wrap_future(_start(call, writes))
    finally:
        release()


async def finish_dispatches_async(job: CurrentJob, since: float) -> Unstored | None:
    """`finish_dispatches`, for an attempt that runs on the event loop."""
    import asyncio

    # On a thread of its own, since it may wait long.
    return await asyncio.to_thread(finish_dispatches, job, since) if has_unstored_jobs() else None


async def send_unsent_jobs_async() -> None:
    if unsent_jobs := sendable_jobs():
        await send_in_background(unsent_jobs)


def send(unsent: UnsentJob) -> Awaitable[int]:
    """Cancelling the caller does not stop it: a job that was dispatched is not dropped."""
    unsent.seal()
    return _id_or_failure(unsent, _in_background(unsent.send_for_a_task))


async def _id_or_failure(unsent: UnsentJob, sending: Awaitable[int | Exception]) -> int:
    if isinstance(answer := await sending, int):
        return answer
    await _in_background(unsent.give_up)  # now that there surely is a caller to raise to
    if unsent.id is None:
        raise answer
    return unsent.id


def send_earlier_jobs() -> bool:
    """Send unsent jobs before another is dispatched. Return whether the caller may be blocked.

    In `gather(a.dispatch(), b.dispatch())` it may not, so there the first sets off by itself.
    """
    stop_delaying_sigterm()
    if running_task() is None:
        send_unsent_jobs()
        return True
    if unsent_jobs := sendable_jobs(with_sealed=False):
        send_in_background(unsent_jobs)
    return False


async def submit(sink: Sink, build: Callable[[], Submission], connection: Any) -> list[int]:
    """An async connection of SQLAlchemy's is used from the loop, which it belongs to."""
    extension = sys.modules.get("sqlalchemy.ext.asyncio")
    if extension and isinstance(connection, extension.async_scoped_session):
        connection = connection()
    if not (
        extension and isinstance(connection, extension.AsyncSession | extension.AsyncConnection)
    ):
        return await offload(lambda: submit_to(sink, replace(build(), connection=connection)))
    context = step_context()

    def prepare() -> Callable[[object], list[int]]:
        send = sink.prepare(submission := build())
        return lambda borrowed: unless_replayed(context, submission, lambda: send(borrowed))

    ids: list[int] = await connection.run_sync(await offload(prepare, writes=False))
    return ids


def send_in_background(unsent_jobs: list[UnsentJob]) -> Awaitable[object]:
    for unsent in unsent_jobs:
        unsent.seal()
    return _in_background(lambda: send_each(unsent_jobs))


def _in_background(call: Callable[[], T]) -> Awaitable[T]:
    """It goes ahead whether or not anyone waits for it, and even if the loop ends first."""
    import asyncio

    release = _hold_waits()
    if not framework.installed:
        (started := _start(call)).add_done_callback(lambda _: release())
        return asyncio.shield(asyncio.wrap_future(started, loop=asyncio.get_running_loop()))

    def see_it_done(task: "Task[T]") -> None:
        _background_tasks.discard(task)
        release()
        if task.cancelled():
            _start(call)

    task = asyncio.ensure_future(framework.installed[0].offload(call))
    _background_tasks.add(task)
    task.add_done_callback(see_it_done)
    return asyncio.shield(task)


def _hold_waits(writes: bool = True) -> Callable[[], None]:
    """Another task of the job may be about to wait for what this dispatch brings about."""
    context = step_context() if writes else None
    return context.steps.hold_waits() if context else lambda: None


def _start(call: Callable[[], T], writes: bool = True) -> "Future[T]":
    return _threads(os.getpid(), writes).submit(copy_context().run, call)


@cache
def _threads(process: int, writes: bool) -> "Executor":
    """Writes may all be waiting for a lock whose holder needs a thread before it can commit."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_THREADS, "queuety aio")
