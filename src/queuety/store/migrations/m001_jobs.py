"""The first schema. A migration stands alone, so that later code cannot change what it does."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    ClauseElement,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    String,
    Table,
    Text,
    text,
)
from sqlalchemy.schema import CreateIndex, CreateTable

_ID = BigInteger().with_variant(Integer, "sqlite")
_NAME = String(255)
_HASH = String(32)


def statements(dialect: str) -> list[ClauseElement]:
    metadata = MetaData()
    jobs = _jobs(metadata)
    tables = [jobs, *_tables_about_jobs(metadata), *_tables_about_the_system(metadata)]
    _index_jobs(jobs)
    indexes = [index for table in tables for index in sorted(table.indexes, key=str)]
    return [*map(CreateTable, tables), *map(CreateIndex, indexes)]


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _jobs(metadata: MetaData) -> Table:
    return Table(
        "queuety_jobs",
        metadata,
        Column("id", _ID, primary_key=True),
        _required("state", SmallInteger),
        _required("queue", _NAME),
        _required("priority", SmallInteger),
        _required("handler", _NAME),
        _required("attempts", Integer, server_default=text("0")),
        _required("max_attempts", Integer),
        _required("resolved", SmallInteger),
        _required("waiting_on", Integer),
        Column("worker_id", BigInteger),
        Column("claim", BigInteger),
        Column("stop_as", SmallInteger),
        Column("unique_key", _HASH),
        _required("unique_until_start", SmallInteger),
        Column("owner_kind", SmallInteger),
        Column("owner_id", BigInteger),
        _required("created_at", BigInteger),
        _required("available_at", BigInteger),
        Column("started_at", BigInteger),
        Column("finished_at", BigInteger),
        Column("unknown_since", BigInteger),
        # What may be large comes last, so that SQLite can read the rest without passing over it.
        Column("error", Text),
        Column("options", LargeBinary),
        Column("progress", LargeBinary),
        Column("result", LargeBinary),
        _required("payload", LargeBinary),
        sqlite_autoincrement=True,  # or the ids of purged jobs would be used again
    )


def _index_jobs(jobs: Table) -> None:
    """A job is in one of these at a time, so none grows with jobs that are of no use to it."""
    indexes: list[tuple[str, str, list[Any]]] = [
        ("ready", "state = 0", [jobs.c.queue, jobs.c.priority.desc(), jobs.c.id]),
        ("scheduled", "state = 1", [jobs.c.available_at]),
        ("running", "state = 4", [jobs.c.worker_id]),
        ("finished", "state IN (5, 6)", [jobs.c.finished_at]),
        ("buried", "state = 7", [jobs.c.id]),
    ]
    for name, condition, columns in indexes:
        Index(f"queuety_jobs_{name}", *columns, sqlite_where=text(condition))


def _tables_about_jobs(metadata: MetaData) -> list[Table]:
    return [
        Table(
            "queuety_dependencies",
            metadata,
            _key("parent_id", BigInteger),
            _key("job_id", BigInteger),
            Index("queuety_dependencies_job", "job_id"),
            sqlite_with_rowid=False,
        ),
        Table(
            "queuety_unique_keys",
            metadata,
            _key("unique_key", _HASH),
            Column("job_id", BigInteger),
            sqlite_with_rowid=False,
        ),
        Table(
            "queuety_failures",
            metadata,
            Column("id", _ID, primary_key=True),
            _required("job_id", BigInteger),
            _required("attempt", Integer),
            _required("failed_at", BigInteger),
            _required("type_name", Text),
            _required("message", Text),
            _required("traceback", Text),
            Index("queuety_failures_job", "job_id"),
            sqlite_autoincrement=True,
        ),
    ]


def _tables_about_the_system(metadata: MetaData) -> list[Table]:
    return [
        Table(
            "queuety_workers",
            metadata,
            _key("id", BigInteger),
            _required("host", Text),
            _required("pid", Integer),
            _required("queues", LargeBinary),
            _required("stale_after", BigInteger),
            _required("started_at", BigInteger),
            _required("heartbeat_at", BigInteger),
        ),
        Table("queuety_paused_queues", metadata, _key("queue", _NAME)),
        Table(
            "queuety_schema", metadata, _key("version", Integer), _required("oldest_code", Integer)
        ),
    ]
