"""A dispatch that has not been sent yet, and the moments at which it sends itself."""

import _thread
import atexit
import gc
import logging
import os
import sys
import threading
from typing import Any

from queuety.dispatching.sinks import Sink
from queuety.dispatching.specs import PreparedJob, specify
from queuety.model.errors import DispatchError
from queuety.model.submission import Submission

log = logging.getLogger("queuety")

_COLLECTOR_PATIENCE = 0.25

_unsent: dict["Draft", None] = {}  # in the order they were made
_collector: int | None = None  # the thread in which the garbage collector is running


class Draft:
    """The state behind a `PendingJob`, which outlives it so that it can still be sent."""

    def __init__(self, job: PreparedJob, sink: Sink) -> None:
        self.job = job
        self.options: dict[str, Any] = {}
        self.armed = True
        self.id: int | None = None
        self.owner: object = _current_owner()  # None once the builder is gone
        self._sink = sink
        self._error: Exception | None = None
        self._lock = threading.RLock()
        _watch_collector()
        _unsent[self] = None

    @property
    def is_open(self) -> bool:
        return self in _unsent

    def require_open(self) -> None:
        if not self.is_open:
            raise self._closed_error()

    def send(self, connection: object = None) -> int:
        with self._lock:
            if self.id is None:
                self.require_open()
                self.id = self._submit(connection)
            return self.id

    def send_quietly(self) -> None:
        """Send on nobody's behalf, so with nobody to raise to."""
        with self._lock:
            if not self.is_open:
                return
            try:
                self.send()
            except Exception as error:
                log.error("%s was not dispatched: %s", self.job.handler, error, exc_info=error)

    def discard(self) -> None:
        with self._lock:
            if self.id is not None:
                raise self._closed_error()
            _unsent.pop(self, None)

    def abandon(self) -> None:
        """Nobody can configure this any further."""
        if not self.is_open:
            return
        self.owner = None
        if not self.armed:
            _unsent.pop(self, None)
            log.warning("%s was discarded: setting one of its options failed", self.job.handler)
        elif _collector == _thread.get_ident():
            self._send_from_another_thread()
        else:
            self.send_quietly()

    def _submit(self, connection: object) -> int:
        try:
            job = specify(self.job, self.options)
            return self._sink.submit(Submission([job], connection=connection))[0]
        except Exception as error:
            self._error = error
            raise
        finally:
            _unsent.pop(self, None)

    def _send_from_another_thread(self) -> None:
        # The collector may have interrupted code that holds the very lock the send needs.
        # Another thread can wait for that lock; this one must be able to go on and release it.
        sent = _thread.allocate_lock()
        sent.acquire()

        def send() -> None:
            self.send_quietly()
            sent.release()

        _thread.start_new_thread(send, ())
        sent.acquire(timeout=_COLLECTOR_PATIENCE)

    def _closed_error(self) -> Exception:
        if self.id is not None:
            return DispatchError(
                f"{self.job.handler} was already sent, as job {self.id}; set every option "
                "before .id() and before the next queuety call"
            )
        return self._error or DispatchError(
            f"{self.job.handler} was discarded, or belongs to the process that this one forked from"
        )


def send_held_jobs() -> None:
    """Send what this thread or task still holds. Every queuety call begins with this."""
    if _unsent:
        owner = _current_owner()
        for draft in _unsent.copy():
            if draft.armed and draft.owner in (owner, None):
                draft.send_quietly()


def _current_owner() -> object:
    asyncio = sys.modules.get("asyncio")  # there are no tasks unless someone has imported it
    loop = getattr(asyncio, "_get_running_loop", lambda: None)()
    return (asyncio and loop and asyncio.current_task(loop)) or _thread.get_ident()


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


os.register_at_fork(after_in_child=_unsent.clear)
