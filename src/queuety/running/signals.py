"""Letting a runner outlast the signals that ask its supervisor to stop."""

import os
import resource
import signal
from contextlib import suppress
from functools import cache

from queuety.running.closed_output import discard_closed_output, survive_closed_output

# systemd and Ctrl-C may reach every process. When a job must end is the supervisor's decision.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

# From a runner to its supervisor: a stop signal may have reached the programs of its jobs.
# Any other process ignores this signal.
PROGRAMS_SIGNALLED = signal.SIGURG

_usage_of_programs: list[object] = []  # by the end of the app's import


def signals_to_handle() -> list[signal.Signals]:
    return [it for it in STOP_SIGNALS if it != signal.SIGHUP or not _is_under_nohup()]


def outlast_stop_signals() -> None:
    _usage_of_programs[:] = [resource.getrusage(resource.RUSAGE_CHILDREN)]
    survive_closed_output()
    # A handler rather than SIG_IGN, which the programs that a job starts would inherit.
    for each in signals_to_handle():
        signal.signal(each, _carry_on)
    _unblock()  # they have been blocked since before this process began


def spare_forked_children() -> None:
    """A child that kept our handler would ignore the `terminate()` of its own pool."""
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_restore_defaults)


@cache
def _is_under_nohup() -> bool:
    return signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


def _carry_on(signum: int, frame: object) -> None:
    discard_closed_output()
    if _has_started_programs():
        with suppress(OSError):
            os.kill(os.getppid(), PROGRAMS_SIGNALLED)


def _has_started_programs() -> bool:
    try:
        if hasattr(os, "waitid"):  # macOS lacks it before Python 3.13
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # but one that the same signal ended may have been waited for
        return [resource.getrusage(resource.RUSAGE_CHILDREN)] != _usage_of_programs
    return True


def _restore_defaults() -> None:
    for each in STOP_SIGNALS:
        if signal.getsignal(each) is _carry_on:
            signal.signal(each, signal.SIG_DFL)
    _unblock()


def _block() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
