"""The few pieces that statements need beyond SQLAlchemy Core. Each engine spells them its way.

Statements are built once, compiled once for each database, and run on the driver's own cursor.
That is what lets the same code run on a connection borrowed from the caller.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec import json
from sqlalchemy import ClauseElement, ColumnElement, Integer, TableClause, column, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

S = TypeVar("S", bound=ClauseElement)

HOT: set[ClauseElement] = set()


def those_wanted(*conditions: tuple[bool, ColumnElement[bool]]) -> list[ColumnElement[bool]]:
    """For a statement that has a variant for each set of filters."""
    return [condition for is_wanted, condition in conditions if is_wanted]


def least(indexed: ColumnElement[Any], *conditions: ColumnElement[bool]) -> ColumnElement[Any]:
    """As `min`, for which PostgreSQL reads every row if its statistics say the table is empty."""
    return select(indexed).where(*conditions).order_by(indexed).limit(1).scalar_subquery()


def greatest(indexed: ColumnElement[Any]) -> ColumnElement[Any]:
    """As `max`; see `least`. The column must have no NULL, since that may sort highest."""
    return select(indexed).order_by(indexed.desc()).limit(1).scalar_subquery()


class Param(ColumnElement[Any]):
    """A value given each time the statement runs. Every other value is written into its text."""

    inherit_cache = False
    type = Integer()

    def __init__(self, name: str) -> None:
        self.param_name = name


class Blob(Param):
    """A parameter that is bytes, or None."""

    inherit_cache = False


class OneOf(ColumnElement[bool]):
    """`column IN (...)` for a list parameter, with one text for lists of any length."""

    inherit_cache = False

    def __init__(self, column: Any, name: str) -> None:
        self.column = column
        self.values = Param(name)


class OneOfWhere(OneOf):
    """With a further condition. Unlike an AND, it lets an engine see which index to insist on."""

    inherit_cache = False

    def __init__(self, column: Any, name: str, condition: ColumnElement[bool]) -> None:
        super().__init__(column, name)
        self.parts = (OneOf(column, name), condition)


class EqualsAsRange(ColumnElement[bool]):
    """`column = value` for an integer, spelt so that no planner drops the column from ORDER BY."""

    inherit_cache = False

    def __init__(self, column: Any, name: str) -> None:
        self.column = column
        self.value = Param(name)


class Sparse(ColumnElement[int]):
    """A column as one of its partial indexes has it: only for the rows that belong there.

    An engine with no partial indexes keeps a generated column of this name, and indexes that.
    """

    inherit_cache = False
    type = Integer()

    def __init__(self, column: Any, name: str) -> None:
        self.column = column
        self.generated = name

    @property
    def _from_objects(self) -> list[Any]:
        return [self.column.table]


class Given(TableClause):
    """Rows that come with a statement as its parameter `given`, so that one serves any number.

    Each column has whole numbers (`int`) or hashes (`str`). Pass the rows through `as_given`.
    """

    inherit_cache = False

    def __init__(self, **kinds: type) -> None:
        super().__init__("given", *(column(name, Integer) for name in kinds))
        self.kinds = kinds


def as_given(rows: Sequence[Sequence[int | str | None]]) -> str:
    return json.encode(rows).decode()


class Clock(ColumnElement[int]):
    """The database's own time."""

    inherit_cache = False
    type = Integer()


@compiles(Param)
def _placeholder(element: Param, compiler: SQLCompiler, **options: Any) -> str:
    name = element.param_name
    return f":{name}" if compiler.dialect.paramstyle == "named" else f"%({name})s"


@compiles(OneOfWhere)
def _both(element: OneOfWhere, compiler: SQLCompiler, **options: Any) -> str:
    return " AND ".join(f"({compiler.process(part, **options)})" for part in element.parts)


@compiles(EqualsAsRange)
def _range_of_one(element: EqualsAsRange, compiler: SQLCompiler, **options: Any) -> str:
    # MariaDB would take BETWEEN for an equality, and sort all the rows.
    column, value = (compiler.process(it, **options) for it in (element.column, element.value))
    return f"({column} > {value} - 1 AND {column} <= {value})"


@compiles(Sparse)
def _whole_column(element: Sparse, compiler: SQLCompiler, **options: Any) -> str:
    return compiler.process(element.column, **options)


# The only wall clock. Every statement is given `clock_offset`, which is 0 outside tests.
now = Clock() + Param("clock_offset")


def hot(statement: S) -> S:
    """Let an engine keep its plan. Only for frequent statements of write transactions."""
    HOT.add(statement)
    return statement
