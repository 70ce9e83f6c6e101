"""Tying a `PendingJob` to the `atomic()` block in which it was made.

Django has no hook before a commit, and none for a rollback. So those methods are wrapped, on each
connection on which a job is dispatched inside a transaction.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper


def in_transaction(connection: BaseDatabaseWrapper) -> bool:
    return connection.connection is not None and not connection.autocommit


class AtomicBlock:
    """One job's place in a transaction. For a job made outside any, it is never open."""

    def __init__(
        self, connection: BaseDatabaseWrapper, before_commit: Callable[[], object]
    ) -> None:
        self.before_commit = before_commit
        self.inner: list[str] = []  # the savepoints made since, and not yet released
        self.was_rolled_back = False
        self._connection = connection
        self._open_blocks = _open_blocks_of(connection) if in_transaction(connection) else {}
        if in_transaction(connection):
            self._open_blocks[self] = None

    @property
    def is_open(self) -> bool:
        return self in self._open_blocks

    @property
    def is_current(self) -> bool:
        here = connections[self._connection.alias]
        if not self.is_open:
            return self.was_rolled_back or not in_transaction(here)
        return here is self._connection and not self.inner

    def release(self) -> bool:
        self._open_blocks.pop(self, None)
        return not self.was_rolled_back


_Blocks = dict[AtomicBlock, None]  # in the order that they were made


def _open_blocks_of(connection: Any) -> _Blocks:
    if "queuety_blocks" not in vars(connection):
        connection.queuety_blocks = {}
        for name, wrapper in _WRAPPERS.items():
            setattr(connection, name, partial(wrapper, connection, getattr(connection, name)))
    blocks: _Blocks = connection.queuety_blocks
    return blocks


def _commit(connection: Any, commit: Callable[[], None]) -> None:
    connection.validate_no_atomic_block()
    try:
        for block in list(connection.queuety_blocks):
            block.before_commit()
    except BaseException:
        connection.rollback()  # the data must not be there without its job
        raise
    commit()
    connection.queuety_blocks.clear()


def _roll_back(connection: Any, undo: Callable[..., None], *savepoint: str) -> None:
    for block in list(connection.queuety_blocks):
        if not (savepoint and savepoint[0] in block.inner):
            block.was_rolled_back = True
            block.release()
    undo(*savepoint)


def _make_savepoint(connection: Any, make: Callable[[], str | None]) -> str | None:
    savepoint = make()
    for block in list(connection.queuety_blocks) if savepoint else ():
        block.inner.append(savepoint)
    return savepoint


def _release_savepoint(connection: Any, release: Callable[[str], None], savepoint: str) -> None:
    release(savepoint)
    for block in list(connection.queuety_blocks):
        del block.inner[block.inner.index(savepoint) if savepoint in block.inner else 0 :]


_WRAPPERS: dict[str, Callable[..., object]] = {
    "commit": _commit,
    "savepoint": _make_savepoint,
    "savepoint_commit": _release_savepoint,
    **dict.fromkeys(["rollback", "savepoint_rollback", "close"], _roll_back),
}
