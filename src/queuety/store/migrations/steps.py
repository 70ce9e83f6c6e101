"""The steps that a migration is made of.

Each step can tell whether it is done, so an interrupted migration goes on where it stopped. Steps
only add, since older code keeps running during a deploy. Dispatching must work without the slow
steps: a web request does not wait for them.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from sqlalchemy import Select, TableClause, Update, column, literal_column, select, table, update

from queuety.store.db.database import Database
from queuety.store.db.transaction import Transaction
from queuety.store.engines.base import Engine, Index
from queuety.store.engines.server_base import ServerEngine
from queuety.store.jobs import locks
from queuety.store.sql.expressions import OneOf, Param
from queuety.store.sql.tables import PREFIX

SMALL_TABLE = 10_000  # rows. Any step on such a table takes only a moment

_ROWS_AT_ONCE = 2_000
_LONGEST_REST = 0.05


class Step(ABC):
    @abstractmethod
    def statements(self, engine: Engine) -> Sequence[str]:
        """As `migrate --sql` prints them, but with the default prefix."""

    def for_small_table(self, engine: Engine) -> Sequence[str]:
        """Statements that can run in a transaction, and may lock their table meanwhile."""
        return self.statements(engine)

    @abstractmethod
    def is_done(self, tx: Transaction) -> bool: ...

    def apply(self, tx: Transaction) -> None:
        for statement in self.for_small_table(tx.engine):
            tx.engine.alter(tx, tx.engine.with_table_names(statement))


class SlowStep(Step):
    """Its time grows with its table. `apply` is only for a small table."""

    table: str

    def has_small_table(self, tx: Transaction) -> bool:
        return not (
            tx.engine.has_table(tx, _named(tx, self.table))
            and tx.rows(_past_small(self.table), most=SMALL_TABLE)
        )

    @abstractmethod
    def apply_online(self, database: Database) -> Iterator[str]:
        """While the table is in use. Yield how far it has come. If it is `Busy`, call it again."""


@dataclass
class CreateTables(Step):
    create: Callable[[Engine], Sequence[str]]
    last_table: str

    def statements(self, engine: Engine) -> Sequence[str]:
        return self.create(engine)

    def is_done(self, tx: Transaction) -> bool:
        return tx.engine.has_table(tx, _named(tx, self.last_table))

    def apply(self, tx: Transaction) -> None:
        for statement in self.statements(tx.engine):  # nobody can be using a new table
            tx.cursor.execute(tx.engine.with_table_names(statement))


@dataclass
class AddColumn(Step):
    """It may be NULL, and has no default, so no database rewrites the table for it."""

    table: str
    name: str
    type: str

    def statements(self, engine: Engine) -> Sequence[str]:
        return [engine.add_column(self.table, self.name, self.type)]

    def is_done(self, tx: Transaction) -> bool:
        return tx.engine.has_column(tx, _named(tx, self.table), self.name)


@dataclass
class AddIndex(SlowStep):
    table: str
    index: Index

    def statements(self, engine: Engine) -> Sequence[str]:
        return engine.add_index(self.table, self.index, online=True)

    def is_done(self, tx: Transaction) -> bool:
        name = _named(tx, f"{self.table}_{self.index.name}")
        is_wanted = bool(self.statements(tx.engine))
        return not is_wanted or tx.engine.has_index(tx, _named(tx, self.table), name)

    def for_small_table(self, engine: Engine) -> Sequence[str]:
        return engine.add_index(self.table, self.index, online=False)

    def apply_online(self, database: Database) -> Iterator[str]:
        engine = database.engine
        if isinstance(engine, ServerEngine):
            statements = [*map(engine.with_table_names, self.statements(engine))]
            with database.translating_errors():
                engine.build_index(statements, lambda: database.read(self.is_done))
        else:  # SQLite cannot write anything else meanwhile
            database.write(lambda tx: None if self.is_done(tx) else self.apply(tx))
        yield from ()

    def __str__(self) -> str:
        return f"building the index {self.index.name} of {self.table}"


@dataclass
class Backfill(SlowStep):
    """Sets a column to `value` in the rows that `where` finds, after which it must not find them.

    Both are SQL. Older code may add more such rows afterwards.
    """

    table: str
    name: str
    value: str
    where: str

    def statements(self, engine: Engine) -> Sequence[str]:
        return [f"UPDATE {self.table} SET {self.name} = {self.value} WHERE {self.where}"]

    def is_done(self, tx: Transaction) -> bool:
        """A big table would take too long to tell."""
        if not tx.engine.has_column(tx, _named(tx, self.table), self.name):
            return False
        return self.has_small_table(tx) and not tx.rows(self._unfilled.limit(1))

    def apply_online(self, database: Database) -> Iterator[str]:
        after, rows = 0, 0
        while ids := database.read(self._next_ids, after):
            began = time.monotonic()
            if database.write(self._fill, ids):
                after, rows = ids[-1], rows + len(ids)
                yield f"{rows:,} rows so far"
            else:
                yield f"{rows:,} rows so far, and waiting for a row that is locked"
                time.sleep(_LONGEST_REST)
            time.sleep(min(time.monotonic() - began, _LONGEST_REST))  # others' turn, on SQLite

    def _next_ids(self, tx: Transaction, after: int) -> list[int]:
        return tx.column(_page(self.table), after=after, limit=_ROWS_AT_ONCE)

    def _fill(self, tx: Transaction, ids: list[int]) -> bool:
        """Return false if it had to leave some. Waiting for one row would hold up the others."""
        wanted = set(tx.column(self._unfilled_among, ids=ids))
        busy = locks.busy_rows(tx, _with_ids(self.table), wanted)
        if free := list(wanted - busy):
            tx.execute(self._update, ids=free)
        return not busy

    @cached_property
    def _unfilled(self) -> Select[Any]:
        return select(_with_ids(self.table).c.id).where(literal_column(f"({self.where})"))

    @cached_property
    def _unfilled_among(self) -> Select[Any]:
        return self._unfilled.where(OneOf(_with_ids(self.table).c.id, "ids"))

    @cached_property
    def _update(self) -> Update:
        rows = table(self.table, column("id"), column(self.name))
        values: dict[str, Any] = {self.name: literal_column(self.value)}
        return update(rows).where(OneOf(rows.c.id, "ids")).values(values)

    def __str__(self) -> str:
        return f"filling the column {self.name} of {self.table}"


def _named(tx: Transaction, name: str) -> str:
    return name.replace(PREFIX, tx.engine.prefix, 1)


@cache
def _with_ids(name: str) -> TableClause:
    return table(name, column("id"))


@cache
def _past_small(name: str) -> Select[Any]:
    return select(literal_column("1")).select_from(table(name)).limit(1).offset(Param("most"))


@cache
def _page(name: str) -> Select[Any]:
    ids = _with_ids(name).c.id
    return select(ids).where(ids > Param("after")).order_by(ids).limit(Param("limit"))
