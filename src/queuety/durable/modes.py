"""Each step and wait is written once, as a coroutine. For sync code it blocks, and never yields."""

from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar, cast

from queuety.model import framework

T = TypeVar("T")


def run_sync(code: Coroutine[Any, Any, T]) -> T:
    try:
        code.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    except RuntimeError as error:
        if (raised := as_raised(error)) is error:
            raise
    else:
        raise AssertionError("sync code has awaited something")
    raise raised


def as_raised(error: Exception) -> Exception:
    """Python replaces a StopIteration that leaves a coroutine, as a sync step's must."""
    is_replaced = error.args == ("coroutine raised StopIteration",)
    return error.__cause__ if is_replaced and isinstance(error.__cause__, StopIteration) else error


async def blocking(call: Callable[[], T], is_async: bool) -> T:
    """For async code, on a thread: under a framework, the one that has the job's connections."""
    if not is_async:
        return call()
    for each in framework.installed:
        return await each.offload(call)
    from asyncio import to_thread

    return await to_thread(call)


async def wait_for(done: Future[None], is_async: bool) -> None:
    if is_async:
        from asyncio import wrap_future

        await wrap_future(done)
    else:
        done.result()


async def let_tasks_run() -> None:
    """Long enough for a result to pass through a few layers of `asyncio.gather`."""
    from asyncio import sleep

    for _ in range(10):
        await sleep(0)
