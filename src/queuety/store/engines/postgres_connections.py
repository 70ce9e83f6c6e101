"""A PostgreSQL connection of our own."""

import time
from collections.abc import Generator
from functools import cached_property
from typing import Any

import psycopg
from psycopg import generators
from psycopg.pq import ExecStatus


class ImpatientConnection(psycopg.Connection[Any]):
    """Gives up on a server that has stopped answering, which TCP alone may never notice."""

    timeout: float
    is_direct: bool  # not through a pooler
    prepared: dict[str, str]  # for `ThriftyCursor`

    @cached_property
    def preparing_cursor(self) -> psycopg.Cursor[Any]:
        """Unlike our other cursors, this kind prepares a statement that it is often given."""
        return psycopg.Cursor(self)

    def run_directly(self, command: bytes) -> None:
        """Without psycopg's knowledge, and in half the time that a cursor would take."""
        self.pgconn.send_query(command)
        answer = self.wait(generators.execute(self.pgconn))[-1]
        if answer.status not in (ExecStatus.EMPTY_QUERY, ExecStatus.COMMAND_OK):
            raise psycopg.OperationalError(answer.get_error_message())

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._impatiently(gen), *args, **kwargs)

    def _impatiently(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        ready, heard_at = None, time.monotonic()
        try:
            while True:
                if ready := (yield steps.send(ready)):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > self.timeout:
                    raise psycopg.OperationalError(f"no answer for {self.timeout:g} s")
        except StopIteration as end:
            return end.value
