"""Running statements on one connection, ours or the caller's."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from sqlalchemy import ClauseElement, Insert

if TYPE_CHECKING:
    from queuety.store.engines.base import Engine

T = TypeVar("T")


class Busy(Exception):
    """Another transaction has a row that this one needs. It lets go of its own, and starts over."""


class Transaction:
    def __init__(
        self,
        engine: "Engine",
        cursor: Any,
        clock_offset: int,
        is_borrowed: bool = False,
        commits_itself: bool = False,
    ) -> None:
        self.engine = engine
        self.cursor = cursor
        self.clock_offset = clock_offset
        self.is_borrowed = is_borrowed  # so it may last long, and see the past
        self.commits_itself = commits_itself  # with its one statement
        self.has_news = False  # for idle workers
        self.uncommitted: str | None = None  # the token under which the jobs that it adds wait
        self.books: object = None  # the workflows' runs that it has locked

    def execute(self, statement: ClauseElement, /, **params: object) -> int:
        """Run a statement and return how many rows it matched."""
        return int(self._run(statement, params).rowcount)

    def add(self, statement: Insert, /, **params: object) -> int:
        """Insert one row, and return its id."""
        return self.engine.insert_row(self, statement, params)

    def execute_many(self, statement: ClauseElement, each: Iterable[Mapping[str, object]]) -> None:
        if params := [*map(self._bound, each)]:
            self.engine.execute_many(self.cursor, self.engine.text_for(self, statement), params)

    def send(self, statement: ClauseElement, /, **params: object) -> None:
        """As `execute`, without waiting for the answer."""
        self.execute_many(statement, [params])

    def rows(self, statement: ClauseElement, /, **params: object) -> list[Any]:
        return list(self._run(statement, params).fetchall())

    def column(self, statement: ClauseElement, /, **params: object) -> list[Any]:
        return [row[0] for row in self.rows(statement, **params)]

    def scalar(self, statement: ClauseElement, /, **params: object) -> Any:
        return next(iter(self.column(statement, **params)), None)

    def structs(self, kind: type[T], statement: ClauseElement, /, **params: object) -> list[T]:
        """Rows as structs whose fields are in the order of the columns."""
        rows = self.rows(statement, **params)
        return msgspec.convert(rows, list[kind], strict=False)  # type: ignore[valid-type]

    def text(self, statement: ClauseElement) -> str:
        return self.engine.text(statement)

    def _run(self, statement: ClauseElement, params: Mapping[str, object]) -> Any:
        self.cursor.execute(self.engine.text_for(self, statement), self._bound(params))
        return self.cursor

    def _bound(self, params: Mapping[str, object]) -> dict[str, object]:
        adapt = self.engine.parameter
        return {key: adapt(it) for key, it in params.items()} | {"clock_offset": self.clock_offset}
