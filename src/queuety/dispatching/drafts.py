"""A dispatch that has not been sent yet, and the moments at which it sends itself."""

import _thread
import atexit
import gc
import logging
import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

from queuety.dispatching.sinks import Sink
from queuety.dispatching.specs import PreparedJob, specify
from queuety.model.errors import DispatchError
from queuety.model.submission import Submission

log = logging.getLogger("queuety")

_PATIENCE = 0.25

_unsent: dict["Draft", None] = {}  # in the order they were made
_leaving: dict["Draft", None] = {}  # those that another thread has been asked to send
_collector: int | None = None  # the thread in which the garbage collector is running


class _RolledBack(DispatchError):
    pass


class Draft:
    """The state behind a `PendingJob`, which outlives it so that it can still be sent."""

    def __init__(self, job: PreparedJob, sink: Sink) -> None:
        self.job = job
        self.options: dict[str, Any] = {}
        self.parents: list[Draft] = []  # still to be sent, so not yet among its options
        self.armed = True
        self.id: int | None = None
        self.owner: object = _current_owner()  # None once the builder is gone
        self._sink = sink
        self._error: Exception | None = None
        self._lock = threading.RLock()
        self._block = sink.block(self._send_before_commit)
        _watch_collector()
        _unsent[self] = None

    @property
    def is_open(self) -> bool:
        return self in _unsent or self in _leaving

    @property
    def may_go(self) -> bool:
        """Unasked, that is: not half configured, nor into a transaction that it is no part of."""
        return self.armed and (self._block is None or self._block.is_current)

    def require_open(self) -> None:
        """For a change of options."""
        if self not in _unsent:
            raise self._closed_error()

    def seal(self) -> None:
        if self in _unsent:
            _leaving[self] = None
            _unsent.pop(self, None)

    def send(self, connection: object = None) -> int:
        with self._lock:
            if self.id is None:
                if not self.is_open:
                    raise self._closed_error()
                self.id = self._submit(connection)
            return self.id

    def send_quietly(self) -> None:
        """Send on nobody's behalf, so with nobody to raise to."""
        with self._lock:
            if not self.is_open:
                return
            try:
                self.send()
            except _RolledBack as error:
                log.info("%s", error)
            except Exception as error:
                log.error("%s was not dispatched: %s", self.job.handler, error, exc_info=error)

    def discard(self) -> None:
        with self._lock:
            if self.id is not None:
                raise self._closed_error()
            self._close()

    def abandon(self) -> None:
        """Nobody can configure this any further."""
        if self not in _unsent:
            return
        owner, self.owner = self.owner, None
        is_collecting = _collector == _thread.get_ident()
        if not self.armed:
            self._close()
            log.warning("%s was discarded: setting one of its options failed", self.job.handler)
        elif self._block and self._block.is_open and (is_collecting or not self._block.is_current):
            return  # until its transaction is about to commit
        elif is_collecting or running_task():
            earlier = [draft for draft in [*_leaving] if draft.owner == owner]
            _send_from_another_thread([*earlier, self])
        else:
            self.send_quietly()

    def _send_before_commit(self) -> None:
        if self.armed and self.is_open:
            self.send()

    def _close(self) -> None:
        _unsent.pop(self, None)
        _leaving.pop(self, None)
        if self._block:
            self._block.release()

    def _submit(self, connection: object) -> int:
        try:
            if self._block and not self._block.release():
                raise _RolledBack(f"{self.job.handler} was not sent: its transaction rolled back")
            if self.parents:
                after = [*self.options.get("after", ()), *(each.send() for each in self.parents)]
                self.options["after"] = sorted(set(after))
            job = specify(self.job, self.options)
            return self._sink.submit(Submission([job], connection=connection))[0]
        except Exception as error:
            self._error = error
            raise
        finally:
            self._close()

    def _closed_error(self) -> Exception:
        if self.id is not None or self in _leaving:
            as_job = f", as job {self.id}" if self.id else ""
            return DispatchError(
                f"{self.job.handler} was already sent{as_job}; set every option "
                "before .id() and before the next queuety call"
            )
        return self._error or DispatchError(
            f"{self.job.handler} was discarded, or belongs to the process that this one forked from"
        )


def send_held_jobs() -> None:
    """Send what this thread or task still holds. Every queuety call begins with this."""
    if _unsent or _leaving:
        send_each(held_jobs())


def send_each(drafts: Iterable[Draft]) -> None:
    for draft in drafts:
        draft.send_quietly()


def _send_from_another_thread(drafts: list[Draft]) -> None:
    # The lock that the send needs may be held by code that the collector has interrupted, or by
    # another task of this loop. Another thread can wait for it; this one must go on and release it.
    sent = _thread.allocate_lock()
    sent.acquire()

    def send() -> None:
        send_each(drafts)
        sent.release()

    drafts[-1].seal()
    _thread.start_new_thread(send, ())
    sent.acquire(timeout=_PATIENCE)


def held_jobs(*, with_sealed: bool = True) -> list[Draft]:
    drafts = (_leaving | _unsent) if with_sealed else _unsent.copy()
    caller = drafts and _current_owner()
    return [it for it in drafts if (it.owner == caller or _is_gone(it.owner)) and it.may_go]


def _is_gone(owner: Any) -> bool:
    return owner is None or (not isinstance(owner, int) and owner.done())


def running_task() -> Any:
    asyncio = sys.modules.get("asyncio")  # there are no tasks unless someone has imported it
    loop = getattr(asyncio, "_get_running_loop", lambda: None)()
    return asyncio and loop and asyncio.current_task(loop)


def _current_owner() -> object:
    return running_task() or _thread.get_ident()


def _watch_collector() -> None:
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)


def _note_collection(phase: str, info: object) -> None:
    global _collector
    _collector = _thread.get_ident() if phase == "start" else None


@atexit.register
def _abandon_all() -> None:
    for draft in _unsent.copy():
        draft.abandon()
    send_each([*_leaving])


os.register_at_fork(after_in_child=_unsent.clear)
os.register_at_fork(after_in_child=_leaving.clear)
