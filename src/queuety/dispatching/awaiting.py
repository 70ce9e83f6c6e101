"""Dispatching from a coroutine, with whatever may block done on a thread."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from queuety.dispatching.drafts import (
    Draft,
    Unstored,
    finish_dispatches,
    has_unstored_jobs,
    held_jobs,
    running_task,
    send_each,
    send_held_jobs,
)
from queuety.dispatching.exits import stop_delaying_sigterm
from queuety.dispatching.sinks import Sink
from queuety.model import framework
from queuety.model.current import CurrentJob
from queuety.model.submission import Submission

if TYPE_CHECKING:
    from asyncio import Task
    from concurrent.futures import Executor, Future

T = TypeVar("T")

_THREADS = 4  # of each kind. Each may keep a connection

_errands: set[object] = set()  # a loop keeps only weak references to its tasks


async def offload(call: Callable[[], T], *, writes: bool = True) -> T:
    """Call it on a thread, after sending what this task still holds."""
    import asyncio

    await send_held_jobs_soon()
    for each in framework.installed:
        return await each.offload(call)
    return await asyncio.wrap_future(_start(call, writes))


async def finish_dispatches_soon(job: CurrentJob, since: float) -> Unstored | None:
    """`finish_dispatches`, for an attempt that runs on the event loop."""
    import asyncio

    # On a thread of its own, since it may wait long.
    return await asyncio.to_thread(finish_dispatches, job, since) if has_unstored_jobs() else None


async def send_held_jobs_soon() -> None:
    if drafts := held_jobs():
        await send_apart(drafts)


def send(draft: Draft) -> Awaitable[int]:
    """Cancelling the caller does not stop it: a job that was dispatched is not dropped."""
    draft.seal()
    return _id_or_failure(draft, _errand(draft.send_for_a_task))


async def _id_or_failure(draft: Draft, sending: Awaitable[int | Exception]) -> int:
    if isinstance(answer := await sending, int):
        return answer
    await _errand(draft.give_up)  # now that there surely is a caller to raise to
    if draft.id is None:
        raise answer
    return draft.id


def make_way() -> bool:
    """Send held jobs before another is dispatched. Return whether the caller may be blocked.

    In `gather(a.dispatch(), b.dispatch())` it may not, so there the first sets off by itself.
    """
    stop_delaying_sigterm()
    if running_task() is None:
        send_held_jobs()
        return True
    if drafts := held_jobs(with_sealed=False):
        send_apart(drafts)
    return False


async def submit(sink: Sink, build: Callable[[], Submission], connection: Any) -> list[int]:
    """An async connection of SQLAlchemy's is used from the loop, which it belongs to."""
    extension = sys.modules.get("sqlalchemy.ext.asyncio")
    if extension and isinstance(connection, extension.async_scoped_session):
        connection = connection()
    if not (
        extension and isinstance(connection, extension.AsyncSession | extension.AsyncConnection)
    ):
        return await offload(lambda: sink.submit(replace(build(), connection=connection)))
    send = await offload(lambda: sink.prepare(build()), writes=False)
    ids: list[int] = await connection.run_sync(send)
    return ids


def send_apart(drafts: list[Draft]) -> Awaitable[object]:
    for draft in drafts:
        draft.seal()
    return _errand(lambda: send_each(drafts))


def _errand(call: Callable[[], T]) -> Awaitable[T]:
    """It goes ahead whether or not anyone waits for it, and even if the loop ends first."""
    import asyncio

    if not framework.installed:
        return asyncio.shield(asyncio.wrap_future(_start(call), loop=asyncio.get_running_loop()))

    def see_it_done(task: "Task[T]") -> None:
        _errands.discard(task)
        if task.cancelled():
            _start(call)

    task = asyncio.ensure_future(framework.installed[0].offload(call))
    _errands.add(task)
    task.add_done_callback(see_it_done)
    return asyncio.shield(task)


def _start(call: Callable[[], T], writes: bool = True) -> "Future[T]":
    return _threads(os.getpid(), writes).submit(copy_context().run, call)


@cache
def _threads(process: int, writes: bool) -> "Executor":
    """Writes may all be waiting for a lock whose holder needs a thread before it can commit."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_THREADS, "queuety aio")
