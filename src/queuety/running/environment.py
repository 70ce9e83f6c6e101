"""Undoing a job's changes to `os.environ`.

Writes are noted as they happen. A comparison afterwards would cost every job, and could not tell
which of them came from a module that the job imported, and that no later job will import again.
"""

import os
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_lasting = ContextVar("queuety_lasting_environment", default=False)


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
        if "TZ" in originals:
            time.tzset()

    def close(self) -> None:
        _watchers.discard(self)


_watchers: set[EnvironmentChanges] = set()


@contextmanager
def lasting_changes() -> Iterator[None]:
    """What is written here belongs to the app, and is not undone."""
    token = _is_lasting.set(True)
    try:
        yield
    finally:
        _is_lasting.reset(token)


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
    for watcher in _watchers.copy():
        if _is_lasting.get() or _is_importing() or watcher.originals.get(name, before) == after:
            watcher.originals.pop(name, None)
        else:
            watcher.originals.setdefault(name, before)


def _is_importing() -> bool:
    for frame, _ in traceback.walk_stack(None):
        module = str(frame.f_globals.get("__name__"))
        if module in ("importlib._bootstrap", "_frozen_importlib", "queuety.running.executor"):
            return module != "queuety.running.executor"
    return False
