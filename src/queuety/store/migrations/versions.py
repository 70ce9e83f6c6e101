"""The numbered migrations, and which of them a database lacks."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from queuety.model.errors import SchemaTooNew
from queuety.store.db.transaction import Transaction
from queuety.store.migrations import (
    m001_jobs,
    m002_workers_and_cancellations,
    m003_flow_control,
    m004_encryption,
    m005_steps,
    m006_output,
)
from queuety.store.migrations.steps import CreateTables, Step
from queuety.store.sql.tables import schema


class Migration(NamedTuple):
    steps: Sequence[Step]
    oldest_code: int  # code that knows this many migrations can still use the result


MIGRATIONS = [
    Migration([CreateTables(m001_jobs.statements, schema.name)], oldest_code=1),
    Migration(m002_workers_and_cancellations.STEPS, oldest_code=1),
    Migration(m003_flow_control.STEPS, oldest_code=1),
    Migration(m004_encryption.STEPS, oldest_code=1),
    Migration(m005_steps.STEPS, oldest_code=1),
    Migration(m006_output.STEPS, oldest_code=1),
]

Pending = dict[int, Sequence[Step]]  # the versions that are not recorded, and their steps to do

_VERSION = select(func.max(schema.c.version), func.max(schema.c.oldest_code))


def has_tables(tx: Transaction) -> bool:
    return tx.engine.has_table(tx, f"{tx.engine.prefix}schema")


def pending(tx: Transaction) -> Pending:
    is_set_up = has_tables(tx)
    tx.engine.check_location(tx)  # second, so that it sees any tables that were found
    if not is_set_up:
        return everything()
    version = usable_version(tx)
    return {
        number: [step for step in migration.steps if not step.is_done(tx)]
        for number, migration in enumerate(MIGRATIONS[version:], version + 1)
    }


def everything() -> Pending:
    return {number: migration.steps for number, migration in enumerate(MIGRATIONS, 1)}


def usable_version(tx: Transaction) -> int:
    ((version, oldest_code),) = tx.rows(_VERSION)
    if (oldest_code or 0) > len(MIGRATIONS):
        raise SchemaTooNew(
            f"{tx.engine.label}: its schema is at version {version}, which this queuety is too "
            f"old to use (it knows {len(MIGRATIONS)}, and needs {oldest_code}); upgrade queuety"
        )
    return max(int(version or 0), 0)


def record_statement(version: int) -> str:
    return f"INSERT INTO {schema.name} VALUES ({version}, {MIGRATIONS[version - 1].oldest_code})"
