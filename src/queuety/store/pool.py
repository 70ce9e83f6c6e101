"""The connections that are not in use."""

import os
import sys
from contextlib import suppress
from typing import Any

_MOST_IDLE = 5

_of_parents: list[object] = []  # kept, since a driver may close a connection that is collected


class IdleConnections:
    """Needs no lock, since each of a list's operations is atomic."""

    def __init__(self) -> None:
        self._idle: list[tuple[int, Any]] = []  # each with the process that it belongs to
        self._pid = os.getpid()

    def take(self) -> Any:
        """The one that was used last, or None. Only inside the fork gate, which checks the pid."""
        try:
            return self._idle.pop()[1]
        except IndexError:
            return None

    def put(self, connection: Any) -> None:
        if len(self._idle) >= _MOST_IDLE or ("uwsgi" in sys.modules and _is_uwsgi_master()):
            discard(connection)
        else:
            self._idle.append((self._pid, connection))

    def empty(self) -> None:
        self._pid = os.getpid()
        with suppress(IndexError):
            while True:
                pid, connection = self._idle.pop()
                if pid == self._pid:
                    discard(connection)
                else:
                    _give_up(connection)


def discard(connection: Any) -> None:
    with suppress(Exception):  # it may be broken in any way
        connection.close()


def _give_up(inherited: Any) -> None:
    """Closing a server's connection would end the parent's session. SQLite's has a safe way."""
    _of_parents.append(inherited)
    if hasattr(inherited, "close_inherited"):
        inherited.close_inherited()


def _is_uwsgi_master() -> bool:
    """It loads the app, and may then fork at any time without telling Python."""
    uwsgi: Any = sys.modules["uwsgi"]  # which may be a module of the app's own
    return hasattr(uwsgi, "worker_id") and not (uwsgi.worker_id() or uwsgi.mule_id())
