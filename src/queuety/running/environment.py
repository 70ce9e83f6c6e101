"""Undoing a job's changes to `os.environ`.

Writes are noted as they happen. A comparison afterwards would cost every job, and could not tell
which of them came from a module that the job imported, or from another thread of the app.
"""

import os
import sys
import time

from queuety.model.current import current_job
from queuety.running.initial_context import is_loading


class EnvironmentChanges:
    def __init__(self) -> None:
        self.originals: dict[str, str | None] = {}
        if type(os.environ) is os._Environ:
            os.environ.__class__ = _WatchedEnviron
        _watchers.add(self)

    def undo(self) -> None:
        originals = self.originals.copy()
        for name, value in originals.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self.originals.clear()
        if "TZ" in originals and sys.platform != "win32":
            time.tzset()

    def close(self) -> None:
        _watchers.discard(self)


_watchers: set[EnvironmentChanges] = set()


class _WatchedEnviron(os._Environ):  # type: ignore[type-arg]
    def __setitem__(self, name: str, value: str) -> None:
        before = self.get(name)
        super().__setitem__(name, value)
        _note(name, before, value)

    def __delitem__(self, name: str) -> None:
        before = self.get(name)
        super().__delitem__(name)
        _note(name, before, None)


def _note(name: str, before: str | None, after: str | None) -> None:
    is_the_apps = is_loading.get() or not current_job().id
    for watcher in _watchers.copy():
        if is_the_apps or watcher.originals.get(name, before) == after:
            watcher.originals.pop(name, None)
        else:
            watcher.originals.setdefault(name, before)
