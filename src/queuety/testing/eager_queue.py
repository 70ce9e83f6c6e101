"""A sink that runs each job as it is sent. It stores it in a temporary file, and drains that."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

import queuety.store as store
from queuety.definitions import registry
from queuety.definitions.definition import Definition
from queuety.model import framework
from queuety.model.batches import BatchRecord
from queuety.model.framework import Block, TransactionEnd
from queuety.model.jobs.submission import JobSpec, Submission
from queuety.model.schedules.schedule import Schedule
from queuety.settings import Settings, process_settings
from queuety.store.sink import DatabaseSink
from queuety.submit.sinks import intercepting
from queuety.submit.unsent_jobs import sealed_jobs, send_each, send_unsent_jobs
from queuety.testing.eager_drain import EagerApp, EagerDrain, running_names
from queuety.testing.sqlalchemy_commits import transaction_of
from queuety.testing.temporary_clients import temporary_sink


class _EagerSink:
    leaves_process, runs_jobs = False, True
    timeout = 0.0

    def __init__(self) -> None:
        self.unraised: list[BaseException] = []  # of jobs that were sent on nobody's behalf
        self.app = EagerApp()
        self._stored: DatabaseSink | None = None
        self._is_empty = True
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
        submission, self._is_empty = replace(submission, jobs=jobs, connection=None), False
        waiting = follow and store.uncommitted_confirmation.Confirmation(
            sink, sink.open(), submission
        )
        ids = waiting.ids if waiting else sink.submit(submission)
        for each in framework.installed:
            each.after_test(self._empty)
        run = partial(self._run, _to_run_inside_a_job(submission, ids))
        if follow and waiting:
            follow(waiting.report)
            follow(lambda end: end is TransactionEnd.COMMITTED and run())
        elif not any(each.after_commit(run) for each in framework.installed):
            run(has_caller=submission.receipt is None)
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
        self._run([])  # its callbacks
        return self.read_batch(batch_id)

    def close(self) -> None:
        self.app.hooks.stop()
        registry.in_a_test.clear()
        if self._stored:
            self._stored.close()

    def _due_now(self, spec: JobSpec) -> JobSpec:
        """Unless it is a running job's next run, which would never end."""
        name = spec.template.handler
        if isinstance(definition := getattr(spec.subject, "__queuety__", None), Definition):
            registry.in_a_test[name] = definition
        return spec if name in running_names.get() else replace(spec, delay=0.0, at=None)

    def _run(self, inside_a_job: list[int], has_caller: bool = True) -> None:
        """Inside a job, others are left for the outermost drain, or the stack would overflow."""
        sink = self.stored_jobs()
        drain = EagerDrain(sink.open(), sink.settings, self.app)
        with intercepting(self):  # again, in case its transaction has outlasted the block
            if not running_names.get():
                drain.run()
            elif inside_a_job:
                drain.run_only(inside_a_job)
        if drain.errors and has_caller:
            raise drain.errors[0]
        self.unraised += drain.errors

    def _empty(self) -> None:
        if self._stored and not self._is_empty:
            self._is_empty = True
            self._stored.open().write(store.db.empty_tables.empty)


def _to_run_inside_a_job(submission: Submission, ids: list[int]) -> list[int]:
    if submission.batch_or_run:
        return []
    jobs = zip(ids, submission.jobs, strict=True)
    return [job_id for job_id, it in jobs if it.template.handler not in running_names.get()]


@contextmanager
def running_eagerly() -> Iterator[list[BaseException]]:
    """It gives the exceptions that had no caller to go to."""
    send_unsent_jobs()
    sink = _EagerSink()
    with intercepting(sink):
        try:
            yield sink.unraised
        finally:
            send_unsent_jobs()
            send_each(sealed_jobs())  # which waits for those that another thread is running
            sink.close()


@contextmanager
def eager() -> Iterator[None]:
    """Run each job in this process as it is sent, or as its transaction commits.

    A job that fails is not retried, and its exception goes to whoever sent it.
    """
    with running_eagerly() as unraised:
        yield
    if unraised:
        raise unraised[0]
