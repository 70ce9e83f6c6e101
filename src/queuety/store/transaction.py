"""Running statements on one connection, ours or the caller's."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from sqlalchemy import ClauseElement, Dialect

from queuety.store.tables import PREFIX

if TYPE_CHECKING:
    from queuety.store.engines.base import Engine

T = TypeVar("T")


@lru_cache(maxsize=1024)
def compiled(statement: ClauseElement, dialect: Dialect, prefix: str) -> str:
    text = statement.compile(dialect=dialect, compile_kwargs={"literal_binds": True})
    return str(text).replace(PREFIX, prefix)


class Transaction:
    def __init__(self, engine: "Engine", cursor: Any, prefix: str, clock_offset: int) -> None:
        self.engine = engine
        self.cursor = cursor
        self.prefix = prefix
        self.clock_offset = clock_offset

    def execute(self, statement: ClauseElement, /, **params: object) -> int:
        """Run a statement and return how many rows it matched."""
        self.cursor.execute(self.text(statement), self._bound(params))
        return int(self.cursor.rowcount)

    def execute_many(self, statement: ClauseElement, each: Iterable[Mapping[str, object]]) -> None:
        if params := [self._bound(one) for one in each]:
            self.cursor.executemany(self.text(statement), params)

    def rows(self, statement: ClauseElement, /, **params: object) -> list[Any]:
        self.execute(statement, **params)
        return list(self.cursor.fetchall())

    def column(self, statement: ClauseElement, /, **params: object) -> list[Any]:
        return [row[0] for row in self.rows(statement, **params)]

    def scalar(self, statement: ClauseElement, /, **params: object) -> Any:
        return next(iter(self.column(statement, **params)), None)

    def structs(self, kind: type[T], statement: ClauseElement, /, **params: object) -> list[T]:
        """Rows as structs whose fields are in the order of the columns."""
        rows = self.rows(statement, **params)
        return msgspec.convert(rows, list[kind], strict=False)  # type: ignore[valid-type]

    def text(self, statement: ClauseElement) -> str:
        return compiled(statement, self.engine.dialect, self.prefix)

    def _bound(self, params: Mapping[str, object]) -> dict[str, object]:
        as_list = self.engine.list_parameter
        bound = {key: as_list(it) if isinstance(it, list) else it for key, it in params.items()}
        bound["clock_offset"] = self.clock_offset
        return bound
