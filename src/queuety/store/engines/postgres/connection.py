"""Our own PostgreSQL connections, which time out, and their cursors, which save round trips."""

import time
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import psycopg
from psycopg import generators
from psycopg.pq import ExecStatus

from queuety.store.engines.postgres.bulk_writes import PARAMETER
from queuety.store.sql.statement_runner import Query


class TimeoutConnection(psycopg.Connection[Any]):
    """Gives up on a server that has stopped answering, which TCP alone may never notice."""

    timeout: float
    is_direct: bool  # not through a pooler
    prepared: dict[str, str]  # for `BatchingCursor`

    @cached_property
    def _preparing_cursor(self) -> psycopg.Cursor[Any]:
        return psycopg.Cursor(self)

    def run_often(self, text: str, params: Sequence[object]) -> psycopg.Cursor[Any]:
        """Unlike our other cursors, this prepares a statement that it is often given."""
        # Only meanwhile, or psycopg would keep the text of the last hundred statements of any size.
        self.prepare_threshold = 5
        try:
            return self._preparing_cursor.execute(text, params)
        finally:
            self.prepare_threshold = None

    def run_directly(self, command: bytes) -> None:
        """Without psycopg's knowledge, and in half the time that a cursor would take."""
        self.pgconn.send_query(command)
        answer = self.wait(generators.execute(self.pgconn))[-1]
        if answer.status not in (ExecStatus.EMPTY_QUERY, ExecStatus.COMMAND_OK):
            raise psycopg.OperationalError(answer.get_error_message())

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._with_timeout(gen), *args, **kwargs)

    def _with_timeout(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        ready, answered_at = None, time.monotonic()
        try:
            while True:
                if ready := (yield steps.send(ready)):
                    answered_at = time.monotonic()
                elif time.monotonic() - answered_at > self.timeout:
                    raise psycopg.OperationalError(f"no answer for {self.timeout:g} s")
        except StopIteration as end:
            return end.value


_MOST_UNSENT = 1 << 20  # characters


class BatchingCursor:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.has_answered = False  # by the server, so the connection was alive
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
        self._send()
        while self._cursor.nextset():
            pass

    def query_all(self, queries: Sequence[Query]) -> list[list[Any]]:
        for text, params in queries:
            self._add(text, params)
        self._send()
        answers = []
        while True:
            answers.append(self._cursor.fetchall() if self._cursor.rownumber is not None else [])
            if not self._cursor.nextset():
                return answers[-len(queries) :]  # the others are of statements that were waiting

    def prepared(self, text: str) -> str:
        """What to run in place of this, with the same parameters."""
        known: dict[str, str] = self.connection.prepared
        if text not in known:
            name, names = f"queuety{len(known)}", [*dict.fromkeys(PARAMETER.findall(text))]
            numbered = PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", text)
            self.execute(f"PREPARE {name} AS {numbered}")  # which no rollback undoes
            known[text] = f"EXECUTE {name}({', '.join(f'%({each})s' for each in names)})"
        return known[text]

    def _send(self) -> None:
        message, self._unsent, self._size = ";".join(self._unsent), [], 0
        self._cursor.execute(message)
        self.has_answered = True

    def _add(self, text: str, params: Any) -> None:
        self._unsent.append(self._cursor.mogrify(text, params) if params else text)
        self._size += len(self._unsent[-1])
