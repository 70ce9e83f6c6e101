"""Emptying a test's database."""

from sqlalchemy import TableClause, delete

from queuety.store.db.transaction import Transaction
from queuety.store.migrations.versions import has_tables
from queuety.store.sql import tables

# A worker that is still running would report the loss of its row.
_KEPT = (tables.schema.name, tables.workers.name)
_DELETES = [
    delete(table)
    for table in vars(tables).values()
    if isinstance(table, TableClause) and table.name not in _KEPT
]
_KEPT_KEYS = delete(tables.unique_keys).where(tables.unique_keys.c.kept_until.is_not(None))


def empty(tx: Transaction) -> None:
    for statement in _DELETES if has_tables(tx) else ():
        tx.execute(statement)


def forget_kept_keys(tx: Transaction) -> None:
    """Those of `unique_for`, which outlast their jobs."""
    tx.execute(_KEPT_KEYS)
