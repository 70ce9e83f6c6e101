"""One transaction, ours or the caller's, which every function of the store is given."""

from collections.abc import Callable, Collection, Container
from typing import Any, Literal, TypeVar

from sqlalchemy import select

from queuety.store.db.quota import Quota
from queuety.store.engines.base import Engine
from queuety.store.sql.expressions import now
from queuety.store.sql.statement_runner import StatementRunner

T = TypeVar("T")

_NOW = select(now)


class Busy(Exception):
    """Another transaction has a row that this one needs. It lets go of its own, and starts over."""


# All but the last two go by the id of their job.
RowKind = Literal["outcome", "progress", "step", "job", "run", "batch"]
RowKey = tuple[RowKind, int]


class RowFilter:
    """Which rows a worker's transaction leaves out, because one of them would make it fail."""

    def __init__(self, left_out: Collection[RowKey], only: Container[RowKey] | None = None) -> None:
        self.left_out = left_out
        self.taken: dict[RowKey, None] = {}  # in the order in which each was last taken
        self._only = only

    def takes(self, key: RowKey) -> bool:
        if is_taken := key not in self.left_out and (self._only is None or key in self._only):
            self.taken[key] = self.taken.pop(key, None)
        return is_taken


class Transaction(StatementRunner):
    def __init__(
        self,
        engine: Engine,
        cursor: Any,
        clock_offset: int,
        is_borrowed: bool = False,
        commits_itself: bool = False,
    ) -> None:
        super().__init__(engine, cursor, clock_offset, is_borrowed, commits_itself)
        self.engine = engine
        self.keyring = engine.keyring
        self.wakes_workers = False  # as it commits, since they may have new work
        self.wakes_readers = False  # likewise, since a stream has grown or ended
        self.uncommitted: str | None = None  # the token under which the jobs that it adds wait
        self.new_job_ids: list[int] | None = None  # of those that it adds, if anyone wants them
        self.run_storage: object = None  # the workflow runs that it has locked
        self.row_filter: RowFilter | None = None
        self.quota = Quota()
        self.has_left_a_locked_dependent = False  # for a worker to cancel
        self.limit_locks: set[str] = set()  # the names of those that it has
        self.limits_to_review: set[str] | None = None  # None unless it reviews wait lists itself
        self.has_counted_starts = False
        # An exchange finds these out at no cost, and so saves the statements that would look.
        self.may_have_fair_jobs = self.may_have_throttles = True

    def allowed(self, kind: RowKind, rows: list[T], id_of: Callable[[T], int]) -> list[T]:
        """Those of the rows that this transaction may work on."""
        if (row_filter := self.row_filter) is None:
            return rows
        return [row for row in rows if row_filter.takes((kind, id_of(row)))]

    def left_out(self, kind: RowKind) -> list[int]:
        keys = self.row_filter.left_out if self.row_filter else ()
        return [row_id for its_kind, row_id in keys if its_kind == kind]

    def now(self) -> int:
        """The database's time, as it is stored."""
        return int(self.scalar(_NOW))
