"""SQLite: one writer at a time, a write-ahead log, and every commit synced."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cache, lru_cache, partial
from itertools import chain
from threading import Event
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Struct, json
from sqlalchemy import Insert, Select, TableClause, case, func, select, true
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from queuety.model.errors import DatabaseError, OptionError, SettingsError
from queuety.settings import Settings, split_sqlite_url
from queuety.store.engines.base import Engine, T, blob_positions, timeout_in, wrong_connection
from queuety.store.engines.foreign_connections import ForeignConnection
from queuety.store.engines.sqlite.file_watch import FileWrites
from queuety.store.engines.sqlite.forked_connections import FileConnection, require_own_locks
from queuety.store.engines.sqlite.version_bugs import (
    WalCheckpointer,
    describe_wal_reset_race,
    has_wal_reset_race,
    require_usable_version,
)
from queuety.store.sql.expressions import Clock, EqualsAsRange, Given, OneOf, Param
from queuety.store.sql.insert_format import COLUMNS, FIELDS, JobRow, RowPage, pages, row_as_sql
from queuety.store.sql.row_structs import as_structs
from queuety.store.sql.statement_runner import StatementRunner

_CLOCK = "(CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER) * 1000)"
_MOST_PARAMETERS = 999  # of a statement; the limit of a default build before SQLite 3.32
_ROWS_PER_PAGE = _MOST_PARAMETERS - len(FIELDS) - 1  # one statement, if only their payloads differ
_WATCH_SECONDS = {True: 0.1, False: 0.015}  # by whether writes to the log are reported
_COMMIT_SECONDS = 0.0005  # from such a write until its commit may show
_QUIET_SECONDS = 0.005  # after a wake-up, so that a stream of commits costs little
# SQLite sleeps ever longer between tries for a lock, which starves whoever has waited longest,
# and handles no signal meanwhile. So it gives up early, and the transaction is begun again.
_BUSY_SECONDS = 0.02
_REFUSALS = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CONSTRAINT)
_OUTAGES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_NOMEM,
)


@compiles(Clock, "sqlite")
def _clock(element: Clock, compiler: SQLCompiler, **options: Any) -> str:
    return _CLOCK


@compiles(OneOf, "sqlite")
def _one_of(element: OneOf, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(it, **options) for it in (element.column, element.values))
    return f"{column} IN (SELECT value FROM json_each({values}))"


@compiles(Given, "sqlite")
def _given(element: Given, compiler: SQLCompiler, **options: Any) -> str:
    values = (f"json_extract(value, '$[{at}]') AS {it}" for at, it in enumerate(element.kinds))
    return f"(SELECT {', '.join(values)} FROM json_each(:given)) AS given"


@compiles(EqualsAsRange, "sqlite")
def _list_of_one(element: EqualsAsRange, compiler: SQLCompiler, **options: Any) -> str:
    # After a range, SQLite would not seek by the index's next column.
    column, value = (compiler.process(it, **options) for it in (element.column, element.value))
    return f"({column} IN ({value}, {value}))"


class SQLite(Engine):
    dialect = sqlite.dialect(paramstyle="named")
    error = sqlite3.Error
    sqlalchemy_url = "sqlite://"
    begin_read = ("BEGIN",)
    begin_write = ("BEGIN IMMEDIATE",)  # a read that turns into a write would not wait for the lock
    retry_pause = 0.001
    rewrites_resized_rows = True
    column_types = {  # noqa: RUF012
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",  # or a purged job's id would be used again
        "row_id": "INTEGER",  # as a primary key, only this type needs no index of its own
        "name": "TEXT",
        "hash": "TEXT",
        "text": "TEXT",
        "bytes": "BLOB",
    }

    def __init__(self, settings: Settings, for_worker: bool) -> None:
        super().__init__(settings, for_worker)
        self._path, query = split_sqlite_url(settings.database_url)
        options = dict(parse_qsl(query, keep_blank_values=True))
        self.label, self.file = str(self._path), self._path.resolve()
        self.timeout = timeout_in(options)
        # Shared by this process's connections, as Django's test database is.
        self.is_in_memory = options.get("mode") == "memory" and not for_worker
        if self.is_in_memory:
            del options["mode"]
        if options:
            raise SettingsError(f"a SQLite database_url takes only ?timeout=SECONDS, not ?{query}")
        has_race = has_wal_reset_race() and not self.is_in_memory
        self._wal_checkpointer = WalCheckpointer(self.file) if has_race else None

    def connect(self) -> sqlite3.Connection:
        require_usable_version(self.label)
        if self.is_in_memory:
            name = f"file:{self._path.name}?mode=memory&cache=shared"
            return sqlite3.connect(name, uri=True, isolation_level=None, check_same_thread=False)
        if not self._path.parent.is_dir():
            raise DatabaseError(f"{self.label}: there is no folder {self._path.parent}")
        require_own_locks(self._path)
        connection = FileConnection(self._path, _BUSY_SECONDS)
        try:
            (mode,) = connection.execute("PRAGMA journal_mode = WAL").fetchone()
            if mode != "wal":
                raise DatabaseError(f"{self.label}: this file system cannot hold a WAL database")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # a plain fsync is no promise on macOS
            if self._wal_checkpointer:
                connection.execute("PRAGMA wal_autocheckpoint = 0")
            connection.note_index()
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def borrow(self, connection: Any, writes: bool) -> Iterator[Any]:
        require_own_locks(self._path)
        cursor, connection = self._their_cursor(connection)
        with closing(cursor):
            self._require_same_file(cursor)
            if not writes:
                yield cursor
                return
            if connection.in_transaction:
                undo, finish = ["ROLLBACK TO queuety", "RELEASE queuety"], ["RELEASE queuety"]
                cursor.execute("SAVEPOINT queuety")
            else:
                # As for an INSERT of the caller's own: committed now only in autocommit mode.
                undo, finish = ["ROLLBACK"], ["COMMIT"] if _autocommits(connection) else []
                cursor.execute("BEGIN IMMEDIATE")
            try:
                self._take_the_write_lock(cursor)
                yield cursor
            except BaseException:
                finish = undo if connection.in_transaction else []
                raise
            finally:
                for statement in finish:
                    cursor.execute(statement)

    def connect_for_app(self) -> sqlite3.Connection:
        connection = self.connect()
        connection.execute(f"PRAGMA busy_timeout = {round(self.timeout * 1000)}")
        return connection

    def begin_for_app(self) -> Sequence[str]:
        return self.begin_write

    def before_write(self, connection: sqlite3.Connection) -> None:
        if self._wal_checkpointer:
            self._wal_checkpointer.run_if_due(connection, self.connect)

    def caution(self) -> str | None:
        return describe_wal_reset_race() if self._wal_checkpointer else None

    def abandon(self, connection: sqlite3.Connection) -> None:
        with suppress(self.error):  # closing waits for any cursor that a traceback still holds
            connection.rollback()
        super().abandon(connection)

    def is_contention(self, error: Exception) -> bool:
        if self.is_in_memory and _code(error) == sqlite3.SQLITE_LOCKED:  # it locks by table
            return True
        return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)

    def is_refusal(self, error: Exception) -> bool:
        return _code(error) in _REFUSALS

    def is_outage(self, error: Exception) -> bool:
        return _code(error) in _OUTAGES

    def describe_lock_timeout(self) -> str:
        return (
            f"another transaction has kept the database locked for {self.timeout:g} s; if it is "
            "your own, dispatch with using(connection), and run `queuety migrate` beforehand"
        )

    def parameter(self, value: object) -> object:
        return json.encode(value).decode() if isinstance(value, list) else value

    def many_structs(
        self, tx: StatementRunner, kind: type[T], statement: Select[Any], **params: object
    ) -> list[T]:
        query, blobs = _as_json(kind, statement)
        try:
            rows = json.decode(tx.scalar(query, **params))
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_ERROR:
                raise
            return tx.structs(kind, statement, **params)  # a row has bytes where JSON can hold none
        for at in blobs:
            for row in rows:
                if row[at] is not None:
                    row[at] = bytes.fromhex(row[at])
        return as_structs(kind, rows)

    def insert_job(self, tx: StatementRunner, row: JobRow, payload: bytes) -> int:
        statement = _insert_one(self.prefix, tx.clock_offset)
        return int(tx.cursor.execute(statement, (*row, payload)).lastrowid)

    def insert_jobs(
        self, tx: StatementRunner, rows: Sequence[JobRow], payloads: Sequence[bytes]
    ) -> list[int]:
        ids: list[int] = []
        for page in pages(rows, payloads, _ROWS_PER_PAGE):
            shared = page.shared
            for rows in _rows_by_statement(page):
                statement = _insert_many(self.prefix, (*shared,), (*page.varying,), len(rows))
                values = [*shared.values(), tx.clock_offset, *chain.from_iterable(rows)]
                last = tx.cursor.execute(statement, values).lastrowid
                ids += range(last - len(rows) + 1, last + 1)  # no other writer can come between
        return ids

    def insert_if_absent(self, table: TableClause, key: str) -> Insert:
        return _insert_or_ignore(table, key)

    @staticmethod
    def upsert(table: TableClause, values: Mapping[str, Any]) -> Insert:
        key, *others = values
        # Without a WHERE, SQLite would take the ON for that of a join.
        insert = sqlite.insert(table).from_select([*values], select(*values.values()).where(true()))
        return insert.on_conflict_do_update([key], set_={it: insert.excluded[it] for it in others})

    def location(self, cursor: Any) -> object:
        return self.file

    def may_hold_a_queue(self) -> bool:
        """`connect` would create the file, or switch someone else's to write-ahead logging."""
        if self.is_in_memory or not self._path.exists():
            return self.is_in_memory
        with (
            suppress(self.error),
            closing(sqlite3.connect(self._path, timeout=self.timeout)) as connection,
        ):
            return _has_table(connection, f"{self.prefix}schema")
        return True  # so that connecting says what is wrong with it

    def has_table(self, tx: StatementRunner, name: str) -> bool:
        return _has_table(tx.cursor, name)

    def has_column(self, tx: StatementRunner, table: str, name: str) -> bool:
        query = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
        return bool(tx.cursor.execute(query, [table, name]).fetchall())

    def has_index(self, tx: StatementRunner, table: str, name: str) -> bool:
        return bool(tx.cursor.execute("SELECT 1 FROM pragma_index_info(?)", [name]).fetchall())

    def migration_lock(self, tx: StatementRunner) -> AbstractContextManager[object]:
        return nullcontext()  # every write has the only lock there is

    def watch(self, changed: Callable[[], None], stop: Event) -> None:
        """Look at the version often after a write to the log, whose commit is yet to come."""
        with closing(self.connect()) as connection:
            version = partial(connection.cursor().execute, "PRAGMA data_version")
            seen = version().fetchone()  # which also creates the log
            with closing(FileWrites(f"{self._path.resolve()}-wal")) as writes:
                pause = slowest = _WATCH_SECONDS[writes.are_reported]
                changed()
                while not stop.is_set():
                    if writes.wait(pause):
                        time.sleep(_COMMIT_SECONDS)
                        pause = _COMMIT_SECONDS
                    pause = min(2 * pause, slowest)
                    if (found := version().fetchone()) != seen:
                        seen, pause = found, slowest
                        changed()
                        time.sleep(_QUIET_SECONDS)

    def watch_streams(self, changed: Callable[[], None], stop: Event) -> None:
        """With no connection to ask for the version, since a reader's process may fork."""
        with closing(FileWrites(f"{self._path.resolve()}-wal")) as writes:
            pause, slowest = _COMMIT_SECONDS, _WATCH_SECONDS[True]
            while writes.are_reported and not stop.is_set():
                if pause < slowest:
                    changed()
                if writes.wait(min(pause, slowest)):
                    time.sleep(pause := _COMMIT_SECONDS)
                else:
                    pause = min(2 * pause, slowest)

    def _take_the_write_lock(self, cursor: Any) -> None:
        """At once, since a transaction that had only read would not wait for it."""
        try:
            cursor.execute(f"DELETE FROM {self.prefix}schema WHERE 0")
        except self.error as error:
            if "no such table" not in str(error):  # or it is about to be created
                raise

    def _their_cursor(self, connection: object) -> tuple[Any, Any]:
        """With the connection that knows whether it is in a transaction."""
        if isinstance(connection, ForeignConnection) and connection.engine == "sqlite":
            unchanged = connection.cursor(self.error, False, lambda text, params: (text, params))
            return unchanged, connection.connection.driver_connection
        if not isinstance(connection, sqlite3.Connection):
            raise wrong_connection(connection, "sqlite3")
        cursor = connection.cursor()
        cursor.row_factory = None
        return cursor, connection

    def _require_same_file(self, cursor: sqlite3.Cursor) -> None:
        theirs = os.fsdecode(cursor.execute("PRAGMA database_list").fetchall()[0][2])
        if not (self.is_in_memory or (theirs and self._path.samefile(theirs))):
            raise OptionError(
                f"the connection is to {theirs or 'memory'}, but workers read {self.label}"
            )


ENGINE = SQLite


def _has_table(cursor: Any, name: str) -> bool:
    return bool(cursor.execute("SELECT 1 FROM pragma_table_info(?)", [name]).fetchall())


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _autocommits(connection: sqlite3.Connection) -> bool:
    return connection.isolation_level is None or getattr(connection, "autocommit", None) is True


@cache
def _as_json(kind: type[Struct], statement: Select[Any]) -> tuple[Select[Any], list[int]]:
    """All the rows as one value, since the driver gives up the GIL for each value that it reads."""
    rows, blobs = statement.subquery(), blob_positions(kind)
    values = [
        case((column.is_not(None), func.hex(column))) if at in blobs else column
        for at, column in enumerate(rows.c)
    ]
    return select(func.json_group_array(func.json_array(*values))), blobs


@cache
def _insert_or_ignore(table: TableClause, key: str) -> Insert:
    return sqlite.insert(table).values({key: Param(key)}).on_conflict_do_nothing()


def _rows_by_statement(page: RowPage) -> Iterator[list[tuple[object, ...]]]:
    rows = list(zip(page.payloads, *page.varying.values(), strict=True))
    size = (_MOST_PARAMETERS - len(page.shared) - 1) // len(rows[0])
    return (rows[start : start + size] for start in range(0, len(rows), size))


# Parameters are in the order of `FIELDS`, and not numbered: Python 3.12.1 warns of each ?1.


@lru_cache(maxsize=64)
def _insert_one(prefix: str, clock_offset: int) -> str:
    row = row_as_sql(dict.fromkeys(FIELDS, "?"), f"{_CLOCK} + {clock_offset}")
    return f"INSERT INTO {prefix}jobs ({COLUMNS}) VALUES ({row}, ?)"


@lru_cache(maxsize=64)
def _insert_many(prefix: str, shared: Sequence[str], varying: Sequence[str], count: int) -> str:
    sql_of = dict.fromkeys(shared, "?") | {name: f"column{n}" for n, name in enumerate(varying, 2)}
    rows = ", ".join([f"(?{', ?' * len(varying)})"] * count)
    return f"""
        INSERT INTO {prefix}jobs ({COLUMNS})
        SELECT {row_as_sql(sql_of, "now")}, column1
        FROM (SELECT {_CLOCK} + ? AS now LIMIT 1) CROSS JOIN (VALUES {rows})"""
