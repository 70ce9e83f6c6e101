"""The one event loop on which a process runs async jobs, and crossing to and from it.

It has a thread of its own, so what a start hook opened stays alive between jobs, and sync
middleware can wait for an async job.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from queuety.definitions.invoke.execution_location import ExecutionLocation
from queuety.model import framework
from queuety.model.errors import DefinitionError, DispatchError
from queuety.model.framework import framework_hooks, with_framework_hooks
from queuety.model.thread_support import patched_by
from queuety.submit.async_dispatch import send_unsent_jobs_async
from queuety.submit.carried_context import may_be_kept_by_the_thread

_Coroutine = Coroutine[Any, Any, object]

# Set by an async caller, whose jobs then run on its loop, where its clients and pools belong.
callers_loop: ContextVar[asyncio.AbstractEventLoop] = ContextVar("queuety_loop")
# The thread that such a caller has started for a blocking call. It has none of their connections.
helper_thread: ContextVar[int | None] = ContextVar("queuety_helper_thread", default=None)

_current_task: ContextVar["LoopTask"] = ContextVar("queuety_loop_task")
_shared: dict[int, asyncio.AbstractEventLoop] = {}  # by process: a forked child has no thread


class CallResult(NamedTuple):
    """Returned, since asyncio treats SystemExit, CancelledError and StopIteration specially."""

    value: object = None
    error: BaseException | None = None

    def unwrap(self) -> object:
        if self.error is not None:
            raise self.error
        return self.value


class CallerThread(Executor):
    """Sync calls for the thread that a job came from, which has nothing else to do meanwhile."""

    def __init__(self, location: ExecutionLocation) -> None:
        self._location = location
        self._thread = threading.get_ident()
        self._queue: SimpleQueue[Callable[[], object] | CallResult] = SimpleQueue()
        self._spare = ThreadPoolExecutor(1)  # which starts its thread only if it is used
        self._has_ended = False

    def submit(self, call: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        # A task may outlive its job, and a call on that thread may run a loop of its own.
        if self._has_ended or threading.get_ident() == self._thread:
            return self._spare.submit(call, *args, **kwargs)
        done: Future[Any] = Future()
        self._queue.put(partial(self._run, done, partial(call, *args, **kwargs)))
        return done

    def run_to_the_end(self) -> CallResult:
        while not isinstance(thread_call := self._queue.get(), CallResult):
            thread_call()
        return thread_call

    def end(self, ending: CallResult) -> None:
        self._has_ended = True
        self._queue.put(ending)

    def abandon(self) -> None:
        """The thread was interrupted, so another takes over, for the job's clean-up."""
        self._spare.submit(self.run_to_the_end)
        self.end(CallResult())

    def _run(self, done: Future[Any], call: Callable[[], object]) -> None:
        if done.set_running_or_notify_cancel():
            value, error = _result_of(call, self._location)
            if error is None:
                done.set_result(value)
            else:
                done.set_exception(error)


class LoopTask:
    """One coroutine of a job, as a task on the loop."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, caller_thread: CallerThread | None = None
    ) -> None:
        self.thread_calls: set[Future[Any]] = set()
        self.caller_thread = caller_thread
        self._loop = loop
        self._task: asyncio.Task[Any] | None = None
        self._is_cancelled = False

    @property
    def task(self) -> object:
        """While the job's code runs."""
        return self._task

    def cancel(self, on_received: Callable[[], object] | None = None) -> None:
        self._loop.call_soon_threadsafe(self._cancel, on_received)

    async def run(self, code: _Coroutine, *, has_connections: bool = False) -> CallResult:
        _current_task.set(self)
        needs_hooks = framework_hooks and not has_connections
        try:
            return CallResult(
                await (self._with_framework_hooks(code) if needs_hooks else self._run(code))
            )
        except BaseException as error:
            return CallResult(error=error)

    async def _with_framework_hooks(self, code: _Coroutine) -> object:
        async with AsyncExitStack() as stack:
            for each in framework_hooks:
                await stack.enter_async_context(each.around_coroutine())
            return await self._run(code)

    async def _run(self, code: _Coroutine) -> object:
        if self._is_cancelled:
            code.close()
            raise asyncio.CancelledError
        self._task = asyncio.current_task()
        try:
            return await code
        finally:
            self._task = None
            if self._is_cancelled:  # it has not stopped while a `to_thread` of its own runs on
                await asyncio.gather(
                    *map(asyncio.wrap_future, self.thread_calls.copy()), return_exceptions=True
                )
            await send_unsent_jobs_async()

    def _cancel(self, on_received: Callable[[], object] | None) -> None:
        self._is_cancelled = True
        if self._task:
            self._task.cancel()
        if on_received:
            on_received()


class _Threads(ThreadPoolExecutor):
    """The loop's default executor, which notes on whose behalf each call runs."""

    def submit(self, call: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(call, *args, **kwargs)
        if loop_task := _current_task.get(None):
            loop_task.thread_calls.add(future)
            future.add_done_callback(loop_task.thread_calls.discard)
        return future


def has_outlived_its_job() -> bool:
    """Whether the caller is a task that a job started, and that job's coroutine has ended."""
    return (loop_task := _current_task.get(None)) is not None and loop_task.task is None


def shared_loop() -> asyncio.AbstractEventLoop:
    if (loop := _shared.get(os.getpid())) is not None:
        return loop
    new = asyncio.new_event_loop()
    if (loop := _shared.setdefault(os.getpid(), new)) is new:
        # With no cap, or a few slow calls would hold up every other job's.
        loop.set_default_executor(_Threads(sys.maxsize, "queuety"))
        threading.Thread(target=_spin, args=[loop], name="queuety loop", daemon=True).start()
    else:
        new.close()
    return loop


def run_on_loop(code: _Coroutine, location: ExecutionLocation | None) -> object:
    """From a thread: run the coroutine on the loop, and wait for it."""
    if not callers_loop.get(None) and (library := patched_by()):
        code.close()
        raise DefinitionError(
            f"async code needs a real thread, and {library} has patched them; make it sync, or "
            "run it in a worker that does no monkey-patching"
        )
    loop = callers_loop.get(None) or shared_loop()
    if asyncio._get_running_loop() is loop:
        code.close()
        raise DispatchError("this would block the event loop for ever; await it with queuety.aio")
    gets_own_connections = bool(framework_hooks and location) and not may_be_kept_by_the_thread()
    location = location or ExecutionLocation()
    caller_thread = CallerThread(location)
    loop_task = LoopTask(loop, caller_thread)
    shares_connections = not gets_own_connections and _is_called_from_sync_code()

    async def report_back() -> None:
        for each in framework.installed if shares_connections else ():
            each.offload_to(caller_thread)
        caller_thread.end(await loop_task.run(code, has_connections=shares_connections))

    with location.at(loop_task):
        try:
            asyncio.run_coroutine_threadsafe(report_back(), loop)
            ending = caller_thread.run_to_the_end()
        except BaseException:  # such as Ctrl-C
            loop_task.cancel(caller_thread.abandon)
            raise
    return ending.unwrap()


async def on_thread(call: Callable[[], object], location: ExecutionLocation) -> object:
    """From the loop: run sync code, if possible on the thread that the job came from."""
    caller_thread = _current_task.get().caller_thread
    thread_call = partial(
        copy_context().run,
        _result_of,
        call if caller_thread else partial(with_framework_hooks, call),
        location,
    )
    if caller_thread is None:
        return (await asyncio.get_running_loop().run_in_executor(None, thread_call)).unwrap()
    ending: CallResult = await asyncio.shield(
        asyncio.wrap_future(caller_thread.submit(thread_call))
    )
    return ending.unwrap()


def _is_called_from_sync_code() -> bool:
    """An async caller's connections are on some other thread, which its framework knows."""
    return helper_thread.get() != threading.get_ident() and asyncio._get_running_loop() is None


def _result_of(call: Callable[[], object], location: ExecutionLocation) -> CallResult:
    try:
        with location.at(threading.get_ident()):
            return CallResult(call())
    except BaseException as error:
        return CallResult(error=error)


def _spin(loop: asyncio.AbstractEventLoop) -> None:
    while True:  # a job may stop the loop, or a task of its own may exit
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
