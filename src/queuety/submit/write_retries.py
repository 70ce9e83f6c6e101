"""Writes that failed with no caller to raise to. Each is kept until it succeeds or is raised.

A background thread tries them again. The transaction, attempt or process that made one waits for
it before ending, and fails if it is still not stored.
"""

import logging
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy

from queuety.model.current_job import current_job
from queuety.model.errors import DatabaseError, DispatchError, QueuetyError, TimeoutException
from queuety.model.text import plural
from queuety.submit.poller import Poller
from queuety.submit.sinks import Sink

log = logging.getLogger("queuety")

MOST_WRITES = 10_000
MOST_BYTES = 64 << 20

_PAUSE_SECONDS = 0.1
_LOCK_SECONDS = 0.5  # the wait for a lock in each try; short, so that giving up is quick
_MOST_NAMED = 5


class Write(ABC):
    """Something to store on behalf of a dispatch."""

    size = 0  # in bytes

    def __init__(self, name: str, sink: Sink) -> None:
        self.name = name
        self.sink = sink
        self.made_by = current_job()
        self.made_at = time.monotonic()
        self.error: Exception | None = None  # of the last try
        self.lock = threading.RLock()
        self.is_being_stored = False  # the lock would not keep a signal handler from doing it again

    @abstractmethod
    def store(self, max_wait: float | None) -> object:
        """Wait that long for a lock, or else for the database's timeout. Must be safe to repeat."""

    @property
    def waits_for_rows(self) -> bool:
        """Whether it can be locked out while the database takes other writes."""
        return True

    @property
    def may_store_here(self) -> bool:
        """Whether this thread may store it now."""
        return True

    @property
    def is_for_any_thread(self) -> bool:
        """False if it belongs to one thread's open transaction."""
        return True

    def drop(self) -> None:
        """It is stored, or never will be."""
        if _by_process:
            _retry_list().remove(self)

    @property
    def is_kept(self) -> bool:
        return bool(_by_process) and self in _retry_list().writes

    @property
    def may_succeed(self) -> bool:
        return isinstance(self.error, DatabaseError) and self.error.is_temporary

    def give_up(self) -> bool:
        """Drop it if it is still kept, and return whether it was."""
        with self.lock:  # a try on another thread may be about to succeed
            if was_kept := self.is_kept:
                self.drop()
            return was_kept

    def store_or_keep(self) -> None:
        """Raise only an interrupt, such as Ctrl-C."""
        with self.lock:
            outage = _retry_list().outages.get(self.sink) if _by_process else None
            if outage and self.is_for_any_thread:  # or each of a thousand would wait in vain
                self.keep(outage)
                return
            try:
                self.store(None)
            except BaseException as error:
                self.keep_after(error)

    def keep_after(self, error: BaseException) -> None:
        """For a try that has just failed. An interrupt is raised again."""
        if not isinstance(error, QueuetyError | Warning) or isinstance(error, TimeoutException):
            # On a caller's connection, nothing tells whether the interrupted write took effect.
            self.keep(DatabaseError("it was interrupted", is_temporary=self.is_for_any_thread))
            raise error
        self.keep(error)
        if self.may_succeed:
            log.warning("%s is not stored yet, and will be tried again: %s", self.name, str(error))
        else:
            log.error("%s cannot be stored, which will be raised: %s", self.name, str(error))

    def keep(self, error: Exception) -> None:
        self.error = copy(error)  # with no traceback, whose frames may hold other jobs
        _retry_list().add(self)
        _retrying.start()
        note_unstored()


class _RetryList:
    """Of one process."""

    def __init__(self) -> None:
        self.writes: dict[Write, None] = {}  # in the order that they were kept
        self.size = 0
        self.outages: dict[Sink, DatabaseError] = {}  # where the last try got no answer
        # Those that are kept only to be raised as the process exits. They count toward no bound.
        self.failed: dict[Write, None] = {}
        self.unnamed_failures = 0

    def add(self, write: Write) -> None:
        if write not in self.writes:
            self.writes[write] = None
            self.size += write.size
        error = write.error
        if isinstance(error, DatabaseError) and not error.is_refusal and _is_retried(write):
            self.outages[write.sink] = error
        elif not (write.may_succeed or write.made_by.id) and write.is_for_any_thread:
            self._note_failure(write)

    def remove(self, write: Write) -> None:
        self.failed.pop(write, None)
        if self.writes.pop(write, False) is None:
            self.size -= write.size
            self.outages.pop(write.sink, None)

    def _note_failure(self, write: Write) -> None:
        self.failed[write] = None
        self.size, write.size = self.size - write.size, 0
        for oldest in [*self.failed][:-_MOST_NAMED]:
            self.unnamed_failures += 1
            oldest.drop()


_by_process: dict[int, _RetryList] = {}  # a forked child never stores its parent's
on_unstored: list[Callable[[], object]] = []


def note_unstored() -> None:
    """Call this when a dispatch is left for another thread to store."""
    for hook in on_unstored:
        hook()


def kept_writes() -> list[Write]:
    return [*_retry_list().writes] if _by_process else []


def require_room(name: str) -> None:
    if not _by_process:
        return
    count = len((kept := _retry_list()).writes) - len(kept.failed)
    if count >= MOST_WRITES or kept.size >= MOST_BYTES:
        raise DatabaseError(
            f"{name} was not dispatched, since {plural(count, 'earlier job')} of this process "
            f"could not be stored yet: {kept_writes()[-1].error}"
        )


def wait_for(writes: Sequence[Write]) -> QueuetyError | None:
    """Up to the database's timeout. Return an error that names those that are still kept."""
    _keep_trying(writes)
    unstored = [it for it in writes if it.is_kept]
    return failure_of(unstored) if unstored else None


def store_or_raise(writes: Sequence[Write]) -> None:
    """As `wait_for`, but drop those and raise the error."""
    try:
        _keep_trying(writes)
    finally:
        unstored = [it for it in writes if it.give_up()]
    if unstored:
        raise failure_of(unstored)


def failure_of(unstored: Sequence[Write]) -> QueuetyError:
    counts = Counter(write.name for write in unstored)
    names = [f"{it} ({count:,} times)" if count > 1 else it for it, count in counts.items()]
    named = ", ".join(names[:_MOST_NAMED])
    if others := len(names[_MOST_NAMED:]):
        named += f" and {plural(others, 'other')}"
    if _retry_list().unnamed_failures and not unstored[0].made_by.id:
        named += f", and {plural(_retry_list().unnamed_failures, 'earlier job')},"
    cause = unstored[0].error
    kind = DatabaseError if isinstance(cause, DatabaseError) else DispatchError
    error = kind(f"{named} could not be stored: {cause}")
    error.__cause__ = cause
    return error


def _retry_list() -> _RetryList:
    return _by_process.get(os.getpid()) or _by_process.setdefault(os.getpid(), _RetryList())


def _keep_trying(writes: Sequence[Write]) -> None:
    began = time.monotonic()
    while True:
        _try_each([it for it in writes if it.may_store_here], began)
        if not any(it.is_kept and it.may_succeed and _has_time(it, began) for it in writes):
            return
        time.sleep(_PAUSE_SECONDS)


def _has_time(write: Write, began: float) -> bool:
    return time.monotonic() - began < write.sink.timeout


def _try_each(writes: Sequence[Write], waiting_since: float = math.inf) -> None:
    """In order, skipping those whose database has just failed to answer."""
    down: set[Sink] = set()
    for write in writes:
        if write.sink not in down and not _try(write) and write.may_succeed:
            is_down = write.sink in _retry_list().outages and not write.waits_for_rows
            if is_down or not _has_time(write, waiting_since):
                down.add(write.sink)


def _try(write: Write) -> bool:
    """Return whether it is stored."""
    with write.lock:
        if write.is_kept and write.may_succeed and not write.is_being_stored:
            try:
                write.store(_LOCK_SECONDS)
            except TimeoutException:
                raise
            except Exception as error:
                _retry_list().outages.pop(write.sink, None)
                write.error = copy(error)
                _retry_list().add(write)
        return not write.is_kept


def _is_retried(write: Write) -> bool:
    return write.may_succeed and write.is_for_any_thread


def _to_retry() -> list[Write]:
    return [*filter(_is_retried, kept_writes())]


_retrying = Poller(lambda: bool(_to_retry()), lambda: _try_each(_to_retry()), _PAUSE_SECONDS)
