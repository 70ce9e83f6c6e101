"""One database: its connections, and the one place that begins, commits and retries."""

import math
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from queuety.model import framework
from queuety.model.errors import DatabaseError, JobStateError, NotFound, OptionError
from queuety.model.times import micros
from queuety.settings import Settings, engine_of
from queuety.store.db.app_transactions import AppTransactions
from queuety.store.db.connection_pool import IdleConnections, fork_lock
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.engines import engine_for
from queuety.store.engines.foreign_connections import ForeignConnection

P = ParamSpec("P")
T = TypeVar("T")

Work = Callable[Concatenate[Transaction, P], T]
Way = Callable[[Any, Callable[[Transaction], T]], T]  # of doing work on a connection

_TRIAL_WAIT = 2.0
_MOST_IDLE = 5
_MOST_IDLE_IN_A_WORKER = 2  # for its exchanges and its maintenance. The watch has a third


class Database:
    def __init__(self, settings: Settings, *, for_worker: bool = False) -> None:
        self.engine = engine_for(settings, for_worker=for_worker)
        self.app_transactions = AppTransactions(self.engine)
        self.clock_offset = 0
        self.borrows = False  # a framework's connection, while that is in a transaction
        self._url = settings.database_url
        self._pool = IdleConnections(_MOST_IDLE_IN_A_WORKER if for_worker else _MOST_IDLE)
        fork_lock.guard(self._pool)
        weakref.finalize(self, self._pool.empty)

    def read(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (borrowed := self.borrowed_connection()) is not None:
            return self.read_on(borrowed, work, *args, **kwargs)
        return self._transact(self._reading, lambda tx: work(tx, *args, **kwargs))

    def write(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `work` in a transaction and commit. It is run again if it was rolled back."""
        if (borrowed := self.borrowed_connection()) is not None:
            return self.write_on(borrowed, work, *args, **kwargs)
        return self._transact(self._writing, lambda tx: work(tx, *args, **kwargs))

    def write_apart(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """As `write_repeatable`, but never on a framework's connection."""
        way: Way[T] = partial(self._writing, is_repeatable=True)
        return self._transact(way, lambda tx: work(tx, *args, **kwargs))

    def write_repeatable(self, work: Callable[[Transaction], T], max_wait: float | None) -> T:
        """For `work` that does nothing the second time, so a commit in doubt is tried again."""
        if (borrowed := self.borrowed_connection()) is not None:
            return self.write_on(borrowed, work)
        way: Way[T] = partial(self._writing, is_repeatable=True)
        return self._transact(way, work, math.inf if max_wait is None else max_wait)

    def write_at_once(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """For `work` that is one statement, which is then its own transaction."""
        return self._transact(self._writing_at_once, lambda tx: work(tx, *args, **kwargs))

    def try_write(self, work: Work[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """For what is only worth doing if nothing is in its way."""
        with suppress(DatabaseError):
            self._transact(self._writing, lambda tx: work(tx, *args, **kwargs), max_wait=0)

    def write_or_busy(self, work: Callable[[Transaction], T]) -> T:
        """Raise `Busy` if another transaction is in the way, for a caller that paces its tries."""
        if (borrowed := self.borrowed_connection()) is not None:
            return self.write_on(borrowed, work)
        with self.translating_errors(), fork_lock:
            return self._attempt(self._writing, work)

    def try_out(self, work: Callable[[Transaction], object]) -> Exception | None:
        """Run `work` and roll it back. Return its error, unless the database itself is at fault."""
        return cast(Exception | None, self._transact(self._trying_out, work, _TRIAL_WAIT))

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn the driver's errors into `Busy` or `DatabaseError`."""
        try:
            yield
        except self.engine.error as error:
            if self.engine.is_contention(error):
                raise Busy from error
            self._pool.empty()  # if this connection has died, so have the others
            raise self._translated(error) from error

    def read_on(
        self, connection: object, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return self._borrowing(connection, lambda tx: work(tx, *args, **kwargs), writes=False)

    def write_on(
        self, connection: object, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` in the caller's transaction, which stays theirs to commit or roll back."""
        return self._borrowing(connection, lambda tx: work(tx, *args, **kwargs), writes=True)

    def borrowed_connection(self) -> object:
        """On a connection of our own, we would neither see its writes nor get past its locks."""
        for each in framework.installed if self.borrows else ():
            return each.connection(self._url)
        return None

    def location(self) -> object:
        """Equal for any two that have the same tables."""
        return self.engine.file or self.read(lambda tx: tx.engine.location(tx.cursor))

    def watch(self, changed: Callable[[], None], stop: Event) -> None:
        """Call `changed` soon after there may be new work, until told to stop."""
        try:
            self.engine.watch(changed, stop)
        except self.engine.error as error:
            raise self._failure(self.engine.describe(error)) from error

    def watch_streams(self, changed: Callable[[], None], stop: Event) -> None:
        """Likewise for new chunks. It returns at once where a reader can only poll."""
        try:
            self.engine.watch_streams(changed, stop)
        except self.engine.error as error:
            raise self._failure(self.engine.describe(error)) from error

    def travel(self, seconds: float) -> None:
        """Move the database's clock, as this object sees it. For tests."""
        self.clock_offset += micros(seconds)

    def close(self) -> None:
        self._pool.empty()
        self.app_transactions.close()

    def _borrowing(self, borrowed: object, work: Callable[[Transaction], T], *, writes: bool) -> T:
        connection, deadline = driver_connection(borrowed), time.monotonic() + self.engine.timeout
        while True:
            try:
                with self.engine.borrow(connection, writes) as cursor:
                    return self._run(work, cursor, is_borrowed=True)
            except self.engine.error as error:
                is_temporary = self.engine.is_lock_timeout(error)
                raise self._failure(self.engine.describe(error), is_temporary) from error
            except Busy as error:
                if time.monotonic() > deadline:
                    raise self._failure(self.engine.describe_lock_timeout()) from error
            time.sleep(self.engine.retry_pause)

    def _transact(
        self, way: Way[T], work: Callable[[Transaction], T], max_wait: float = math.inf
    ) -> T:
        deadline = time.monotonic() + min(self.engine.timeout, max_wait)
        has_reconnected = False
        while True:
            try:
                with fork_lock:
                    return self._attempt(way, work)
            except (Busy, self.engine.error) as error:
                if not self._is_contention(error):
                    # A pooled connection may have died while idle, and then so have the others.
                    self._pool.empty()
                    if has_reconnected:
                        raise self._translated(error) from error
                    has_reconnected = True
                elif time.monotonic() > deadline:
                    raise self._failure(self.engine.describe_lock_timeout()) from error
            time.sleep(self.engine.retry_pause)

    def _attempt(self, way: Way[T], work: Callable[[Transaction], T]) -> T:
        connection = self._pool.take() or self.engine.connect()
        is_clean = False  # after anything unforeseen, it may be in the middle of a statement
        try:
            result = way(connection, work)
            is_clean = True
            return result
        except Exception as error:
            if isinstance(error, NotFound | JobStateError) or self._is_contention(error):
                self.engine.rollback(connection)
                is_clean = True
            raise
        finally:
            if is_clean:
                self._pool.put(connection)
            else:
                self.engine.abandon(connection)

    def _reading(self, connection: Any, work: Callable[[Transaction], T]) -> T:
        cursor = self.engine.begin(connection, self.engine.begin_read)
        result = self._run(work, cursor, is_borrowed=False)
        self.engine.commit(connection, cursor)
        return result

    def _writing(
        self, connection: Any, work: Callable[[Transaction], T], is_repeatable: bool = False
    ) -> T:
        self.engine.before_write(connection)
        cursor = self.engine.begin(connection, self.engine.begin_write)
        result = self._run(work, cursor, is_borrowed=False)
        self.engine.finish(cursor)
        try:
            self.engine.commit(connection, cursor)
        except self.engine.error as error:
            if not is_repeatable:
                self._never_repeat(error)
            raise
        return result

    def _trying_out(self, connection: Any, work: Callable[[Transaction], object]) -> Any:
        cursor, failure = self.engine.begin(connection, self.engine.begin_write), None
        try:
            work(Transaction(self.engine, cursor, self.clock_offset))
            self.engine.check_writes(cursor)
        except Exception as error:
            is_drivers = isinstance(error, self.engine.error)
            if self._is_contention(error) or (is_drivers and self.engine.is_outage(error)):
                raise
            failure = DatabaseError(self.engine.describe(error)) if is_drivers else error
        self.engine.rollback(connection)  # which raises if the connection is lost
        return failure

    def _writing_at_once(self, connection: Any, work: Callable[[Transaction], T]) -> T:
        if not self.engine.keeps_its_settings(connection):
            return self._writing(connection, work)
        self.engine.before_write(connection)
        self.engine.ping(connection)  # a dead one must fail while it is still safe to try again
        tx = Transaction(self.engine, connection.cursor(), self.clock_offset, commits_itself=True)
        try:
            return work(tx)
        except self.engine.error as error:
            self._never_repeat(error)
            raise

    def _run(self, work: Callable[[Transaction], T], cursor: object, *, is_borrowed: bool) -> T:
        tx = Transaction(self.engine, cursor, self.clock_offset, is_borrowed=is_borrowed)
        result = work(tx)
        if tx.wakes_workers:
            self.engine.announce(tx)
        if tx.wakes_readers and not is_borrowed:
            self.engine.announce_chunks(tx)
        return result

    def _never_repeat(self, error: Exception) -> None:
        """Unless the commit was surely refused: trying again could store a job twice."""
        if not (self.engine.is_contention(error) or self.engine.is_refusal(error)):
            self._pool.empty()
            problem = f"a commit may or may not have taken effect: {self.engine.describe(error)}"
            raise self._failure(problem, is_temporary=False) from error

    def _is_contention(self, error: Exception) -> bool:
        is_drivers = isinstance(error, self.engine.error)
        return isinstance(error, Busy) or (is_drivers and self.engine.is_contention(error))

    def _failure(self, problem: str, is_temporary: bool = True) -> DatabaseError:
        return DatabaseError(f"{self.engine.label}: {problem}", is_temporary=is_temporary)

    def _translated(self, error: Exception) -> DatabaseError:
        failure = self._failure(self.engine.describe(error))
        failure.is_refusal = self.engine.is_refusal(error)
        failure.is_outage = self.engine.is_outage(error)
        return failure


def driver_connection(borrowed: Any) -> object:
    orm = sys.modules.get("sqlalchemy.orm")  # there are no sessions unless someone has imported it
    if type(borrowed).__module__ == "MySQLdb.connections":  # mysqlclient
        return ForeignConnection(borrowed, "mysql", borrowed.Error)
    if hasattr(borrowed, "run_sync"):
        raise OptionError("an async connection needs `await queuety.aio.enqueue(connection=...)`")
    try:
        if orm and isinstance(borrowed, orm.Session | orm.scoped_session):
            borrowed = borrowed.connection()
        return _inside_sqlalchemy(borrowed) if isinstance(borrowed, Connection) else borrowed
    except SQLAlchemyError as error:
        raise OptionError(f"the connection cannot be used: {error}") from error


def _inside_sqlalchemy(borrowed: Connection) -> object:
    if not borrowed.in_transaction():
        borrowed.begin()  # as its own first statement would, or its commit() would do nothing
    connection, dialect = borrowed.connection.dbapi_connection, borrowed.dialect
    if not dialect.is_async:
        return driver_connection(connection)
    return ForeignConnection(
        connection, engine_of(f"{dialect.name}://"), dialect.loaded_dbapi.Error
    )
