"""What the store asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from threading import Event
from typing import Any, ClassVar, NamedTuple, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import fields
from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Dialect,
    Insert,
    Select,
    TableClause,
    func,
    select,
)

from queuety.model.encryption import keyring_of
from queuety.model.errors import OptionError, SettingsError
from queuety.settings import Settings
from queuety.store.engines.foreign_connections import ForeignConnection
from queuety.store.sql.expressions import OneOf, Param
from queuety.store.sql.insert_format import JobRow
from queuety.store.sql.statement_runner import Query, StatementRunner
from queuety.store.sql.tables import PREFIX, jobs

T = TypeVar("T", bound=Struct)

DEFAULT_TIMEOUT = 30.0


class Index(NamedTuple):
    name: str
    columns: str
    where: str = ""
    only_if_partial: bool = False  # not worth having if it must hold every row
    is_sparse: bool = False  # in its first column, which statements name as `Sparse`
    needs_first_column: bool = False  # it must never be searched by its later columns alone


class Engine(ABC):
    dialect: ClassVar[Dialect]
    error: ClassVar[type[Exception]]
    sqlalchemy_url: ClassVar[str]  # which names only the driver
    column_types: ClassVar[Mapping[str, str]]  # for serial, row_id, name, hash, text and bytes
    retry_pause: ClassVar[float]
    # Whether those who wait on an insert that is rolled back are left locking its neighbourhood.
    has_gap_locks: ClassVar[bool] = False
    is_in_memory = False
    # Whether an update that changes a row's size also writes the large values that it leaves alone.
    rewrites_resized_rows: ClassVar[bool] = False
    rows_for_a_statement: ClassVar[int] = 1  # how many `update_each` does at the cost of one

    begin_read: Sequence[str]
    begin_write: Sequence[str]
    label: str  # names the database in messages, so holds no password
    file: Path | None = None  # if the database is one
    timeout: float  # the longest wait for a lock, or for an answer

    def __init__(self, settings: Settings, for_worker: bool) -> None:
        self.prefix = settings.table_prefix
        self.keyring = keyring_of(settings.encryption_keys)
        self._texts: dict[ClauseElement, str] = {}

    # Connections

    @abstractmethod
    def connect(self) -> Any:
        """A DB-API connection that begins no transaction by itself."""

    @abstractmethod
    def borrow(self, connection: object, writes: bool) -> AbstractContextManager[Any]:
        """A cursor in the caller's transaction. If the block raises, what it wrote is undone."""

    @abstractmethod
    def connect_for_app(self) -> Any:
        """For the app's own statements, so with none of our session's settings."""

    def begin_for_app(self) -> Sequence[str]:
        """What each transaction on such a connection begins with."""
        return ()

    def begin(self, connection: Any, statements: Sequence[str]) -> Any:
        """Begin a transaction of our own, and return its cursor."""
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        return cursor

    def before_write(self, connection: Any) -> None:  # noqa: B027
        """Maintenance on a connection of our own, while it is not yet in a transaction."""

    def finish(self, cursor: Any) -> None:  # noqa: B027
        """The last thing before the commit, so a failure here is still safe to try again."""

    def check_writes(self, cursor: Any) -> None:  # noqa: B027
        """Raise if the commit would be refused."""

    def commit(self, connection: Any, cursor: Any) -> None:
        connection.commit()

    def rollback(self, connection: Any) -> None:
        connection.rollback()

    def abandon(self, connection: Any) -> None:
        """Close a connection in any state, and so free its locks."""
        close_quietly(connection)

    def keeps_its_settings(self, connection: Any) -> bool:
        """Whether a statement outside a transaction waits for a lock no longer than one inside."""
        return True

    def refuses_newer_rows(self, tx: StatementRunner) -> bool:
        """Whether a caller's transaction fails on locking a row that has changed since it began."""
        return False

    def ping(self, connection: Any) -> None:  # noqa: B027
        """Raise if the server does not answer."""

    @abstractmethod
    def is_contention(self, error: Exception) -> bool:
        """Whether a transaction failed only because of another, and so may be run again."""

    def is_lock_timeout(self, error: Exception) -> bool:
        """Whether a statement only waited too long, and may be run again in its transaction."""
        return self.is_contention(error)

    @abstractmethod
    def is_refusal(self, error: Exception) -> bool:
        """Whether the database is known to have turned a statement down, and stored nothing."""

    @abstractmethod
    def is_outage(self, error: Exception) -> bool:
        """Whether the database is full, read-only or failing, so that no row is at fault."""

    @abstractmethod
    def describe_lock_timeout(self) -> str: ...

    def describe(self, error: Exception) -> str:
        return " ".join(str(error).split())

    # Statements

    def text(self, statement: ClauseElement) -> str:
        if statement not in self._texts:
            self._texts[statement] = self.with_table_names(self._compile(statement))
        return self._texts[statement]

    def with_table_names(self, text: str) -> str:
        """From SQL that has the default prefix."""
        return text.replace(PREFIX, self.prefix)

    @abstractmethod
    def parameter(self, value: object) -> object:
        """A value in the form that its `Param`, `Blob` or `OneOf` takes."""

    def text_for(self, tx: StatementRunner, statement: ClauseElement) -> str:
        return tx.text(statement)

    def execute_many(self, cursor: Any, text: str, each: Sequence[Mapping[str, object]]) -> None:
        """They may not be sent until the next statement, or the commit."""
        cursor.executemany(text, each)

    def query_all(self, cursor: Any, queries: Sequence[Query]) -> list[list[Any]]:
        """The rows of each. A server gets them in one message, but runs them one after another."""
        answers = []
        for text, params in queries:
            cursor.execute(text, params)
            answers.append(list(cursor.fetchall()))
        return answers

    def update_each(
        self, tx: StatementRunner, statement: ClauseElement, rows: Sequence[Mapping[str, object]]
    ) -> None:
        """As `execute_many`, for an update of the row `id`, from numbers and non-empty bytes."""
        tx.execute_many(statement, rows)

    def many_structs(
        self, tx: StatementRunner, kind: type[T], statement: Select[Any], **params: object
    ) -> list[T]:
        """As `structs`, for a query that finds hundreds of rows, and no large value in any."""
        return tx.structs(kind, statement, **params)

    def job_past_total(
        self, tx: StatementRunner, ids: list[int], size: ColumnElement[int], total: int
    ) -> int | None:
        """Adding up the `size` of these jobs, newest first, the one at which it passes `total`."""
        found: int | None = tx.scalar(_past_total(size), ids=ids, total=total)
        return found

    def insert_row(
        self, tx: StatementRunner, statement: Insert, params: Mapping[str, object]
    ) -> int:
        """Insert one row, and return the id that it was given."""
        tx.execute(statement, **params)
        return int(tx.cursor.lastrowid)

    @abstractmethod
    def insert_job(self, tx: StatementRunner, row: JobRow, payload: bytes) -> int:
        """Insert a job with one statement, and return its id."""

    def send_job(self, tx: StatementRunner, row: JobRow, payload: bytes) -> None:
        """The same, for a caller that has no use for the id."""
        self.insert_job(tx, row, payload)

    @abstractmethod
    def insert_jobs(
        self, tx: StatementRunner, rows: Sequence[JobRow], payloads: Sequence[bytes]
    ) -> list[int]:
        """Insert jobs, many to a statement, and return their ids in order."""

    @abstractmethod
    def insert_if_absent(self, table: TableClause, key: str) -> Insert:
        """An insert of the parameter of that name, which does nothing where the key exists."""

    @staticmethod
    @abstractmethod
    def upsert(table: TableClause, values: Mapping[str, Any]) -> Insert:
        """An insert of these values, by column. It replaces any row that agrees in the first."""

    def _compile(self, statement: ClauseElement) -> str:
        return str(statement.compile(dialect=self.dialect, compile_kwargs={"literal_binds": True}))

    # The schema

    @abstractmethod
    def location(self, cursor: Any) -> object:
        """Where this session has the tables. Equal for any two URLs that lead to the same ones."""

    def may_hold_a_queue(self) -> bool:
        """False if it surely does not, where connecting to find out would change something."""
        return True

    def check_location(self, tx: StatementRunner) -> None:  # noqa: B027
        """Raise if this session would find or create the tables where they do not belong."""

    @abstractmethod
    def has_table(self, tx: StatementRunner, name: str) -> bool: ...

    @abstractmethod
    def has_column(self, tx: StatementRunner, table: str, name: str) -> bool: ...

    @abstractmethod
    def has_index(self, tx: StatementRunner, table: str, name: str) -> bool:
        """One that is complete."""

    @abstractmethod
    def migration_lock(self, tx: StatementRunner) -> AbstractContextManager[object]: ...

    def create_table(self, name: str, columns: Sequence[str], *indexes: Index) -> list[str]:
        return [
            f"CREATE TABLE {name} {self._listed(columns)}",
            *(create_index(name, index) for index in indexes),
        ]

    def add_column(self, table: str, name: str, type: str) -> str:
        return f"ALTER TABLE {table} ADD COLUMN {name} {type.format_map(self.column_types)}"

    def add_index(self, table: str, index: Index, *, online: bool) -> list[str]:
        """With `online`, for a server's `build_index`. Otherwise for `alter`."""
        return [create_index(table, index)]

    def alter(self, tx: StatementRunner, statement: str) -> None:
        """Change a table that is in use. Others queue behind its wait, so that is kept short."""
        tx.cursor.execute(statement)

    def _listed(self, columns: Sequence[str]) -> str:
        return "(\n    " + ",\n    ".join(columns).format_map(self.column_types) + "\n)"

    def caution(self) -> str | None:
        """A known risk of this version, which is no sign that anything is wrong."""
        return None

    def open_snapshots(self, tx: StatementRunner) -> list[tuple[int, str, float]]:
        """The other transactions that keep dead rows in the way: process, program and seconds."""
        return []

    # Wake-ups

    def announce(self, tx: StatementRunner) -> None:  # noqa: B027
        """Tell `watch` of this transaction's commit, if it would not by itself."""

    def announce_chunks(self, tx: StatementRunner) -> None:  # noqa: B027
        """The same for `watch_streams`, in a transaction of our own."""

    def watch_streams(self, changed: Callable[[], None], stop: Event) -> None:  # noqa: B027
        """Call `changed` now, and soon after a stream may have grown, if the engine can tell."""

    @abstractmethod
    def watch(self, changed: Callable[[], None], stop: Event) -> None:
        """Call `changed` soon after there may be new work, until told to stop."""


@cache
def _past_total(size: ColumnElement[int]) -> Select[Any]:
    so_far = func.sum(size).over(order_by=jobs.c.id.desc()).label("so_far")
    sums = select(jobs.c.id, so_far).where(OneOf(jobs.c.id, "ids")).subquery()
    return select(func.max(sums.c.id)).where(sums.c.so_far > Param("total"))


def create_index(table: str, index: Index, how: str = "") -> str:
    where = index.where and f" WHERE {index.where}"
    return f"CREATE INDEX {how}{table}_{index.name} ON {table} ({index.columns}){where}"


def blob_positions(kind: type[Struct]) -> list[int]:
    return [at for at, field in enumerate(fields(kind)) if bytes in get_args(field.type)]


def timeout_in(options: dict[str, str]) -> float:
    """Take out of a URL's options the one that every engine has."""
    text = options.pop("timeout", str(DEFAULT_TIMEOUT))
    if not text.replace(".", "", 1).isdecimal() or float(text) > 86400:
        raise SettingsError(f"timeout in database_url must be 0 to 86400 seconds, not {text!r}")
    return float(text)


def wrong_connection(connection: object, driver: str) -> OptionError:
    kind = type(connection.connection if isinstance(connection, ForeignConnection) else connection)
    return OptionError(
        f"the connection must be {driver}'s, or a SQLAlchemy Connection or Session that uses "
        f"{driver}, not a {kind.__module__}.{kind.__qualname__}"
    )


@dataclass(frozen=True)
class Location:
    database: str  # as the server calls it, which a pooler may not
    schema: str  # only PostgreSQL has them
    server: str  # differs for a copy of the server, and may after a restart
    address: str = field(compare=False)  # the server's own idea of it, for messages

    def __str__(self) -> str:
        name = f"{self.database}.{self.schema}" if self.schema else self.database
        return f"{name!r} on the server at {self.address}"


def close_quietly(connection: Any) -> None:
    with suppress(Exception):  # it may be broken in any way
        connection.close()
