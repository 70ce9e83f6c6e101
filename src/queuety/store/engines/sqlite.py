"""SQLite: one writer at a time, a write-ahead log, and every commit synced."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cache
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any
from urllib.parse import parse_qsl, unquote

from msgspec import json
from sqlalchemy import Insert, TableClause
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from queuety.model.errors import DatabaseError, OptionError, SettingsError
from queuety.settings import Settings
from queuety.store.engines.base import NEW_JOB_COLUMNS, Engine, NewJob, timeout_in, wrong_connection
from queuety.store.sql import Clock, OneOf, Param
from queuety.store.transaction import Transaction

_CLOCK = "(CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER) * 1000)"
_ROWS_PER_INSERT = 200
_WATCH_SECONDS = 0.015
# SQLite sleeps ever longer between tries for a lock, which starves whoever has waited longest,
# and hears no signal meanwhile. So it gives up early, and the transaction is begun again.
_BUSY_SECONDS = 0.02


@compiles(Clock, "sqlite")
def _clock(element: Clock, compiler: SQLCompiler, **options: Any) -> str:
    return _CLOCK


@compiles(OneOf, "sqlite")
def _one_of(element: OneOf, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(it, **options) for it in (element.column, element.values))
    return f"{column} IN (SELECT value FROM json_each({values}))"


class SQLite(Engine):
    dialect = sqlite.dialect(paramstyle="named")
    error = sqlite3.Error
    begin_read = ("BEGIN",)
    begin_write = ("BEGIN IMMEDIATE",)  # a read that turns into a write would not wait for the lock
    retry_pause = 0.001
    column_types = {  # noqa: RUF012
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",  # or a purged job's id would be used again
        "name": "TEXT",
        "hash": "TEXT",
        "text": "TEXT",
        "bytes": "BLOB",
    }

    def __init__(self, settings: Settings, for_worker: bool) -> None:
        super().__init__(settings, for_worker)
        path, _, query = settings.database_url.removeprefix("sqlite:///").partition("?")
        options = dict(parse_qsl(query, keep_blank_values=True))
        self._path = Path(unquote(path))
        self.label = str(self._path)
        self.timeout = timeout_in(options)
        if options:
            raise SettingsError(f"a SQLite database_url takes only ?timeout=SECONDS, not ?{query}")

    def connect(self) -> sqlite3.Connection:
        if not self._path.parent.is_dir():
            raise DatabaseError(f"{self.label}: there is no folder {self._path.parent}")
        connection = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            (mode,) = connection.execute("PRAGMA journal_mode = WAL").fetchone()
            if mode != "wal":
                raise DatabaseError(f"{self.label}: this file system cannot hold a WAL database")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # a plain fsync is no promise on macOS
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def borrow(self, connection: object) -> Iterator[sqlite3.Cursor]:
        if not isinstance(connection, sqlite3.Connection):
            raise wrong_connection(connection, "sqlite3")
        with closing(connection.cursor()) as cursor:
            cursor.row_factory = None
            self._require_same_file(cursor)
            if connection.in_transaction:
                undo, finish = ["ROLLBACK TO queuety", "RELEASE queuety"], ["RELEASE queuety"]
                cursor.execute("SAVEPOINT queuety")
            else:
                # As for an INSERT of the caller's own: committed now only in autocommit mode.
                undo, finish = ["ROLLBACK"], ["COMMIT"] if _autocommits(connection) else []
                cursor.execute("BEGIN IMMEDIATE")
            try:
                # Takes the write lock, for which a transaction that had only read would not wait.
                cursor.execute(f"DELETE FROM {self.prefix}schema WHERE 0")
                yield cursor
            except BaseException:
                finish = undo if connection.in_transaction else []
                raise
            finally:
                for statement in finish:
                    cursor.execute(statement)

    def is_contention(self, error: Exception) -> bool:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)

    def describe_lock_timeout(self) -> str:
        return (
            f"another transaction has kept the database locked for {self.timeout:g} s; if it is "
            "your own, dispatch with using(connection), and run `queuety migrate` beforehand"
        )

    def parameter(self, value: object) -> object:
        return json.encode(value).decode() if isinstance(value, list) else value

    def insert_jobs(self, tx: Transaction, rows: Sequence[NewJob]) -> list[int]:
        ids: list[int] = []
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            chunk = rows[start : start + _ROWS_PER_INSERT]
            values = [tx.clock_offset, *chain.from_iterable(chunk)]
            last = tx.cursor.execute(_insert(self.prefix, len(chunk)), values).lastrowid
            ids += range(last - len(chunk) + 1, last + 1)  # no other writer can come between
        return ids

    def insert_if_absent(self, table: TableClause, key: str) -> Insert:
        return _insert_or_ignore(table, key)

    def has_table(self, tx: Transaction, name: str) -> bool:
        return bool(tx.cursor.execute("SELECT 1 FROM pragma_table_info(?)", [name]).fetchall())

    def migration_lock(self, tx: Transaction) -> AbstractContextManager[object]:
        return nullcontext()  # every write has the only lock there is

    def watch(self, changed: Callable[[], None], stop: Event) -> None:
        seen = None
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            while not stop.is_set():
                time.sleep(_WATCH_SECONDS)  # far cheaper than waiting on the event
                version = cursor.execute("PRAGMA data_version").fetchone()
                if version != seen:
                    seen = version
                    changed()

    def _require_same_file(self, cursor: sqlite3.Cursor) -> None:
        theirs = os.fsdecode(cursor.execute("PRAGMA database_list").fetchall()[0][2])
        if not theirs or not self._path.samefile(theirs):
            raise OptionError(
                f"the connection is to {theirs or 'memory'}, but workers read {self.label}"
            )


ENGINE = SQLite


def _autocommits(connection: sqlite3.Connection) -> bool:
    return connection.isolation_level is None or getattr(connection, "autocommit", None) is True


@cache
def _insert_or_ignore(table: TableClause, key: str) -> Insert:
    return sqlite.insert(table).values({key: Param(key)}).on_conflict_do_nothing()


@cache
def _insert(prefix: str, count: int) -> str:
    width = len(NEW_JOB_COLUMNS)
    given = ", ".join(f"column{number}" for number in range(1, width + 1))
    rows = ", ".join([f"({', '.join('?' * (width + 2))})"] * count)
    return f"""
        INSERT INTO {prefix}jobs ({", ".join(NEW_JOB_COLUMNS)}, created_at, available_at)
        SELECT {given}, now, coalesce(column{width + 1}, now + column{width + 2})
        FROM (SELECT {_CLOCK} + ? AS now LIMIT 1) CROSS JOIN (VALUES {rows})"""
