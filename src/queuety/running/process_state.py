"""Putting back what a job has changed in its process, so that the next job does not see it."""

import _signal  # type: ignore[import-not-found]  # as `signal`, without its slow enums
import os
import signal
import sys
import threading
from _locale import LC_ALL, setlocale
from contextlib import ExitStack, suppress
from typing import Any

from queuety.running.environment import EnvironmentChanges

_SIGNALS = (
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2),  # those that stop a job
    *(signal.SIGCHLD, signal.SIGPIPE),  # and those that change how its pipes and programs end
)


class ProcessState:
    """The folder, environment, standard streams, umask, locale and signal handlers, as now."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._environment = EnvironmentChanges()
        self._cleanup.callback(self._environment.close)
        self._folder = -1
        self.remember()

    def remember(self) -> None:
        # By descriptor, since a deploy may rename or delete the folder.
        folder = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        self._cleanup.callback(os.close, folder)
        self._folder, self._folder_stat = folder, os.fstat(folder)
        os.umask(umask := os.umask(0o077))
        self._umask = umask
        self._values = _values()
        self._has_own_alarm = any(signal.getitimer(signal.ITIMER_REAL))
        self._outputs = [number for number in (1, 2) if _is_inherited(number)]
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            self._keep_open(stream)

    def has_changed(self) -> bool:
        return (
            _values() != self._values
            or bool(self._environment.originals)
            or not os.path.samestat(os.stat("."), self._folder_stat)  # noqa: PTH116
            or not all(map(_is_inherited, self._outputs))
        )

    def restore_environment(self) -> None:
        self._environment.undo()

    def restore(self) -> bool:
        """Return whether that was possible."""
        if _values() != self._values:
            self._restore_values()
        if self._environment.originals:
            self._environment.undo()
        if _signal.getsignal(_signal.SIGALRM) and not self._has_own_alarm:  # 0 is no handler
            signal.alarm(0)
        os.umask(self._umask)
        try:
            os.fchdir(self._folder)
            return all(map(os.get_inheritable, self._outputs))
        except OSError:
            return False

    def close(self) -> None:
        self._cleanup.close()

    def _restore_values(self) -> None:
        with suppress(Exception):  # the job's own stream may be closed, or anything at all
            sys.stdout.flush()
        sys.stdin, sys.stdout, sys.stderr, locale, *handlers = self._values
        setlocale(LC_ALL, locale)
        if threading.current_thread() is threading.main_thread():
            for number, handler in zip(_SIGNALS, handlers, strict=True):
                if handler is not None and handler != _signal.getsignal(number):  # None is in C
                    _signal.signal(number, handler)

    def _keep_open(self, stream: Any) -> None:
        """Opening it again would not do: log handlers and other jobs hold on to this one."""
        buffer = getattr(stream, "buffer", None)
        with suppress(AttributeError, TypeError):
            self._override(stream, "close", stream.flush)
            self._override(buffer, "close", buffer and buffer.flush)
            self._override(stream, "detach", lambda: buffer)

    def _override(self, stream: object, name: str, method: object) -> None:
        if name not in vars(stream):
            vars(stream)[name] = method
            self._cleanup.callback(vars(stream).pop, name, None)


def _values() -> tuple[Any, ...]:
    return sys.stdin, sys.stdout, sys.stderr, setlocale(LC_ALL), *map(_signal.getsignal, _SIGNALS)


def _is_inherited(descriptor: int) -> bool:
    """One that was closed is not, even if Python has since used its number for another file."""
    try:
        return os.get_inheritable(descriptor)
    except OSError:
        return False
