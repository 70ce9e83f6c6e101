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

    def take(self) -> Any:
        """This process's connection that was used last, or None."""
        while True:
            try:
                pid, connection = self._idle.pop()
            except IndexError:
                return None
            if pid == os.getpid():
                return connection
            _give_up(connection)

    def put(self, connection: Any) -> None:
        if len(self._idle) < _MOST_IDLE and not _is_uwsgi_master():
            self._idle.append((os.getpid(), connection))
        else:
            discard(connection)

    def empty(self) -> None:
        while connection := self.take():
            discard(connection)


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
    uwsgi: Any = sys.modules.get("uwsgi")
    return hasattr(uwsgi, "worker_id") and not (uwsgi.worker_id() or uwsgi.mule_id())
