"""What PostgreSQL and MySQL have in common."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from threading import Event
from typing import Any

from sqlalchemy import func, select

from queuety.model.errors import DatabaseError, OptionError
from queuety.settings import Settings
from queuety.store.engines.addresses import parse_address
from queuety.store.engines.base import Engine, timeout_in
from queuety.store.tables import ended_at, is_purgeable, jobs, through

_SHORTEST_TIMEOUT = 2.0  # longer than the server itself is told to wait for a lock
_STATEMENT_SIZE = 1 << 20
_POLL_SECONDS = (0.005, 0.1)  # just after a new job, and when all is quiet

_last_end = through("finished", select(ended_at).where(is_purgeable).order_by(ended_at.desc()))
_NEWEST = select(
    select(func.max(jobs.c.id)).scalar_subquery(), _last_end.limit(1).scalar_subquery()
)


class Server(Engine):
    retry_pause = 0.005

    def __init__(self, settings: Settings, for_worker: bool) -> None:
        super().__init__(settings, for_worker)
        self.address = parse_address(settings.database_url)
        self.label = self.address.label
        timeout = timeout_in(self.address.options)
        if for_worker:  # which must replace a silent connection before it is taken for dead
            timeout = min(timeout, settings.stale_timeout / 3)
        self.timeout = max(timeout, _SHORTEST_TIMEOUT)
        self._database_name = ""  # as the server calls it, which a pooler may not

    @contextmanager
    def borrow(self, connection: object, writes: bool) -> Iterator[Any]:
        cursor, autocommits = self._their_cursor(connection)
        release = "RELEASE SAVEPOINT queuety"
        begin, finish, undo = (
            "SAVEPOINT queuety",
            release,
            ["ROLLBACK TO SAVEPOINT queuety", release],
        )
        if autocommits:  # there is no transaction of theirs, so do as their own INSERT would
            begin, finish, undo = "BEGIN", "COMMIT", ["ROLLBACK"]
        with closing(cursor):
            cursor.execute(begin)
            try:
                self._require_same_database(cursor)
                yield cursor
            except BaseException:
                with suppress(self.error):  # the server may have ended the transaction itself
                    for statement in undo:
                        cursor.execute(statement)
                raise
            cursor.execute(finish)

    def location(self, cursor: Any) -> object:
        return self._database_of(cursor)

    def describe_lock_timeout(self) -> str:
        return (
            f"another transaction has kept a job or a unique key locked for {self.timeout:g} s; "
            "if it is your own, commit it first or dispatch with using(connection)"
        )

    def watch(self, changed: Callable[[], None], stop: Event) -> None:
        """Poll for a new job, or a completion, which may free others. Less often as those stop."""
        query = self.text(_NEWEST)
        quickest, slowest = _POLL_SECONDS
        newest, since = None, time.monotonic()
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            while not stop.wait(min(quickest + (time.monotonic() - since) / 10, slowest)):
                cursor.execute(query)
                if (found := cursor.fetchone()) != newest:
                    newest, since = found, time.monotonic()
                    changed()

    def _too_old(self, product: str, version: str, oldest: str) -> DatabaseError:
        return DatabaseError(
            f"{self.label}: the server is {product} {version}, and queuety needs {oldest} or later"
        )

    def _require_same_database(self, cursor: Any) -> None:
        if (theirs := self._database_of(cursor)) != self._database_name:
            raise OptionError(
                f"the connection is to {theirs!r}, but workers read {self._database_name!r}"
            )

    @abstractmethod
    def _database_of(self, cursor: Any) -> str: ...

    @abstractmethod
    def _their_cursor(self, connection: object) -> tuple[Any, bool]:
        """A cursor that gives tuples, and whether a statement on it now would commit by itself."""


def in_chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    """Group pieces of SQL into statements of a modest size. A large piece goes alone."""
    chunk: list[str] = []
    size = 0
    for text in texts:
        if chunk and size + len(text) > _STATEMENT_SIZE:
            yield chunk
            chunk, size = [], 0
        chunk.append(text)
        size += len(text)
    if chunk:
        yield chunk
