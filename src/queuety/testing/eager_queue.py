"""A sink that runs each job as it is sent. It stores it in a temporary file, and drains that."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

import queuety.store as store
from queuety.definitions import registry
from queuety.definitions.definition import Definition
from queuety.model import framework
from queuety.model.batches import BatchRecord
from queuety.model.framework import Block, TransactionEnd
from queuety.model.jobs.submission import JobSpec, Submission
from queuety.model.options import dispatched_options
from queuety.model.schedules.schedule import Schedule
from queuety.settings import Settings, process_settings
from queuety.store.sink import DatabaseSink
from queuety.submit.sinks import intercepting
from queuety.submit.unsent_jobs import sealed_jobs, send_each, send_unsent_jobs
from queuety.testing.cleanups import at_end_of_test
from queuety.testing.eager_drain import EagerApp, EagerDrain, running_names
from queuety.testing.sqlalchemy_commits import transaction_of
from queuety.testing.temporary_clients import temporary_sink

log = logging.getLogger("queuety")


@dataclass
class _Sent:
    ids: list[int]  # of the jobs that can run inside the call that sent them
    leads_to_more: bool  # than those, so that all that is due must be drained

    @classmethod
    def of(cls, submission: Submission, ids: list[int]) -> "_Sent":
        if submission.target:
            return cls([], leads_to_more=True)
        jobs = zip(ids, submission.jobs, strict=True)
        own = [job_id for job_id, it in jobs if it.template.handler not in running_names.get()]
        return cls(own, leads_to_more=len(own) < len(ids))


_outermost: ContextVar[_Sent] = ContextVar("queuety_eager_send")


class _EagerSink:
    leaves_process, runs_jobs = False, True
    timeout = 0.0

    def __init__(self, raise_later: Callable[[BaseException], object]) -> None:
        self._raise_later = raise_later  # for a job that was sent on nobody's behalf
        self.app = EagerApp()
        self._stored: DatabaseSink | None = None
        self._is_clean = True
        self._uncommitted: dict[int, list[_Sent]] = defaultdict(list)  # by thread
        self._lock = threading.Lock()

    @property
    def settings(self) -> Settings:
        return process_settings.current()

    def check_location(self) -> None:
        """It has none."""

    def open(self) -> None:
        """Its file is made when it is first needed."""

    def declare(self, schedule: Schedule) -> None:
        """Schedules do not tick."""

    def stored_jobs(self) -> DatabaseSink:
        with self._lock:
            self._stored = self._stored or temporary_sink(self.settings)
            return self._stored

    def submit(self, submission: Submission) -> list[int]:
        sink, follow = self.stored_jobs(), transaction_of(submission.connection)
        jobs = [*map(self._due_now, submission.jobs)]
        submission, self._is_clean = replace(submission, jobs=jobs, connection=None), False
        waiting = follow and store.uncommitted_confirmation.Confirmation(
            sink, sink.open(), submission
        )
        ids = waiting.ids if waiting else sink.submit(submission)
        at_end_of_test(self._clean_up)
        if submission.spawning:  # their parent must get their failures, so the drain runs them
            _outermost.get(_Sent([], False)).leads_to_more = True
            return ids
        sent = _Sent.of(submission, ids)
        run_later = partial(self._run_committed, sent)
        if follow and waiting:
            follow(waiting.report)
            follow(lambda end: end is TransactionEnd.COMMITTED and run_later())
        elif not any(each.after_commit(run_later) for each in framework.installed):
            self._run(sent, has_caller=submission.receipt is None)
            return ids
        self._uncommitted[threading.get_ident()].append(sent)
        return ids

    def prepare(self, submission: Submission) -> Callable[[object], list[int]]:
        return lambda connection: self.submit(replace(submission, connection=connection))

    def block(
        self, before_commit: Callable[[], object], rolled_back: Callable[[], object]
    ) -> Block | None:
        return self.stored_jobs().block(before_commit, rolled_back)

    def read_batch(self, batch_id: int) -> BatchRecord:
        return self.stored_jobs().read_batch(batch_id)

    def cancel_batch(self, batch_id: int) -> BatchRecord:
        self.stored_jobs().cancel_batch(batch_id)
        self._run(_Sent([], leads_to_more=True))  # its callbacks
        return self.read_batch(batch_id)

    def close(self) -> None:
        self._is_clean = True
        self.app.hooks.stop()
        registry.in_a_test.clear()
        if self._stored:
            self._stored.close()

    def _due_now(self, spec: JobSpec) -> JobSpec:
        """Unless it is a running job's next run, which would never end."""
        name = spec.template.handler
        if isinstance(definition := getattr(spec.subject, "__queuety__", None), Definition):
            registry.in_a_test[name] = definition
        if dispatched_options(spec.template.options).sequence:  # or a failure would block the rest
            spec = spec.with_stored_options(sequence_on_failure="continue")
        return spec if name in running_names.get() else replace(spec, delay=0.0, at=None)

    def _run_committed(self, sent: _Sent) -> None:
        """An exception ends a commit's callbacks, so it first runs the transaction's other jobs."""
        others = self._uncommitted[threading.get_ident()]
        if sent in others:
            others.remove(sent)
        try:
            self._run(sent)
        except Exception:
            while others:
                with suppress(Exception):
                    self._run(others.pop(0))
            raise

    def _run(self, sent: _Sent, has_caller: bool = True) -> None:
        """Only its own jobs if that is enough, since any others may be another thread's."""
        sink, outermost = self.stored_jobs(), _outermost.get(None)
        token = _outermost.set(outermost or sent)
        try:
            drain = EagerDrain(sink.open(), sink.settings, self.app)
            with intercepting(self):  # again, in case its transaction has outlasted the block
                if not drain.run_only(sent.ids):
                    sent.leads_to_more = True
                if outermost:  # or the stack could overflow
                    outermost.leads_to_more |= sent.leads_to_more
                elif sent.leads_to_more:
                    drain.run()
        finally:
            _outermost.reset(token)
        if drain.errors and has_caller:
            raise drain.errors[0]
        for error in drain.errors:
            self._raise_later(error)

    def _clean_up(self) -> None:
        if self._stored and not self._is_clean:
            self._is_clean = True
            url, tables = self._stored.settings.database_url, store.db.empty_tables
            # A `TestCase` takes back its own jobs, and must keep those of `setUpTestData`.
            is_followed = any(each.transaction_elsewhere(url) for each in framework.installed)
            self._stored.open().write(tables.forget_kept_keys if is_followed else tables.empty)


@contextmanager
def _running_eagerly(raise_later: Callable[[BaseException], object]) -> Iterator[None]:
    send_unsent_jobs()
    sink = _EagerSink(raise_later)
    with intercepting(sink):
        try:
            yield
        finally:
            send_unsent_jobs()
            send_each(sealed_jobs())  # which waits for those that another thread is running
            sink.close()


@contextmanager
def eager() -> Iterator[None]:
    """Run each job in this process as it is sent, or as its transaction commits.

    A job that fails is not retried, and its exception goes to whoever sent it.
    """
    unraised: list[BaseException] = []
    with _running_eagerly(unraised.append):
        yield
    if unraised:
        raise unraised[0]


def eager_for_many_tests() -> AbstractContextManager[None]:
    def raise_after_the_test(error: BaseException) -> None:
        def fail() -> None:
            raise error

        if not at_end_of_test(fail):
            log.error("an eager job failed", exc_info=error)

    return _running_eagerly(raise_after_the_test)
