"""The umask, locale, signal handlers and alarm of a process, which few jobs touch.

Reading them after every job would take a sixth of a quick job's time. So a runner notes the calls
that can change them, and reads them only after one.
"""

import _signal  # type: ignore[import-not-found]  # `signal.signal` calls this, however imported
import locale
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

# Those that stop a job, and those that change how its pipes and programs end.
_SIGNALS = [signal.SIGTERM, signal.SIGINT]
if sys.platform != "win32":
    _SIGNALS += [signal.SIGHUP, signal.SIGUSR2, signal.SIGCHLD, signal.SIGPIPE]
_SETTERS = (
    *((os, "umask"), (locale, "_setlocale"), (_signal, "signal")),
    *((signal, "alarm"), (signal, "setitimer")),
)


class OsSettings:
    """As they are when this is made."""

    may_have_changed = True
    _are_calls_noted = False

    def __init__(self) -> None:
        os.umask(umask := os.umask(0o077))
        self._umask = umask
        self._locale = locale.setlocale(locale.LC_ALL)
        self._handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        if sys.platform != "win32":
            self._has_own_alarm = any(signal.getitimer(signal.ITIMER_REAL))

    @classmethod
    def note_calls(cls) -> None:
        """For a runner, before the app can take its own references to those functions."""
        cls._are_calls_noted = True
        for module, name in _SETTERS:
            setattr(module, name, cls._noting(getattr(module, name)))

    def has_other_locale(self) -> bool:
        return self.may_have_changed and locale.setlocale(locale.LC_ALL) != self._locale

    def restore(self) -> None:
        os.umask(self._umask)
        if self.has_other_locale():
            locale.setlocale(locale.LC_ALL, self._locale)
        if sys.platform != "win32" and not self._has_own_alarm:
            signal.alarm(0)
        if threading.current_thread() is threading.main_thread():
            for number, handler in self._handlers.items():
                if handler is not None and handler != signal.getsignal(number):  # None is in C
                    signal.signal(number, handler)
        OsSettings.may_have_changed = not self._are_calls_noted

    @classmethod
    def _noting(cls, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: object) -> Any:
            cls.may_have_changed = True
            return function(*arguments)

        return call
