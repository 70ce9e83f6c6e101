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

from queuety.defining.calling import Whereabouts, cared_for, caretakers
from queuety.dispatching.awaiting import send_held_jobs_soon
from queuety.model import framework
from queuety.model.errors import DefinitionError, DispatchError
from queuety.model.threads import patched_by

Code = Coroutine[Any, Any, object]

# Set by an async caller, whose jobs then run on its loop, where its clients and pools belong.
callers_loop: ContextVar[asyncio.AbstractEventLoop] = ContextVar("queuety_loop")
# The thread that such a caller has started for a blocking call. It has none of their connections.
helper_thread: ContextVar[int | None] = ContextVar("queuety_helper_thread", default=None)

_visit: ContextVar["Visit"] = ContextVar("queuety_visit")
_shared: dict[int, asyncio.AbstractEventLoop] = {}  # by process: a forked child has no thread


class Ending(NamedTuple):
    """As a value, since a task takes SystemExit, CancelledError and StopIteration personally."""

    value: object = None
    error: BaseException | None = None

    def unwrap(self) -> object:
        if self.error is not None:
            raise self.error
        return self.value


class Errands(Executor):
    """Sync calls for the thread that a job came from, which has nothing else to do meanwhile."""

    def __init__(self, whereabouts: Whereabouts) -> None:
        self._whereabouts = whereabouts
        self._thread = threading.get_ident()
        self._queue: SimpleQueue[Callable[[], object] | Ending] = SimpleQueue()
        self._spare = ThreadPoolExecutor(1)  # which starts its thread only if it is used
        self._has_ended = False

    def submit(self, call: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        # A task may outlive its job, and an errand may run a loop of its own.
        if self._has_ended or threading.get_ident() == self._thread:
            return self._spare.submit(call, *args, **kwargs)
        done: Future[Any] = Future()
        self._queue.put(partial(self._run, done, partial(call, *args, **kwargs)))
        return done

    def run_to_the_end(self) -> Ending:
        while not isinstance(errand := self._queue.get(), Ending):
            errand()
        return errand

    def end(self, ending: Ending) -> None:
        self._has_ended = True
        self._queue.put(ending)

    def abandon(self) -> None:
        """The thread was interrupted, so another takes over, for the job's clean-up."""
        self._spare.submit(self.run_to_the_end)
        self.end(Ending())

    def _run(self, done: Future[Any], call: Callable[[], object]) -> None:
        if done.set_running_or_notify_cancel():
            value, error = _ending_of(call, self._whereabouts)
            if error is None:
                done.set_result(value)
            else:
                done.set_exception(error)


class Visit:
    """A job's stay on the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, errands: Errands | None = None) -> None:
        self.thread_calls: set[Future[Any]] = set()
        self.errands = errands
        self._loop = loop
        self._task: asyncio.Task[Any] | None = None
        self._is_cancelled = False

    def cancel(self, heard: Callable[[], object] | None = None) -> None:
        self._loop.call_soon_threadsafe(self._cancel, heard)

    async def host(self, code: Code, *, has_connections: bool = False) -> Ending:
        _visit.set(self)
        needs_care = caretakers and not has_connections
        try:
            return Ending(await (self._cared_for(code) if needs_care else self._run(code)))
        except BaseException as error:
            return Ending(error=error)

    async def _cared_for(self, code: Code) -> object:
        async with AsyncExitStack() as stack:
            for each in caretakers:
                await stack.enter_async_context(each.around_coroutine())
            return await self._run(code)

    async def _run(self, code: Code) -> object:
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
            await send_held_jobs_soon()

    def _cancel(self, heard: Callable[[], object] | None) -> None:
        self._is_cancelled = True
        if self._task:
            self._task.cancel()
        if heard:
            heard()


class _Threads(ThreadPoolExecutor):
    """The loop's default executor, which notes on whose behalf each call runs."""

    def submit(self, call: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(call, *args, **kwargs)
        if visit := _visit.get(None):
            visit.thread_calls.add(future)
            future.add_done_callback(visit.thread_calls.discard)
        return future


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


def see_through(code: Code, whereabouts: Whereabouts | None) -> object:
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
    is_a_runners_job = bool(caretakers and whereabouts)  # which gets connections of its own
    whereabouts = whereabouts or Whereabouts()
    errands = Errands(whereabouts)
    visit = Visit(loop, errands)
    shares_connections = not is_a_runners_job and _is_called_from_sync_code()

    async def report_back() -> None:
        for each in framework.installed if shares_connections else ():
            each.offload_to(errands)
        errands.end(await visit.host(code, has_connections=shares_connections))

    with whereabouts.at(visit):
        try:
            asyncio.run_coroutine_threadsafe(report_back(), loop)
            ending = errands.run_to_the_end()
        except BaseException:  # such as Ctrl-C
            visit.cancel(errands.abandon)
            raise
    return ending.unwrap()


async def on_thread(call: Callable[[], object], whereabouts: Whereabouts) -> object:
    """From the loop: run sync code, if possible on the thread that the job came from."""
    errands = _visit.get().errands
    errand = partial(
        copy_context().run, _ending_of, call if errands else partial(cared_for, call), whereabouts
    )
    if errands is None:
        return (await asyncio.get_running_loop().run_in_executor(None, errand)).unwrap()
    ending: Ending = await asyncio.shield(asyncio.wrap_future(errands.submit(errand)))
    return ending.unwrap()


def _is_called_from_sync_code() -> bool:
    """An async caller's connections are on some other thread, which its framework knows."""
    return helper_thread.get() != threading.get_ident() and asyncio._get_running_loop() is None


def _ending_of(call: Callable[[], object], whereabouts: Whereabouts) -> Ending:
    try:
        with whereabouts.at(threading.get_ident()):
            return Ending(call())
    except BaseException as error:
        return Ending(error=error)


def _spin(loop: asyncio.AbstractEventLoop) -> None:
    while True:  # a job may stop the loop, or a task of its own may exit
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
