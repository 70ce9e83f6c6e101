"""MySQL and MariaDB, through PyMySQL. A /*M! comment */ is SQL to MariaDB only."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, lru_cache
from itertools import repeat
from typing import Any

import pymysql
from msgspec import Struct, json
from pymysql.constants import CLIENT, ER, SERVER_STATUS
from pymysql.cursors import RE_INSERT_VALUES
from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Delete,
    Insert,
    Select,
    TableClause,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects import mysql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from queuety.model.errors import SettingsError
from queuety.model.jobs.failure_hooks import largest_hook
from queuety.settings import Settings
from queuety.store.db.transaction import Busy
from queuety.store.engines.base import Index, Location, T, blob_positions, wrong_connection
from queuety.store.engines.foreign_connections import ForeignConnection
from queuety.store.engines.mysql import alter_table, server_identity
from queuety.store.engines.mysql.cursor import MultiStatementCursor
from queuety.store.engines.mysql.url_options import connect_arguments
from queuety.store.engines.server_base import ServerEngine, in_chunks
from queuety.store.sql.expressions import Blob, Clock, Given, OneOf, OneOfWhere, Param, Sparse
from queuety.store.sql.insert_format import COLUMNS, FIELDS, JobRow, row_as_sql
from queuety.store.sql.statement_runner import Query, StatementRunner
from queuety.store.sql.tables import jobs

_CLOCK = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"

_OLDEST = {"MySQL": "8.0.17", "MariaDB": "10.6"}  # for the collation, and for SKIP LOCKED

_IS_TABLE = "table_schema = DATABASE() AND table_name = %s"

_READ_ONLY = (ER.OPTION_PREVENTS_STATEMENT, 1792, 1836)
_BY_TRIGGER_OR_CHECK = (1644, 3819, 4025)
_REFUSALS = (*_READ_ONLY, *_BY_TRIGGER_OR_CHECK, ER.NO_SUCH_TABLE, ER.TABLEACCESS_DENIED_ERROR)
_OUTAGES = (
    *_READ_ONLY,
    *(ER.DISK_FULL, ER.RECORD_FILE_FULL, ER.GET_ERRNO, ER.ERROR_ON_WRITE),
    *(ER.OUTOFMEMORY, ER.OUT_OF_RESOURCES, ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED),
)

_SECONDARY_INDEXES = {
    "queuety_dependencies.job_id": "queuety_dependencies_job",
    "queuety_failures.job_id": "queuety_failures_job",
    "queuety_runs.root_id": "queuety_runs_family",
    "queuety_nudges.gate": "queuety_nudges_gate",
    "queuety_checkpoints.job_id": "queuety_checkpoints_job",
    "queuety_signals.job_id": "queuety_signals_job",
    "queuety_children.job_id": "queuety_children_job",
    "queuety_child_endings.parent_id": "queuety_child_endings_parent",
    "queuety_outputs.owner_id": "owner_id",
    "queuety_chunks.output_id": "queuety_chunks_output",
    "queuety_artifacts.output_id": "queuety_artifacts_output",
    "queuety_artifact_parts.artifact_id": "queuety_artifact_parts_artifact",
}

# Plain utf8mb4_bin would take "a" and "a " for the same queue.
_TABLE_OPTIONS = (
    "ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARSET=utf8mb4"
    " /*!80017 COLLATE=utf8mb4_0900_bin */ /*M! COLLATE=utf8mb4_nopad_bin */"
)


@compiles(Clock, "mysql")
def _clock(element: Clock, compiler: SQLCompiler, **options: Any) -> str:
    return _CLOCK


@compiles(OneOf, "mysql")
def _one_of(element: OneOf, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(it, **options) for it in (element.column, element.values))
    return f"{column} IN {values}"


@compiles(Given, "mysql")
def _given(element: Given, compiler: SQLCompiler, **options: Any) -> str:
    types = {int: "BIGINT", str: MySQL.column_types["hash"]}
    kinds = enumerate(element.kinds.items())
    columns = ", ".join(f"{name} {types[kind]} PATH '$[{at}]'" for at, (name, kind) in kinds)
    return f"JSON_TABLE(%(given)s, '$[*]' COLUMNS ({columns})) AS given"


@compiles(Sparse, "mysql")
def _generated_column(element: Sparse, compiler: SQLCompiler, **options: Any) -> str:
    return element.generated


@compiles(Blob, "mysql")
def _blob(element: Blob, compiler: SQLCompiler, **options: Any) -> str:
    # The driver would double it as hex, and 8 MiB would no longer fit MariaDB's default packet.
    return f"FROM_BASE64(%({element.param_name})s)"


class MySQL(ServerEngine):
    dialect = mysql.base.MySQLDialect(paramstyle="pyformat")
    error = pymysql.Error
    sqlalchemy_url = "mysql+pymysql://"
    has_gap_locks = True
    begin_read = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "START TRANSACTION READ ONLY")
    begin_write = ("BEGIN",)
    column_types = {  # noqa: RUF012
        "serial": "BIGINT AUTO_INCREMENT PRIMARY KEY",
        "row_id": "BIGINT",
        "name": "VARCHAR(255)",
        "hash": "VARCHAR(32) CHARACTER SET ascii COLLATE ascii_bin",
        "text": "MEDIUMTEXT",
        "bytes": "LONGBLOB",
    }

    def __init__(self, settings: Settings, for_worker: bool) -> None:
        super().__init__(settings, for_worker)
        self._arguments = connect_arguments(self.address)
        self._max_payload_bytes = settings.max_payload_bytes
        self._has_snapshot_isolation = False
        self._database_name = ""

    def connect(self, *, has_deadline: bool = True) -> Any:
        connection = pymysql.connect(
            **self._arguments,
            connect_timeout=self.timeout,
            read_timeout=self.timeout if has_deadline else None,
            write_timeout=self.timeout,
            charset="utf8mb4",
            autocommit=True,
            client_flag=CLIENT.FOUND_ROWS | CLIENT.MULTI_STATEMENTS,
            cursorclass=MultiStatementCursor,
        )
        try:
            with closing(connection.cursor()) as cursor:
                self._set_up_session(cursor, self._supported_product(cursor))
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def borrow(self, connection: object, writes: bool) -> Iterator[Any]:
        with super().borrow(connection, writes) as cursor, self._seeing_new_commits(cursor):
            yield cursor

    def connect_for_app(self) -> Any:
        return pymysql.connect(
            **self._arguments,
            connect_timeout=self.timeout,
            charset="utf8mb4",
            client_flag=CLIENT.FOUND_ROWS,
        )

    def ping(self, connection: Any) -> None:
        connection.ping(reconnect=False)

    def is_contention(self, error: Exception) -> bool:
        return bool(error.args) and error.args[0] in (ER.LOCK_DEADLOCK, ER.LOCK_WAIT_TIMEOUT)

    def is_lock_timeout(self, error: Exception) -> bool:
        return error.args[:1] == (ER.LOCK_WAIT_TIMEOUT,)

    def is_refusal(self, error: Exception) -> bool:
        return bool(error.args) and error.args[0] in _REFUSALS

    def is_outage(self, error: Exception) -> bool:
        return bool(error.args) and error.args[0] in _OUTAGES

    def describe(self, error: Exception) -> str:
        if error.args[0] == ER.LOCK_DEADLOCK:
            return "a deadlock, for which the server has rolled back the whole transaction"
        return " ".join(str(error.args[-1]).split()) or "the connection is closed"

    def parameter(self, value: object) -> object:
        return _base64(value) if isinstance(value, bytes) else value

    def execute_many(self, cursor: Any, text: str, each: Sequence[Mapping[str, object]]) -> None:
        if len(each) == 1:
            cursor.execute(text, each[0])
        elif isinstance(cursor, MultiStatementCursor) and not RE_INSERT_VALUES.match(text):
            cursor.execute_together([(text, params) for params in each])
        else:  # where the driver makes one statement of many inserts
            cursor.executemany(text, each)

    def query_all(self, cursor: Any, queries: Sequence[Query]) -> list[list[Any]]:
        if isinstance(cursor, MultiStatementCursor):
            return cursor.execute_together(queries)
        return super().query_all(cursor, queries)

    def many_structs(
        self, tx: StatementRunner, kind: type[T], statement: Select[Any], **params: object
    ) -> list[T]:
        rows = tx.column(_as_json(kind, statement), **params)
        return json.decode(f"[{','.join(rows)}]", type=list[kind], strict=False)  # type: ignore[valid-type]

    def job_past_total(
        self, tx: StatementRunner, ids: list[int], size: ColumnElement[int], total: int
    ) -> int | None:
        """InnoDB reads a whole value to measure it, and a window function would not stop early."""
        tx.cursor.execute("SET @queuetysum = 0")
        found: int | None = tx.scalar(_past_total(size), ids=ids, total=total)
        return found

    def insert_job(self, tx: StatementRunner, row: JobRow, payload: bytes) -> int:
        values = _values(row, payload, f"{_CLOCK} + {tx.clock_offset}")
        tx.cursor.execute(f"INSERT INTO {self.prefix}jobs ({COLUMNS}) VALUES {values}")
        return int(tx.cursor.lastrowid)

    def insert_jobs(
        self, tx: StatementRunner, rows: Sequence[JobRow], payloads: Sequence[bytes]
    ) -> list[int]:
        tx.cursor.execute(f"SELECT {_CLOCK} + {tx.clock_offset}, @@auto_increment_increment")
        now, step = map(int, tx.cursor.fetchone())
        ids: list[int] = []
        for chunk in in_chunks(map(_values, rows, payloads, repeat(str(now)))):
            tx.cursor.execute(f"INSERT INTO {self.prefix}jobs ({COLUMNS}) VALUES {','.join(chunk)}")
            # InnoDB numbers the rows of such an insert in one step, whatever its lock mode.
            ids += range(tx.cursor.lastrowid, tx.cursor.lastrowid + len(chunk) * step, step)
        return ids

    def insert_if_absent(self, table: TableClause, key: str) -> Insert:
        return _insert_or_lock(table, key)

    @staticmethod
    def upsert(table: TableClause, values: Mapping[str, Any]) -> Insert:
        _, *others = values
        insert = mysql.insert(table).from_select([*values], select(*values.values()))
        return insert.on_duplicate_key_update({it: values[it] for it in others})

    def location(self, cursor: Any) -> Location:
        return server_identity.in_its_cluster(cursor)

    def has_table(self, tx: StatementRunner, name: str) -> bool:
        query = f"SELECT 1 FROM information_schema.tables WHERE {_IS_TABLE}"
        return bool(tx.cursor.execute(query, [name]))

    def has_column(self, tx: StatementRunner, table: str, name: str) -> bool:
        query = f"SELECT 1 FROM information_schema.columns WHERE {_IS_TABLE} AND column_name = %s"
        return bool(tx.cursor.execute(query, [table, name]))

    def has_index(self, tx: StatementRunner, table: str, name: str) -> bool:
        query = f"SELECT 1 FROM information_schema.statistics WHERE {_IS_TABLE} AND index_name = %s"
        return bool(tx.cursor.execute(query, [table, name]))

    @contextmanager
    def migration_lock(self, tx: StatementRunner) -> Iterator[None]:
        with self._named_lock(tx.cursor, "schema"):
            yield
            tx.cursor.execute("COMMIT")  # or the next to get the lock might not see the version

    def add_column(self, table: str, name: str, type: str) -> str:
        return f"{super().add_column(table, name, type)}, ALGORITHM=INSTANT"

    def add_index(self, table: str, index: Index, *, online: bool) -> list[str]:
        assert not index.is_sparse, "its generated column would block writes; fill a plain one"
        keys = [] if index.only_if_partial else _key(f"{table}_{index.name}", index)
        return [f"ALTER TABLE {table} ADD {key}, ALGORITHM=INPLACE, LOCK=NONE" for key in keys]

    def alter(self, tx: StatementRunner, statement: str) -> None:
        alter_table.run(tx.cursor, statement, self.connect())

    def build_index(self, statements: Sequence[str], is_built: Callable[[], bool]) -> None:
        with closing(self.connect(has_deadline=False)) as connection:
            (cursor := connection.cursor()).execute("/*M! SET max_statement_time = 0 */")
            # On the same connection, so that the lock lasts as long as a dead client's build does.
            with self._named_lock(cursor, "index"):
                for statement in () if is_built() else statements:
                    alter_table.run(cursor, statement, self.connect())

    @contextmanager
    def _named_lock(self, cursor: Any, kind: str) -> Iterator[None]:
        name = f"{self.prefix}{kind} of {self._database_name}"[:64]
        if not _one(cursor, "SELECT GET_LOCK(%s, 1)", name):
            raise Busy
        try:
            yield
        finally:
            with suppress(self.error):
                cursor.execute("DO RELEASE_LOCK(%s)", [name])

    def create_table(self, name: str, columns: Sequence[str], *indexes: Index) -> list[str]:
        """One statement, safe to repeat, since no rollback undoes half of a migration here."""
        keys = [
            part
            for it in indexes
            if not it.only_if_partial
            for part in _key(f"{name}_{it.name}", it)
        ]
        return [
            f"CREATE TABLE IF NOT EXISTS {name} {self._listed([*columns, *keys])} {_TABLE_OPTIONS}"
        ]

    def _compile(self, statement: ClauseElement) -> str:
        """Find listed rows by their index. A scan, however short, would lock other people's."""
        text = super()._compile(statement)
        where = getattr(statement, "whereclause", None)
        if not isinstance(where, OneOf):
            return text
        table = where.column.table.name
        index = _SECONDARY_INDEXES.get(f"{table}.{where.column.name}", "PRIMARY")
        if isinstance(statement, Delete):
            text = text.replace("DELETE FROM", f"DELETE {table} FROM")  # the form that takes a hint
            # MariaDB would still scan a small table, if the index had every column that is named.
            names = (it.name for it in where.column.table.c)
            other = next(it for it in names if it not in ("id", where.column.name))
            text += f" AND {other} <=> {other}"
        text = re.sub(rf"(FROM|UPDATE) {table}\b", rf"\g<0> FORCE INDEX ({index})", text, count=1)
        return f"/*M! SET STATEMENT in_predicate_conversion_threshold = 0 FOR */ {text}"

    def _supported_product(self, cursor: Any) -> str:
        version = str(_one(cursor, "SELECT VERSION()"))
        product = "MariaDB" if "mariadb" in version.lower() else "MySQL"
        if _numbers(version) < _numbers(_OLDEST[product]):
            raise self._too_old(product, version.partition("-")[0], _OLDEST[product])
        return product

    def _set_up_session(self, cursor: Any, product: str) -> None:
        # With either, the server frees our locks if we freeze or vanish.
        idle = "idle_transaction_timeout" if product == "MariaDB" else "wait_timeout"
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")  # no gap locks
        cursor.execute(
            f"SET {idle} = {round(self.timeout)}, net_write_timeout = {round(self.timeout)},"
            " innodb_lock_wait_timeout = 1, lock_wait_timeout = 1,"
            " sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"
        )
        self._require_room(_one(cursor, "SELECT @@max_allowed_packet"))
        self._note_own_location(location := self._location_on_node(cursor))
        if not self._database_name:
            variable = "SHOW VARIABLES LIKE 'innodb_snapshot_isolation'"
            self._has_snapshot_isolation = bool(cursor.execute(variable))
            self._database_name = location.database

    def _require_room(self, packet: int) -> None:
        """Refuse now, rather than when a worker holds a result that it can never store."""
        needed = largest_hook(self._max_payload_bytes, is_encrypted=bool(self.keyring)) * 4 // 3
        if needed > packet:
            raise SettingsError(
                f"{self.label}: max_payload_bytes of {self._max_payload_bytes:,} needs a "
                f"max_allowed_packet of {needed:,}, and the server's is {packet:,}; change either"
            )

    @contextmanager
    def _seeing_new_commits(self, cursor: Any) -> Iterator[None]:
        """Newer MariaDB would end the caller's transaction for locking a row newer than it."""
        if not (
            self._has_snapshot_isolation and _one(cursor, "SELECT @@innodb_snapshot_isolation")
        ):
            yield
            return
        cursor.execute("SET innodb_snapshot_isolation = OFF")
        try:
            yield
        finally:
            with suppress(self.error):
                cursor.execute("SET innodb_snapshot_isolation = ON")

    def _location_on_node(self, cursor: Any) -> Location:
        return server_identity.on_this_server(cursor)

    def _their_cursor(self, connection: Any) -> tuple[Any, bool]:
        if isinstance(connection, ForeignConnection) and connection.engine == "mysql":
            autocommits = connection.connection.get_autocommit()
            return connection.cursor(self.error, autocommits, _without_lists), False
        if not isinstance(connection, pymysql.connections.Connection):
            raise wrong_connection(connection, "PyMySQL")
        cursor = connection.cursor(pymysql.cursors.Cursor)
        if not connection.get_autocommit():
            return cursor, False
        cursor.execute("DO 0")  # an error leaves the driver's idea of the transaction out of date
        return cursor, not vars(connection)["server_status"] & SERVER_STATUS.SERVER_STATUS_IN_TRANS


ENGINE = MySQL


def _one(cursor: Any, query: str, *parameters: object) -> Any:
    cursor.execute(query, parameters)
    return cursor.fetchone()[0]


def _without_lists(text: str, params: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Not every driver can write one out."""
    plain = {name: value for name, value in params.items() if not isinstance(value, list)}
    for name in params.keys() - plain.keys():
        items = {f"{name}_{at}": item for at, item in enumerate(params[name])}
        text = text.replace(f"%({name})s", f"({', '.join(f'%({it})s' for it in items)})")
        plain |= items
    return text, plain


@cache
def _past_total(size: ColumnElement[int]) -> Select[Any]:
    so_far = literal_column("@queuetysum := @queuetysum").op("+")(size)
    is_past = OneOfWhere(jobs.c.id, "ids", so_far > Param("total"))
    return select(jobs.c.id).where(is_past).order_by(jobs.c.id.desc()).limit(1)


@cache
def _as_json(kind: type[Struct], statement: Select[Any]) -> Select[Any]:
    """Each row as one value, since the driver takes longer over a value than the server a row."""
    blobs = blob_positions(kind)
    columns = [
        func.replace(func.to_base64(column), "\n", "") if at in blobs else column
        for at, column in enumerate(statement.selected_columns)
    ]
    return statement.with_only_columns(func.json_array(*columns))


def _key(name: str, index: Index) -> list[str]:
    """In place of a partial index, one of a column that is mostly NULL, or one led by the state.

    The first costs nothing when a job goes between two states that it is not for.
    """
    if index.is_sparse:
        first, comma, rest = index.columns.partition(",")
        column = f"{index.name}_key BIGINT AS (IF({index.where}, {first}, NULL)) STORED"
        return [column, f"KEY {name} ({index.name}_key{comma}{rest})"]
    return [f"KEY {name} ({'state, ' if index.where.startswith('state') else ''}{index.columns})"]


def _values(row: JobRow, payload: bytes, now: str) -> str:
    return f"({_row_values(row, now)}, {_literal(payload)})"


@lru_cache(maxsize=256)
def _row_values(row: JobRow, now: str) -> str:
    return row_as_sql(dict(zip(FIELDS, map(_literal, row), strict=True)), now)


def _literal(value: int | str | bytes | None) -> str:
    """Names are encoded too, since a borrowed connection's character set might not carry them."""
    if isinstance(value, str | bytes):
        return f"FROM_BASE64('{_base64(value.encode() if isinstance(value, str) else value)}')"
    return "NULL" if value is None else f"{value:d}"


def _base64(value: bytes) -> str:
    return b64encode(value).decode()


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


@cache
def _insert_or_lock(table: TableClause, key: str) -> Insert:
    # INSERT IGNORE would share the lock, and two that shared it on a freed key would deadlock.
    return (
        mysql.insert(table).values({key: Param(key)}).on_duplicate_key_update({key: table.c[key]})
    )
