"""Django's `atomic()` blocks: following those in which a job was dispatched or is drained."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, cast

from django.db import Error, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from queuety.model.errors import DatabaseError
from queuety.model.framework import FollowTransaction, TransactionEnd
from queuety.store.sink import DatabaseSink
from queuety.submit.sinks import real_sink

Report = Callable[[TransactionEnd], object]


def in_transaction(connection: Any) -> bool:
    is_ending = vars(connection).get("queuety_is_ending")
    return connection.connection is not None and not connection.autocommit and not is_ending


def open_transactions(queue_connection: BaseDatabaseWrapper | None) -> list[BaseDatabaseWrapper]:
    """This thread's connections whose transactions a job can join or wait for.

    With AUTOCOMMIT off, a connection that is only read from may never commit. So on any but the
    queue's own connection, only an `atomic()` block counts.
    """
    every = connections.all(initialized_only=True)
    begun = filter(in_transaction, every)
    return [it for it in begun if it is queue_connection or _is_in_a_block(it)]


def _is_in_a_block(connection: Any) -> bool:
    """Django clears `in_atomic_block` just before it commits the outermost block."""
    return bool(connection.in_atomic_block or vars(connection).get("queuety_is_committing"))


class _Listener:
    """It is told whether one connection's current block commits or rolls back."""

    def __init__(
        self,
        connection: Any,
        ended: Report,
        before_commit: Callable[[], object] | None = None,
    ) -> None:
        self.connection = connection
        self.ended = ended
        self.before_commit = before_commit
        self.inner: list[str] = []  # the savepoints made since, and not yet released
        self.ends_with_app_block = False  # since a test's own never commits
        _listeners_of(connection)[self] = None

    def leave(self) -> None:
        self.connection.queuety_listeners.pop(self, None)


class AtomicBlock:
    """The blocks that are open where a `PendingJob` is made. Made outside any, it is never open."""

    def __init__(
        self,
        find: Callable[[], Sequence[BaseDatabaseWrapper]],
        before_commit: Callable[[], object],
        rolled_back: Callable[[], object],
    ) -> None:
        def ended(end: TransactionEnd) -> None:
            if end is not TransactionEnd.COMMITTED:
                rolled_back()
            self.release()

        self._find = find
        self._listeners = [_Listener(it, ended, before_commit) for it in find()]

    @property
    def is_open(self) -> bool:
        return bool(self._listeners)

    @property
    def is_current(self) -> bool:
        is_narrower = any(it.inner for it in self._listeners)
        return not is_narrower and [it.connection for it in self._listeners] == self._find()

    def release(self) -> None:
        while self._listeners:
            self._listeners.pop().leave()


def elsewhere_than(queue_connection: BaseDatabaseWrapper | None) -> FollowTransaction | None:
    """If a job must wait for a transaction on another connection than the queue's own."""
    transactions = open_transactions(queue_connection)
    is_borrowed = queue_connection in transactions
    others = (it for it in transactions if it is not queue_connection)
    # On a connection of Django's, a job goes with the test's own transaction anyway.
    if any(not is_borrowed or _is_in_app_block(it) for it in others):
        return partial(_follow, transactions, queue_connection if is_borrowed else None)
    return None


def after_commit(call: Callable[[], object]) -> bool:
    def if_committed(end: TransactionEnd) -> None:
        if end is TransactionEnd.COMMITTED:
            call()

    apps: list[Any] = [it for it in open_transactions(None) if _is_in_app_block(it)]
    for connection in apps:
        if _is_in_a_test(connection):  # where `on_commit` would never call it
            _Listener(connection, if_committed).ends_with_app_block = True
        elif connection.commit_on_exit:
            connection.on_commit(call)
        else:  # AUTOCOMMIT is off
            _Listener(connection, if_committed)
    return bool(apps)


def _follow(transactions: Sequence[Any], borrowed: Any, report: Report) -> None:
    """Report the first rollback, or else the end of the last of them."""
    ends: list[TransactionEnd] = []
    apps = [it for it in transactions if _is_in_app_block(it)]

    def ended(end: TransactionEnd) -> None:
        if TransactionEnd.ROLLED_BACK in ends:
            return
        ends.append(end)
        if end is TransactionEnd.ROLLED_BACK:
            _report_rollback(borrowed, report)
        elif len(ends) == len(apps):
            report(TransactionEnd.IN_DOUBT if TransactionEnd.IN_DOUBT in ends else end)

    for connection in apps:
        _Listener(connection, ended).ends_with_app_block = _is_in_a_test(connection)
    if borrowed is None and (test := next(filter(_is_in_a_test, transactions), None)):
        _follow_the_test(test, report)
    if not apps:
        report(TransactionEnd.COMMITTED)


def _report_rollback(borrowed: Any, report: Report) -> None:
    """Not on the borrowed connection if that has failed: its own rollback will remove the job."""
    if borrowed is None or not in_transaction(borrowed) or is_usable(borrowed):
        report(TransactionEnd.ROLLED_BACK)
        return
    borrowed.queuety_is_ending = True
    try:
        report(TransactionEnd.ROLLED_BACK)
    finally:
        borrowed.queuety_is_ending = False


def is_usable(connection: Any) -> bool:
    """Django's `is_usable` would let some MySQL drivers connect again, outside the transaction."""
    try:
        with closing(connection.connection.cursor()) as cursor:
            cursor.execute("SELECT 1")
    except connection.Database.Error:
        return False
    return True


def _follow_the_test(connection: Any, report: Report) -> None:
    listener = _Listener(connection, lambda end: report(TransactionEnd.TEST_ENDED))
    listener.inner = _savepoints_of_the_app(connection)


def _is_in_a_test(connection: Any) -> bool:
    return any(block._from_testcase for block in connection.atomic_blocks[:1])


def _is_in_app_block(connection: Any) -> bool:
    return not _is_in_a_test(connection) or bool(_savepoints_of_the_app(connection))


def _savepoints_of_the_app(connection: Any) -> list[str]:
    """In a `TestCase`, the outermost of these stands for the app's transaction."""
    blocks = zip(connection.atomic_blocks[1:], connection.savepoint_ids, strict=False)
    return [savepoint for block, savepoint in blocks if savepoint and not block._from_testcase]


def _listeners_of(connection: Any) -> dict[_Listener, None]:
    """In the order that they were made."""
    if "queuety_listeners" not in vars(connection):
        connection.queuety_listeners = {}
        for name, wrapper in _WRAPPERS.items():
            setattr(connection, name, partial(wrapper, connection, getattr(connection, name)))
    listeners: dict[_Listener, None] = connection.queuety_listeners
    return listeners


def _end(
    connection: Any, listeners: Sequence[_Listener], end: TransactionEnd, *, is_complete: bool
) -> None:
    for listener in listeners:
        listener.leave()
    connection.queuety_is_ending = is_complete  # Django has yet to turn autocommit on again
    errors = []
    try:
        for listener in listeners:
            try:
                listener.ended(end)
            except Exception as error:  # such as an eager job's, and the rest must still be told
                errors.append(error)
    finally:
        connection.queuety_is_ending = False
    if errors:
        raise errors[0]


def _commit(connection: Any, commit: Callable[[], None]) -> None:
    connection.validate_no_atomic_block()
    try:
        connection.queuety_is_committing = True
        for listener in list(connection.queuety_listeners):
            if listener.before_commit:
                listener.before_commit()
    except BaseException:
        connection.rollback()  # the data must not be there without its job
        raise
    finally:
        connection.queuety_is_committing = False
    try:
        commit()
    except BaseException as error:
        if not (isinstance(error, Error) and is_usable(connection)):  # else it was refused
            _end(
                connection,
                [*connection.queuety_listeners],
                TransactionEnd.IN_DOUBT,
                is_complete=True,
            )
        raise
    _end(connection, [*connection.queuety_listeners], TransactionEnd.COMMITTED, is_complete=True)


def _roll_back(connection: Any, undo: Callable[..., None], *savepoint: str) -> None:
    listeners = [
        it for it in connection.queuety_listeners if not (savepoint and savepoint[0] in it.inner)
    ]
    try:
        undo(*savepoint)
    finally:
        _end(connection, listeners, TransactionEnd.ROLLED_BACK, is_complete=not savepoint)


def _make_savepoint(connection: Any, make: Callable[[], str | None]) -> str | None:
    savepoint = make()
    for listener in list(connection.queuety_listeners) if savepoint else ():
        listener.inner.append(savepoint)
    return savepoint


def _release_savepoint(connection: Any, release: Callable[[str], None], savepoint: str) -> None:
    release(savepoint)
    for listener in list(connection.queuety_listeners):
        del listener.inner[listener.inner.index(savepoint) if savepoint in listener.inner else 0 :]
    if not _is_in_app_block(connection):
        over = [it for it in connection.queuety_listeners if it.ends_with_app_block]
        try:
            _end(connection, over, TransactionEnd.COMMITTED, is_complete=False)
        except Error:  # an eager job's, which Django takes for its own, and so rolls back to this
            connection._savepoint(savepoint)
            raise


_WRAPPERS: dict[str, Callable[..., object]] = {
    "commit": _commit,
    "savepoint": _make_savepoint,
    "savepoint_commit": _release_savepoint,
    **dict.fromkeys(["rollback", "savepoint_rollback", "close"], _roll_back),
}


log = logging.getLogger("queuety")


@contextmanager
def around_a_job() -> Iterator[None]:
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block and not connection.needs_rollback:
                stack.enter_context(_savepoint(connection))
        yield


def is_in_a_jobs_block() -> bool:
    """The blocks around a `drain()` are not the job's own."""
    every: Sequence[Any] = connections.all(initialized_only=True)
    innermost = (it.atomic_blocks[-1] for it in every if it.atomic_blocks)
    return any(
        not (it._from_testcase or hasattr(it, "queuety_is_around_a_job")) for it in innermost
    )


@contextmanager
def for_a_step(connection: BaseDatabaseWrapper) -> Iterator[object]:
    with transaction.atomic(connection.alias):
        if connection.vendor == "sqlite":
            # It takes the write lock. A transaction that had read first would not wait for that.
            cast(DatabaseSink, real_sink()).open().write(lambda tx: None)
        yield connection.connection
        if connection.needs_rollback:  # `atomic()` would roll back in silence
            raise DatabaseError("the step's transaction was marked for rollback")


@contextmanager
def _savepoint(connection: Any) -> Iterator[None]:
    """It is rolled back only if it must be, since a worker keeps what a failed job wrote."""
    block: Any = transaction.atomic(connection.alias)
    # In a test, the job's own block is still the outermost one, and so may be `durable`.
    block._from_testcase = connection.atomic_blocks[-1]._from_testcase
    block.queuety_is_around_a_job = True
    with _uncounted(connection):
        block.__enter__()
    try:
        yield
    finally:
        if connection.needs_rollback or not is_usable(connection):
            connection.needs_rollback = True
            log.warning(
                "a job's database error broke the transaction around drain(), so what that attempt "
                "wrote to %r was rolled back; to keep it, put the failing query in atomic()",
                connection.alias,
            )
        with _uncounted(connection):
            block.__exit__(None, None, None)


@contextmanager
def _uncounted(connection: Any) -> Iterator[None]:
    """By `assertNumQueries`, like the rest of Queuety's own statements."""
    before, connection.force_debug_cursor = connection.force_debug_cursor, False
    try:
        yield
    finally:
        connection.force_debug_cursor = before
