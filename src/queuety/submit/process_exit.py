"""The end of a process: it stores what it has dispatched, or else exits with status 1."""

import _thread
import atexit
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

from queuety.model.current_job import current_job
from queuety.model.errors import DatabaseError, DispatchError
from queuety.model.thread_support import can_signal_main_thread
from queuety.submit import write_retries
from queuety.submit.unsent_jobs import all_unsent_jobs, has_unstored_jobs, sealed_jobs, send_each

_LAST = -1000  # among the finalizers of multiprocessing, so after its queues are flushed
_SIGNAL_AGAIN_SECONDS = 0.02

_sigterm_handlers: list[Any] = []  # the one that ours stands in for


@cache
def watch_process(process: int) -> bool:
    """Call this before a process has an unsent job. Return whether it is a worker of a pool."""
    if not (multiprocessing := _multiprocessing_if_in_its_child()):
        return False
    if multiprocessing.util.is_exiting():  # this thread has outlived the child's target
        _wait_after_each_dispatch()
    else:  # such a child may not run atexit's handlers
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=_LAST)
    return bool(multiprocessing.current_process().daemon)


def delay_sigterm() -> None:
    """Make SIGTERM wait for the unstored jobs.

    Under uvicorn or in a pool's worker, it ends the process without running the exit handlers.
    """
    theirs = signal.getsignal(signal.SIGTERM)
    is_replaceable = theirs not in (None, signal.SIG_IGN, _on_sigterm)
    if is_replaceable and _is_main_thread() and not _is_in_a_job():
        _sigterm_handlers[:] = [theirs]
        signal.signal(signal.SIGTERM, _on_sigterm)


def stop_delaying_sigterm() -> None:
    """A handler in Python could not end a process that is stuck in C."""
    if _sigterm_handlers and _is_main_thread() and not (has_unstored_jobs() or _is_in_a_job()):
        theirs = _sigterm_handlers.pop()
        if signal.getsignal(signal.SIGTERM) is _on_sigterm:
            signal.signal(signal.SIGTERM, theirs)


def _on_sigterm(number: int, frame: object) -> None:
    theirs = _sigterm_handlers[0] if _sigterm_handlers else signal.SIG_DFL
    if any(map(_was_interrupted, (*all_unsent_jobs(), *write_retries.kept_writes()))):
        if callable(theirs) and _has_wakeup_fd():  # an event loop would count a repeat too
            theirs(number, frame)
        else:
            _thread.start_new_thread(_signal_again, (number,))  # to let that write finish
        return
    signal.signal(number, theirs)
    if callable(theirs):  # so the process may go on for a while, and keeps what is left
        send_each(sealed_jobs())
        _report(write_retries.wait_for(write_retries.kept_writes()))
        theirs(number, frame)
    else:
        _at_exit()
        signal.raise_signal(number)


def _was_interrupted(write: write_retries.Write) -> bool:
    """Whether this very thread was storing it. Its lock keeps out any other."""
    if not write.lock.acquire(blocking=False):
        return False
    try:
        return write.is_being_stored
    finally:
        write.lock.release()


def _has_wakeup_fd() -> bool:
    signal.set_wakeup_fd(descriptor := signal.set_wakeup_fd(-1))
    return descriptor != -1


def _signal_again(number: int) -> None:
    time.sleep(_SIGNAL_AGAIN_SECONDS)
    if can_signal_main_thread():
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:
        signal.raise_signal(number)


@atexit.register
def _at_exit() -> None:
    others = {it.ident for it in threading.enumerate() if not it.daemon and it.is_alive()}
    others.discard(threading.get_ident())
    try:
        for unsent in all_unsent_jobs():
            if unsent.made_in in others:  # multiprocessing's child does not wait for its threads
                continue
            if not unsent.armed:
                unsent.abandon()
            elif unsent.may_store_here or unsent.is_for_any_thread:
                unsent.send_or_keep()
    finally:
        _wait_after_each_dispatch()
        _store_or_fail()


def _wait_after_each_dispatch() -> None:
    """For what a later exit handler or a thread dispatches, since nothing will wait after it."""
    write_retries.on_unstored[:] = [_store_or_fail]


def _store_or_fail() -> None:
    writes = write_retries.kept_writes()
    try:
        write_retries.store_or_raise(writes)
    except (DatabaseError, DispatchError) as error:
        _report(error)
        _exit_with_failure()
    except BaseException:  # such as Ctrl-C
        _report(write_retries.failure_of(writes))
        _exit_with_failure()


def _report(problem: Exception | None) -> None:
    if problem:
        print(f"queuety: {problem}", file=sys.stderr, flush=True)


def _exit_with_failure() -> None:
    if sys.platform == "win32" or _multiprocessing_if_in_its_child():
        with suppress(Exception):
            sys.stdout.flush()
        os._exit(1)
    import ctypes

    # Python has chosen its status by now. A handler in C can still change it, and runs only once
    # the other handlers have run and the files are closed.
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)


def _multiprocessing_if_in_its_child() -> Any:
    module = sys.modules.get("multiprocessing")
    return module if module and module.parent_process() else None


def _is_in_a_job() -> bool:
    """Its attempt waits for its dispatches, and its signal handlers are put back when it ends."""
    return bool(current_job().id) and not _multiprocessing_if_in_its_child()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


write_retries.on_unstored.append(delay_sigterm)
