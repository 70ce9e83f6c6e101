"""The end of a process: it stores what it has dispatched, or else exits with status 1."""

import atexit
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Any

from queuety.dispatching import kept
from queuety.dispatching.drafts import unsent_jobs
from queuety.dispatching.finalizers import watch_the_collector
from queuety.model.errors import DatabaseError, DispatchError

_LAST = -1000  # among the finalizers of multiprocessing, so after its queues are flushed


@cache
def watch_process(process: int) -> None:
    """Call this before a process first holds a job."""
    watch_the_collector()
    if multiprocessing := _multiprocessing_if_in_its_child():  # which may not run atexit's handlers
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=_LAST)


def _multiprocessing_if_in_its_child() -> Any:
    module = sys.modules.get("multiprocessing")
    return module if module and module.parent_process() else None


@atexit.register
def _at_exit() -> None:
    others = {it.ident for it in threading.enumerate() if not it.daemon and it.is_alive()}
    others.discard(threading.get_ident())
    try:
        for draft in unsent_jobs():
            if draft.owner in others:  # a child of multiprocessing has not waited for its threads
                continue
            if not draft.armed:
                draft.abandon()
            elif draft.is_due_here or draft.is_for_any_thread:
                draft.send_or_keep()
    finally:
        kept.on_keep[:] = [_finish_kept_writes]  # for what a later handler or thread dispatches
        _finish_kept_writes()


def _finish_kept_writes() -> None:
    if problem := _wait_for_kept_writes():
        print(f"queuety: {problem}", file=sys.stderr)
        _exit_with_failure()


def _wait_for_kept_writes() -> Exception | None:
    writes = kept.kept_writes()
    try:
        kept.store_or_raise(writes)
    except (DatabaseError, DispatchError) as error:
        return error
    except BaseException:  # such as Ctrl-C
        return kept.failure_of(writes)
    return None


def _exit_with_failure() -> None:
    if _multiprocessing_if_in_its_child():
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        os._exit(1)
    import ctypes

    # Python has chosen its status by now. A handler in C can still change it, and runs only once
    # the other handlers have run and the files are closed.
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)


def _outlast_terminate() -> None:
    """A pool ends its children with SIGTERM as soon as it has their results."""
    is_main = threading.current_thread() is threading.main_thread()
    is_fatal = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if is_main and is_fatal and _multiprocessing_if_in_its_child():
        signal.signal(signal.SIGTERM, _on_terminate)


def _on_terminate(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    _finish_kept_writes()
    signal.raise_signal(number)


kept.on_keep.append(_outlast_terminate)
