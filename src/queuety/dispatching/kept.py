"""Writes that failed with no caller to raise to. Each is kept until it succeeds or is raised.

A background thread tries them again. The transaction, attempt or process that made one waits for
it before ending, and fails if it is still not stored.
"""

import logging
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy

from queuety.dispatching.polling import Poller
from queuety.dispatching.sinks import Sink
from queuety.model.current import current_job
from queuety.model.errors import DatabaseError, DispatchError, QueuetyError, TimeoutException
from queuety.model.text import plural

log = logging.getLogger("queuety")

MOST_WRITES = 10_000
MOST_BYTES = 64 << 20

_PAUSE_SECONDS = 0.1
_LOCK_SECONDS = 0.5  # that each try waits for a lock, so that whoever waits for it can give up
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

    @abstractmethod
    def store(self, patience: float | None) -> object:
        """Wait that long for a lock, or else for the database's timeout. Must be safe to repeat."""

    @property
    def waits_for_rows(self) -> bool:
        """Whether it can be locked out while the database takes other writes."""
        return True

    @property
    def is_due_here(self) -> bool:
        """Whether this thread may store it now."""
        return True

    @property
    def is_for_any_thread(self) -> bool:
        """Rather than for the one whose transaction it belongs to."""
        return True

    def drop(self) -> None:
        """It is stored, or never will be."""
        if _by_process:
            _kept().remove(self)

    @property
    def is_kept(self) -> bool:
        return bool(_by_process) and self in _kept().writes

    @property
    def may_succeed(self) -> bool:
        return isinstance(self.error, DatabaseError) and self.error.is_temporary

    def store_or_keep(self) -> None:
        """Raise only an interrupt, such as Ctrl-C."""
        with self.lock:
            outage = _kept().outages.get(self.sink) if _by_process else None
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
        _kept().add(self)
        for hook in on_keep:
            hook()
        _retrying.start()


class _Kept:
    """Of one process."""

    def __init__(self) -> None:
        self.writes: dict[Write, None] = {}  # in the order that they were kept
        self.size = 0
        self.outages: dict[Sink, DatabaseError] = {}  # where the last try got no answer

    def add(self, write: Write) -> None:
        if write not in self.writes:
            self.writes[write] = None
            self.size += write.size
        error = write.error
        if isinstance(error, DatabaseError) and not error.is_refusal and _is_retried(write):
            self.outages[write.sink] = error

    def remove(self, write: Write) -> None:
        if self.writes.pop(write, False) is None:
            self.size -= write.size
            self.outages.pop(write.sink, None)


_by_process: dict[int, _Kept] = {}  # a forked child never stores its parent's
on_keep: list[Callable[[], object]] = []


def kept_writes() -> list[Write]:
    return [*_kept().writes] if _by_process else []


def require_room(name: str) -> None:
    if _by_process and (len((kept := _kept()).writes) >= MOST_WRITES or kept.size >= MOST_BYTES):
        writes = kept_writes()
        raise DatabaseError(
            f"{name} was not dispatched, since {plural(len(writes), 'earlier job')} of this "
            f"process could not be stored yet: {writes[-1].error}"
        )


def store_or_raise(writes: Sequence[Write], drops: Callable[[Write], bool] = bool) -> None:
    """Wait for them up to the database's timeout. Then name the rest, and drop those chosen."""
    began = time.monotonic()

    def has_time(write: Write) -> bool:
        return time.monotonic() - began < write.sink.timeout

    try:
        while True:
            _try_each([it for it in writes if it.is_due_here], has_time)
            if not any(it.is_kept and it.may_succeed and has_time(it) for it in writes):
                break
            time.sleep(_PAUSE_SECONDS)
    finally:
        unstored = [it for it in writes if _give_up(it, drops(it))]
    if unstored:
        raise failure_of(unstored)


def failure_of(unstored: Sequence[Write]) -> QueuetyError:
    counts = Counter(write.name for write in unstored)
    names = [f"{it} ({count:,} times)" if count > 1 else it for it, count in counts.items()]
    named = ", ".join(names[:_MOST_NAMED])
    if others := len(names[_MOST_NAMED:]):
        named += f" and {plural(others, 'other')}"
    cause = unstored[0].error
    kind = DatabaseError if isinstance(cause, DatabaseError) else DispatchError
    error = kind(f"{named} could not be stored: {cause}")
    error.__cause__ = cause
    return error


def _kept() -> _Kept:
    return _by_process.get(os.getpid()) or _by_process.setdefault(os.getpid(), _Kept())


def _give_up(write: Write, drops: bool) -> bool:
    with write.lock:  # a try on another thread may be about to succeed
        if (is_unstored := write.is_kept) and drops:
            write.drop()
        return is_unstored


def _try_each(writes: Sequence[Write], has_time: Callable[[Write], bool] = bool) -> None:
    """In order, passing over those whose database has just failed to answer."""
    down: set[Sink] = set()
    for write in writes:
        if write.sink not in down and not _try(write) and write.may_succeed:
            is_down = write.sink in _kept().outages and not write.waits_for_rows
            if is_down or not has_time(write):
                down.add(write.sink)


def _try(write: Write) -> bool:
    """Return whether it is stored."""
    with write.lock:
        if write.is_kept and write.may_succeed:
            try:
                write.store(_LOCK_SECONDS)
            except TimeoutException:
                raise
            except Exception as error:
                _kept().outages.pop(write.sink, None)
                write.error = copy(error)
                _kept().add(write)
        return not write.is_kept


def _is_retried(write: Write) -> bool:
    return write.may_succeed and write.is_for_any_thread


def _to_retry() -> list[Write]:
    return [*filter(_is_retried, kept_writes())]


_retrying = Poller(lambda: bool(_to_retry()), lambda: _try_each(_to_retry()), _PAUSE_SECONDS)
