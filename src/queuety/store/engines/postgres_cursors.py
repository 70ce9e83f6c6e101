"""The cursor of a PostgreSQL transaction of our own, which saves round trips.

A statement whose answer nobody needs goes with the next one. That takes the simple protocol, in
which a hot statement keeps its plan by PREPARE. It is not the driver's pipeline, in the middle of
which the server times nobody out.
"""

from collections.abc import Mapping
from typing import Any, Self

import psycopg

from queuety.store.engines.postgres_arrays import PARAMETER

_MOST_UNSENT = 1 << 20  # characters


class ThriftyCursor:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.has_been_heard = False  # by the server, so the connection was alive
        self._cursor: psycopg.ClientCursor[Any] = connection.cursor()
        self._unsent: list[str] = []
        self._size = 0

    @property
    def rowcount(self) -> int:
        return self._cursor.rowcount

    def fetchone(self) -> Any:
        return self._cursor.fetchone()

    def fetchall(self) -> list[Any]:
        return self._cursor.fetchall()

    def execute(self, text: str, params: Any = None) -> Self:
        self._add(text, params)
        self.flush()
        return self

    def later(self, text: str, params: Mapping[str, object] | None = None) -> None:
        if self._size > _MOST_UNSENT:
            self.flush()
        self._add(text, params)

    def flush(self) -> None:
        message, self._unsent, self._size = ";".join(self._unsent), [], 0
        self._cursor.execute(message)
        while self._cursor.nextset():
            pass
        self.has_been_heard = True

    def prepared(self, text: str) -> str:
        """What to run in place of this, with the same parameters."""
        known: dict[str, str] = self.connection.prepared
        if text not in known:
            name, names = f"queuety{len(known)}", [*dict.fromkeys(PARAMETER.findall(text))]
            numbered = PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", text)
            self.execute(f"PREPARE {name} AS {numbered}")  # which no rollback undoes
            known[text] = f"EXECUTE {name}({', '.join(f'%({each})s' for each in names)})"
        return known[text]

    def _add(self, text: str, params: Any) -> None:
        self._unsent.append(self._cursor.mogrify(text, params) if params else text)
        self._size += len(self._unsent[-1])
