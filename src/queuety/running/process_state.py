"""Putting back what a job has changed in its process, so that the next job does not see it."""

import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from queuety.running.environment import EnvironmentChanges
from queuety.running.os_settings import OsSettings


class ProcessState:
    """The folder, environment, standard streams, umask, locale and signal handlers, as now."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._environment = EnvironmentChanges()
        self._cleanup.callback(self._environment.close)
        self.remember()

    def remember(self) -> None:
        self._folder: int | Path
        if sys.platform == "win32":  # which cannot open a folder
            self._folder = Path.cwd()
        else:  # by descriptor, since a deploy may rename or delete the folder
            self._folder = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
            self._cleanup.callback(os.close, self._folder)
        self._folder_stat = os.stat(self._folder)  # noqa: PTH116
        self._settings = OsSettings()
        self._outputs = [number for number in (1, 2) if _is_inherited(number)]
        self._streams = sys.stdin, sys.stdout, sys.stderr
        for stream in self._streams:
            self._keep_open(stream)

    def has_changed(self) -> bool:
        return (
            (sys.stdin, sys.stdout, sys.stderr) != self._streams
            or bool(self._environment.originals)
            or self._settings.has_other_locale()
            or not os.path.samestat(os.stat("."), self._folder_stat)  # noqa: PTH116
            or not all(map(_is_inherited, self._outputs))
        )

    def restore_environment(self) -> None:
        self._environment.undo()

    def restore(self) -> bool:
        """Return whether that was possible."""
        if (sys.stdin, sys.stdout, sys.stderr) != self._streams:
            with suppress(Exception):  # the job's own stream may be closed, or anything at all
                sys.stdout.flush()
            sys.stdin, sys.stdout, sys.stderr = self._streams
        if self._environment.originals:
            self._environment.undo()
        if OsSettings.may_have_changed:
            self._settings.restore()
        try:
            os.chdir(self._folder)
            for descriptor in self._outputs:
                if not os.get_inheritable(descriptor):
                    return False
        except OSError:
            return False
        return True

    def close(self) -> None:
        self._cleanup.close()

    def _keep_open(self, stream: Any) -> None:
        """Make closing it only flush it. Log handlers and other jobs refer to this very object."""
        buffer = getattr(stream, "buffer", None)
        with suppress(AttributeError, TypeError):
            self._override(stream, "close", stream.flush)
            self._override(buffer, "close", buffer and buffer.flush)
            self._override(stream, "detach", lambda: buffer)

    def _override(self, stream: object, name: str, method: object) -> None:
        if name not in vars(stream):
            vars(stream)[name] = method
            self._cleanup.callback(vars(stream).pop, name, None)


def _is_inherited(descriptor: int) -> bool:
    """False once it has been closed, even if Python has reused its number for another file."""
    try:
        return os.get_inheritable(descriptor)
    except OSError:
        return False
