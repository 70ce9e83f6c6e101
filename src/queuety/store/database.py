"""One database: its connections, and the one place that begins, commits and retries."""

import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from threading import Event
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import QueuePool

from queuety.model.errors import DatabaseError
from queuety.settings import Settings
from queuety.store.engines import engine_for
from queuety.store.forks import fork_gate
from queuety.store.sql import micros
from queuety.store.transaction import Transaction

P = ParamSpec("P")
T = TypeVar("T")

Work = Callable[Concatenate[Transaction, P], T]


class Database:
    def __init__(self, settings: Settings) -> None:
        self.engine = engine_for(settings.database_url)
        self.prefix = settings.table_prefix
        self._clock_offset = 0
        self._pool = QueuePool(
            self.engine.connect, max_overflow=-1, reset_on_return=None, use_lifo=True
        )
        fork_gate.guard(self._pool)
        weakref.finalize(self, self._pool.dispose).atexit = False

    def read(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._transact(self.engine.begin_read, lambda tx: work(tx, *args, **kwargs))

    def write(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `work` in a transaction and commit. It is run again if it was rolled back."""
        return self._transact(self.engine.begin_write, lambda tx: work(tx, *args, **kwargs))

    def write_on(
        self, connection: object, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` in the caller's transaction, which stays theirs to commit or roll back."""
        try:
            with self.engine.borrow(connection) as cursor:
                return work(self._transaction(cursor), *args, **kwargs)
        except self.engine.error as error:
            raise self._failure(error) from error

    def watch(self, changed: Callable[[], None], stop: Event) -> None:
        """Call `changed` soon after there may be new work, until told to stop."""
        try:
            self.engine.watch(changed, stop)
        except self.engine.error as error:
            raise self._failure(error) from error

    def travel(self, seconds: float) -> None:
        """Move the database's clock, as this object sees it. For tests."""
        self._clock_offset += micros(seconds)

    def close(self) -> None:
        self._pool.dispose()

    def _transact(self, begin: str, work: Callable[[Transaction], T]) -> T:
        deadline = time.monotonic() + self.engine.lock_timeout
        while True:
            try:
                with fork_gate:
                    return self._attempt(begin, work)
            except self.engine.error as error:
                if not self.engine.is_contention(error):
                    raise self._failure(error) from error
                if time.monotonic() > deadline:
                    raise DatabaseError(self.engine.describe_lock_timeout()) from error
            time.sleep(0.001)

    def _attempt(self, begin: str, work: Callable[[Transaction], T]) -> T:
        pooled = self._pool.connect()
        connection: Any = pooled.dbapi_connection
        try:
            cursor = connection.cursor()
            cursor.execute(begin)
            result = work(self._transaction(cursor))
            connection.commit()
            return result
        except BaseException:
            reusable = False
            with suppress(self.engine.error):
                connection.rollback()
                reusable = True
            if not reusable:
                pooled.invalidate()
            raise
        finally:
            pooled.close()

    def _failure(self, error: Exception) -> DatabaseError:
        return DatabaseError(f"{self.engine.label}: {error}")

    def _transaction(self, cursor: object) -> Transaction:
        return Transaction(self.engine, cursor, self.prefix, self._clock_offset)
