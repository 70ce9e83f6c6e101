"""What the store asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from threading import Event
from typing import Any, ClassVar

from sqlalchemy import Dialect, Insert, TableClause

from queuety.store.transaction import Transaction

# The values of a new job's row. They are followed by its time, if it has one, and its delay.
NEW_JOB_COLUMNS = (
    *("state", "queue", "priority", "handler", "max_attempts", "resolved", "waiting_on"),
    *("unique_key", "unique_until_start", "owner_kind", "owner_id", "options", "payload"),
)
NewJob = tuple[object, ...]


class Engine(ABC):
    dialect: ClassVar[Dialect]
    error: ClassVar[type[Exception]]
    begin_read: ClassVar[str]
    begin_write: ClassVar[str]

    label: str  # names the database in messages, so holds no password
    lock_timeout: float

    @abstractmethod
    def connect(self) -> Any:
        """A DB-API connection that begins no transaction by itself."""

    @abstractmethod
    def borrow(self, connection: object) -> AbstractContextManager[Any]:
        """A cursor in the caller's transaction. If the block raises, what it wrote is undone."""

    @abstractmethod
    def is_contention(self, error: Exception) -> bool:
        """Whether a transaction failed only because of another, and so may be run again."""

    @abstractmethod
    def describe_lock_timeout(self) -> str: ...

    @abstractmethod
    def list_parameter(self, values: list[Any]) -> object:
        """A list in the form that `OneOf` takes."""

    @abstractmethod
    def insert_jobs(self, tx: Transaction, rows: Sequence[NewJob]) -> list[int]:
        """Insert the rows, many to a statement, and return their ids in order."""

    @abstractmethod
    def insert_if_absent(self, table: TableClause, *columns: str) -> Insert:
        """An insert of these parameters that does nothing where their key exists."""

    @abstractmethod
    def has_table(self, tx: Transaction, name: str) -> bool: ...

    @abstractmethod
    def watch(self, changed: Callable[[], None], stop: Event) -> None:
        """Call `changed` soon after there may be new work, until told to stop."""
