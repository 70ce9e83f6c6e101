"""A dispatch that has not been sent yet, and the moments at which it sends itself."""

import _thread
import logging
import os
import sys
from collections.abc import Iterable
from copy import copy
from typing import Any, NamedTuple

from msgspec.structs import replace

from queuety.model.current_job import CurrentJob, step_context
from queuety.model.errors import DispatchError, QueuetyError
from queuety.model.jobs.submission import Receipt, Submission
from queuety.model.options import NO_OPTIONS
from queuety.submit import write_retries
from queuety.submit.finalizers import is_collecting
from queuety.submit.job_specs import PreparedJob, specify
from queuety.submit.sinks import Sink, submit_from

log = logging.getLogger("queuety")

_SEND_SECONDS = 0.25

_unsent: dict["UnsentJob", None] = {}  # in the order they were made
_sealed: dict["UnsentJob", None] = {}  # those that another thread has been asked to send


class UnsentJob(write_retries.Write):
    """The state behind a `PendingJob`, which outlives it so that it can still be sent."""

    def __init__(self, job: PreparedJob, sink: Sink) -> None:
        super().__init__(job.handler, sink)
        self.job = job
        self.size = len(job.payload)
        self.options = NO_OPTIONS
        self.parents: list[UnsentJob] = []  # still to be sent, so not yet among its options
        self.armed = True
        self.id: int | None = None
        self.made_in: object = _current_thread_or_task()  # None once the builder is gone
        self.process = os.getpid()
        self._made_from = step_context()
        self._is_dropped = False
        self._receipt: Receipt | None = None
        self._block = sink.block(self._send_before_commit, self._roll_back)
        _unsent[self] = None

    @property
    def is_open(self) -> bool:
        return not self._is_dropped and self.process == os.getpid()

    @property
    def may_store_here(self) -> bool:
        return self._block is None or self._block.is_current

    @property
    def is_for_any_thread(self) -> bool:
        return self._block is None or not self._block.is_open

    @property
    def waits_for_rows(self) -> bool:
        return bool(self.parents or self.options.after or self.options.unique)

    def require_open(self) -> None:
        """For a change of options."""
        if self not in _unsent or not self.is_open:
            raise self._closed_error()

    def seal(self) -> None:
        if self in _unsent:
            _sealed[self] = None
            _unsent.pop(self, None)

    def send(self, connection: object = None) -> int:
        """For a caller, who gets any failure. The job is then not kept."""
        with self.lock:
            try:
                return self._try_to_send(connection, None)
            except BaseException:
                self.drop()
                raise

    def send_for_a_task(self) -> int | Exception:
        """A failure is kept as well as returned, since the task may have been cancelled."""
        with self.lock:
            try:
                return self._try_to_send(None, None)
            except Exception as error:
                if self.sink.leaves_process:
                    self.keep(error)
                else:  # it may be the job's own, under `eager()`
                    self.drop()
                return error

    def send_or_keep(self) -> None:
        """Send on nobody's behalf, so with nobody to raise to."""
        with self.lock:
            if self.is_open and not (self.is_kept or self.is_being_stored):
                self.store_or_keep()

    def store(self, max_wait: float | None) -> int:
        self._receipt = self._receipt or Receipt()
        return self._try_to_send(None, max_wait)

    def keep(self, error: Exception) -> None:
        if self.is_open:  # an interrupt may have come just after it was stored
            self._unlist()
            super().keep(error)

    def discard(self) -> None:
        with self.lock:
            if self.id is not None:
                raise self._closed_error()
            self.error = None
            self.drop()

    def abandon(self) -> None:
        """Nobody can configure this any further."""
        if self not in _unsent or not self.is_open:
            return
        made_in, self.made_in = self.made_in, None
        if not self.armed:
            self.drop()
            log.warning("%s was discarded: setting one of its options failed", self.name)
        elif not self.is_for_any_thread and (is_collecting() or not self.may_store_here):
            return  # until its transaction is about to commit
        elif is_collecting() or running_task() or not self.may_store_here:
            earlier = [unsent for unsent in [*_sealed] if unsent.made_in == made_in]
            _send_from_another_thread([*earlier, self])
        else:
            self.send_or_keep()

    def drop(self) -> None:
        self._is_dropped = True
        self._unlist()
        super().drop()
        if self._block:
            self._block.release()

    def _unlist(self) -> None:
        _unsent.pop(self, None)
        _sealed.pop(self, None)

    def _send_before_commit(self) -> None:
        if self.is_kept:
            write_retries.store_or_raise([self])
        elif self.armed and self.is_open:
            self.send()

    def _roll_back(self) -> None:
        self.error = DispatchError(f"{self.name} was not sent: its transaction rolled back")
        log.info("%s", self.error)
        self.drop()

    def _try_to_send(self, connection: object, max_wait: float | None) -> int:
        was_being_stored, self.is_being_stored = self.is_being_stored, True
        try:
            if self.id is None:
                if was_being_stored or not self.is_open or (self.is_kept and not self.may_succeed):
                    raise self._closed_error()
                self._store_now(connection, max_wait)
        finally:
            self.is_being_stored = was_being_stored
        assert self.id is not None
        return self.id

    def _store_now(self, connection: object, max_wait: float | None) -> None:
        try:
            self.id = self._submit(connection, max_wait)
        except QueuetyError as error:
            self.error = copy(error)
            raise
        self.drop()

    def _submit(self, connection: object, max_wait: float | None) -> int:
        if self.parents:
            ids = [each._id_for_a_dependent(max_wait) for each in self.parents]
            self.options = replace(self.options, after=tuple(sorted({*self.options.after, *ids})))
        submission = Submission([specify(self.job, self.options)], None, connection)
        submission.receipt, submission.max_wait = self._receipt, max_wait
        return submit_from(self._made_from, self.sink, submission)[0]

    def _id_for_a_dependent(self, max_wait: float | None) -> int:
        with self.lock:
            self.send_or_keep()
            return self.store(max_wait)

    def _closed_error(self) -> Exception:
        if self.id is None and self.error and not (self.is_open and self.may_succeed):
            return copy(self.error)
        if self.id is not None or self.is_open:
            as_job = f", as job {self.id}" if self.id else ""
            return DispatchError(
                f"{self.name} was already sent{as_job}; set every option "
                "before .id() and before the next queuety call"
            )
        return DispatchError(
            f"{self.name} was discarded, or belongs to the process that this one forked from"
        )


def send_unsent_jobs() -> None:
    """Send the unsent jobs of this thread or task. Reading or storing a job begins with this."""
    if _unsent or _sealed:
        send_each(sendable_jobs())


def send_each(unsent_jobs: Iterable[UnsentJob]) -> None:
    for unsent in unsent_jobs:
        unsent.send_or_keep()


def _send_from_another_thread(unsent_jobs: list[UnsentJob]) -> None:
    # The lock that the send needs may be held by code that the collector has interrupted, or by
    # another task of this loop. Another thread can wait for it; this one must go on and release it.
    # Another thread is also outside any transaction that this one has begun since the dispatch.
    sent = _thread.allocate_lock()
    sent.acquire()

    def send() -> None:
        send_each(unsent_jobs)
        sent.release()

    unsent_jobs[-1].seal()
    _thread.start_new_thread(send, ())
    if not sent.acquire(timeout=_SEND_SECONDS):
        write_retries.note_unstored()


def all_unsent_jobs(*, with_sealed: bool = True) -> list[UnsentJob]:
    """Those of every thread and task."""
    unsent_jobs = (_sealed | _unsent) if with_sealed else _unsent.copy()
    return [it for it in unsent_jobs if it.is_open]


def sendable_jobs(*, with_sealed: bool = True) -> list[UnsentJob]:
    """Those that any call may send now: fully configured, and in the right transaction."""
    unsent_jobs = all_unsent_jobs(with_sealed=with_sealed)
    caller = unsent_jobs and _current_thread_or_task()
    return [
        it
        for it in unsent_jobs
        if (it.made_in == caller or _is_gone(it.made_in)) and it.armed and it.may_store_here
    ]


def sealed_jobs() -> list[UnsentJob]:
    """Those that another thread has been asked to send."""
    return [it for it in [*_sealed] if it.is_open]


class Unstored(NamedTuple):
    error: Exception
    is_from_this_job: bool


def finish_dispatches(job: CurrentJob, since: float) -> Unstored | None:
    """At the end of an attempt: store all that it dispatched, or say what could not be.

    Unless a job has its process to itself, a thread that it starts does not know that job. So every
    attempt that was running when such a thread dispatched waits for it, and none drops it.
    """

    def has_no_job(write: write_retries.Write) -> bool:
        return not write.made_by.id and write.made_at >= since

    send_unsent_jobs()
    own = (
        it for it in all_unsent_jobs() if it.made_by is job and it.armed and it.is_for_any_thread
    )
    send_each([*own, *filter(has_no_job, sealed_jobs())])
    try:
        write_retries.store_or_raise(
            [it for it in write_retries.kept_writes() if it.made_by is job]
        )
    except QueuetyError as error:
        return Unstored(error, is_from_this_job=True)
    failure = write_retries.wait_for([*filter(has_no_job, write_retries.kept_writes())])
    return Unstored(failure, is_from_this_job=False) if failure else None


def has_unstored_jobs() -> bool:
    return bool(_unsent or _sealed or write_retries.kept_writes())


def _is_gone(made_in: Any) -> bool:
    return made_in is None or (not isinstance(made_in, int) and made_in.done())


def running_task() -> Any:
    asyncio = sys.modules.get("asyncio")  # there are no tasks unless someone has imported it
    loop = getattr(asyncio, "_get_running_loop", lambda: None)()
    return asyncio and loop and asyncio.current_task(loop)


def _current_thread_or_task() -> object:
    return running_task() or _thread.get_ident()
