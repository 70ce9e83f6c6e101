"""Letting a runner outlast the signals that ask its supervisor to stop."""

import os
import signal

# systemd and Ctrl-C may reach every process. When a job must end is the supervisor's decision.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def outlast_stop_signals() -> None:
    # A handler rather than SIG_IGN, which the programs that a job starts would inherit.
    for each in STOP_SIGNALS:
        signal.signal(each, _carry_on)
    _unblock()  # they have been blocked since before this process began


def spare_forked_children() -> None:
    """A child that kept our handler would ignore the `terminate()` of its own pool."""
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_restore_defaults)


def _carry_on(signum: int, frame: object) -> None:
    pass


def _restore_defaults() -> None:
    for each in STOP_SIGNALS:
        if signal.getsignal(each) is _carry_on:
            signal.signal(each, signal.SIG_DFL)
    _unblock()


def _block() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
