"""Where submissions go, and which of those places is the current one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from queuety.model.current_job import StepContext, step_context
from queuety.model.errors import DispatchError
from queuety.model.framework import Block
from queuety.model.jobs.submission import Submission
from queuety.settings import Settings

if TYPE_CHECKING:
    from queuety.model.batches import BatchRecord
    from queuety.model.schedules.schedule import Schedule


class Destination(Protocol):
    """As much of a sink as it takes to check a job."""

    leaves_process: bool  # whether another process must be able to find a job's code

    @property
    def settings(self) -> Settings: ...


class Sink(Destination, Protocol):
    @property
    def timeout(self) -> float:
        """The longest that a call waits for a lock or an answer."""

    def check_location(self) -> None:
        """Raise if this may be another database than was meant."""

    def open(self) -> object:
        """Raise now if submitting cannot work."""

    def submit(self, submission: Submission) -> list[int]:
        """Take all the jobs or none, and return their ids in order."""

    def prepare(self, submission: Submission) -> Callable[[object], list[int]]:
        """Do all that needs no connection of the caller's. The result does the rest on one."""

    def block(
        self, before_commit: Callable[[], object], rolled_back: Callable[[], object]
    ) -> Block | None:
        """The part of a framework's transaction that a job dispatched now belongs to."""

    def read_batch(self, batch_id: int) -> "BatchRecord":
        """Raise `NotFound` if there is none."""

    def cancel_batch(self, batch_id: int) -> "BatchRecord":
        """Return the batch as it is afterwards."""


class Interceptor(Sink, Protocol):
    runs_jobs: bool  # as opposed to only recording them

    def declare(self, schedule: "Schedule") -> None: ...

    def stored_jobs(self) -> Sink:
        """A database of its own with the jobs that it has taken, for reading and acting on them."""


_default: list[Callable[[], Sink]] = []
_interceptors: list[Interceptor] = []  # for the whole process, so that a fake sees every thread
_preferred: ContextVar[Sink | None] = ContextVar("queuety_sink", default=None)
_importing: ContextVar[bool] = ContextVar("queuety_importing", default=False)


def set_default_sink(provide: Callable[[], Sink]) -> None:
    _default[:] = [provide]


def default_sink() -> Sink:
    return _default[0]()


def current_sink(own: Sink | None = None) -> Sink:
    """The sink for a dispatch made now. `own` is that of the client that was asked, if any."""
    if _importing.get():
        raise DispatchError(
            "a job was dispatched while the app was being imported, which every worker does; "
            'move the call under `if __name__ == "__main__":`'
        )
    if (context := step_context()) and not context.step_id and context.job._steps:
        context.job._steps.go_on_unwinding()
    if _interceptors:
        return _interceptors[-1]
    return own or real_sink()


def real_sink() -> Sink:
    """The default one, as it is without a fake."""
    return _preferred.get() or default_sink()


def submit_to(sink: Sink, submission: Submission) -> list[int]:
    """Submit a dispatch that was made in the current context."""
    return submit_from(step_context(), sink, submission)


def submit_from(context: StepContext | None, sink: Sink, submission: Submission) -> list[int]:
    """Submit a dispatch that was made in `context`, which may be another thread's."""
    if context is None:
        return sink.submit(submission)
    is_in_a_transaction = context.connection is not None and submission.connection is None
    if is_in_a_transaction and sink.settings.database_url == real_sink().settings.database_url:
        submission = replace(submission, connection=context.connection)
    return unless_replayed(context, submission, lambda: sink.submit(submission))


def unless_replayed(
    context: StepContext | None, submission: Submission, send: Callable[[], list[int]]
) -> list[int]:
    if context is None or context.step_id:
        return send()
    return context.steps.dispatch_once(submission, send)


def interceptor() -> Interceptor | None:
    return _interceptors[-1] if _interceptors else None


@contextmanager
def intercepting(sink: Interceptor) -> Iterator[None]:
    """Send every client's dispatches to `sink` instead."""
    _interceptors.append(sink)
    try:
        yield
    finally:
        _interceptors.remove(sink)


@contextmanager
def preferring(sink: Sink) -> Iterator[None]:
    """Send to `sink` what would have gone to the default client."""
    token = _preferred.set(sink)
    try:
        yield
    finally:
        _preferred.reset(token)


@contextmanager
def importing_app() -> Iterator[None]:
    token = _importing.set(True)
    try:
        yield
    finally:
        _importing.reset(token)
