"""Dispatching from a coroutine, with whatever may block done on a thread."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from queuety.dispatching.drafts import Draft, held_jobs, running_task, send_each, send_held_jobs
from queuety.dispatching.sinks import Sink
from queuety.model import framework
from queuety.model.submission import Submission

T = TypeVar("T")

_errands: set[object] = set()  # a loop keeps only weak references to its tasks


async def offload(call: Callable[[], T]) -> T:
    """Call it on a thread, after sending what this task still holds."""
    await send_held_jobs_soon()
    return await _on_a_thread(call)


async def send_held_jobs_soon() -> None:
    if drafts := held_jobs():
        await _send_apart(drafts)


def send(draft: Draft) -> Awaitable[int]:
    """Cancelling the caller does not stop it: a job that was dispatched is not dropped."""
    draft.seal()
    return _errand(draft.send)


def make_way() -> bool:
    """Send held jobs before another is dispatched. Return whether the caller may be blocked.

    In `gather(a.dispatch(), b.dispatch())` it may not, so there the first sets off by itself.
    """
    if running_task() is None:
        send_held_jobs()
        return True
    if drafts := held_jobs(with_sealed=False):
        _send_apart(drafts)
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
    send = await offload(lambda: sink.prepare(build()))
    ids: list[int] = await connection.run_sync(send)
    return ids


async def _on_a_thread(call: Callable[[], T]) -> T:
    import asyncio

    for each in framework.installed:
        return await each.offload(call)
    return await asyncio.to_thread(call)


def _send_apart(drafts: list[Draft]) -> Awaitable[object]:
    for draft in drafts:
        draft.seal()
    return _errand(lambda: send_each(drafts))


def _errand(call: Callable[[], T]) -> Awaitable[T]:
    """It goes ahead whether or not anyone waits for it."""
    import asyncio

    task = asyncio.create_task(_on_a_thread(call))
    _errands.add(task)
    task.add_done_callback(_errands.discard)
    return asyncio.shield(task)
