"""Finding out how the transaction of a SQLAlchemy session or connection ends."""

import sys
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, event

from queuety.model.framework import FollowTransaction, TransactionEnd

Report = Callable[[TransactionEnd], object]


def transaction_of(given: Any) -> FollowTransaction | None:
    """None for any other kind of connection, which does not tell."""
    orm = sys.modules.get("sqlalchemy.orm")
    if orm and isinstance(given, orm.Session | orm.scoped_session):
        session = given() if isinstance(given, orm.scoped_session) else given
        return lambda report: _Follower(session.connection(), report).to_the_end_of(session)
    if isinstance(given, Connection):
        return lambda report: _Follower(given, report).to_the_commit_of(given)
    return None


class _Follower:
    """It reports once. SQLAlchemy does not let a listener remove itself."""

    def __init__(self, connection: Connection, report: Report) -> None:
        self._report: Report | None = report
        self._later_savepoints = 0
        self._has_committed = False
        if not connection.in_transaction():
            connection.begin()
        event.listen(connection, "savepoint", self._on_savepoint)
        event.listen(connection, "release_savepoint", self._on_release)
        event.listen(connection, "rollback_savepoint", self._on_savepoint_rollback)
        event.listen(connection, "rollback", lambda *_: self._end())

    def to_the_commit_of(self, connection: Connection) -> None:
        def commit(*_: object) -> None:
            if self._report:
                connection.connection.commit()  # this event comes just before the commit
                self._has_committed = True
                self._end()

        event.listen(connection, "commit", commit)

    def to_the_end_of(self, session: Any) -> None:
        outermost = session.get_transaction()

        def note_commit(*_: object) -> None:
            self._has_committed = not session.in_nested_transaction()

        def note_end(_: object, transaction: object) -> None:
            if transaction is outermost:
                self._end()

        event.listen(session, "after_commit", note_commit)
        event.listen(session, "after_transaction_end", note_end)

    def _on_savepoint(self, *_: object) -> None:
        self._later_savepoints += 1

    def _on_release(self, *_: object) -> None:
        self._later_savepoints = max(self._later_savepoints - 1, 0)

    def _on_savepoint_rollback(self, *_: object) -> None:
        if not self._later_savepoints:
            self._end()
        self._on_release()

    def _end(self) -> None:
        report, self._report = self._report, None
        if report:
            report(TransactionEnd.COMMITTED if self._has_committed else TransactionEnd.ROLLED_BACK)
