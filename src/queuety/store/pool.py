"""The connections that are not in use."""

from contextlib import suppress
from typing import Any

_MOST_IDLE = 5


class IdleConnections:
    """Needs no lock, since each of a list's operations is atomic."""

    def __init__(self) -> None:
        self._idle: list[Any] = []

    def take(self) -> Any:
        """The connection that was used last, or None."""
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def put(self, connection: Any) -> None:
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(connection)
        else:
            discard(connection)

    def empty(self) -> None:
        while connection := self.take():
            discard(connection)


def discard(connection: Any) -> None:
    with suppress(Exception):  # it may be broken in any way
        connection.close()
