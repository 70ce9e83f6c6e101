"""Numbered migrations, applied in order under a lock."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import ClauseElement, func, insert, select

from queuety.model.errors import DatabaseError
from queuety.store.database import Database
from queuety.store.migrations import m001_jobs
from queuety.store.sql import Param
from queuety.store.tables import schema
from queuety.store.transaction import Transaction


class Migration(NamedTuple):
    statements: Callable[[str], Sequence[ClauseElement]]  # for the dialect of that name
    oldest_code: int  # code that knows this many migrations can still use the result


MIGRATIONS = [Migration(m001_jobs.statements, oldest_code=1)]

_VERSION = select(func.max(schema.c.version), func.max(schema.c.oldest_code))
_RECORD = insert(schema).values(version=Param("version"), oldest_code=Param("oldest_code"))


def require_schema(database: Database, *, auto_migrate: bool) -> None:
    if auto_migrate:
        migrate(database)
    elif (version := database.read(_usable_version)) < len(MIGRATIONS):
        raise DatabaseError(
            f"{database.engine.label}: its schema is at version {version}, this queuety needs "
            f"{len(MIGRATIONS)}, and auto_migrate is off; run `queuety migrate`"
        )


def migrate(database: Database) -> int:
    """Apply what is missing and return how many that was. With none missing, take no lock."""
    if database.read(_usable_version) >= len(MIGRATIONS):
        return 0
    return database.write(_apply_missing)


def _apply_missing(tx: Transaction) -> int:
    applied = _usable_version(tx)  # again, now that nobody else can be applying them
    missing = MIGRATIONS[applied:]
    for version, migration in enumerate(missing, applied + 1):
        for statement in migration.statements(tx.engine.dialect.name):
            tx.execute(statement)
        tx.execute(_RECORD, version=version, oldest_code=migration.oldest_code)
    return len(missing)


def _usable_version(tx: Transaction) -> int:
    if not tx.engine.has_table(tx, f"{tx.prefix}schema"):
        return 0
    ((version, oldest_code),) = tx.rows(_VERSION)
    if (oldest_code or 0) > len(MIGRATIONS):
        raise DatabaseError(
            f"{tx.engine.label}: its schema is at version {version}, which this queuety is too "
            f"old to use (it knows {len(MIGRATIONS)}, and needs {oldest_code}); upgrade queuety"
        )
    return int(version or 0)
