"""An exception as plain data, which can cross a pipe and be stored."""

import traceback as tracebacks
from collections.abc import Iterable
from itertools import dropwhile
from pathlib import Path
from types import FrameType, TracebackType
from typing import Self

from msgspec import Struct

from queuety.model.control_flow import BuryJob, DeferJob, RetryJob
from queuety.model.errors import JobError, QueuetyError, TimeoutException, WorkerLost
from queuety.model.secret_values import Secrets, without_secrets
from queuety.model.text import storable

MAX_MESSAGE = 8_000
MAX_TRACEBACK = 64_000

_STEPS_FOLDER = str(Path(__file__).parents[2] / "durable")  # its frames only lead to a step


class Fault(Struct, frozen=True):
    type_name: str
    message: str
    traceback: str = ""
    type_path: str = "queuety.QueuetyError"

    @classmethod
    def of(cls, exception: BaseException, secrets: Secrets = ()) -> Self:
        """A group is named after the error that matters most in it. Its traceback has them all."""
        cause, *others = errors_in(exception)
        more = f" (and {len(others)} more)" if others else ""
        return cls(
            storable(type(cause).__name__, 200),
            storable(without_secrets(_message_of(cause), secrets) + more, MAX_MESSAGE),
            storable(without_secrets(_traceback_of(exception), secrets), MAX_TRACEBACK),
            storable(_path_of(type(cause)), 400),
        )

    @classmethod
    def timeout(cls, message: str, stack: str | None = None) -> Self:
        name = TimeoutException.__name__
        return cls(name, message, f"{stack}{name}: {message}\n" if stack else "", f"queuety.{name}")

    @classmethod
    def worker_lost(cls, message: str, stack: str | None = None) -> Self:
        name = WorkerLost.__name__
        return cls(name, message, f"{stack}{name}: {message}\n" if stack else "", f"queuety.{name}")

    def __str__(self) -> str:
        return ": ".join(part for part in (self.type_name, self.message) if part)

    def stand_in(self, job_id: int) -> QueuetyError:
        """An exception for a process that does not have the real one."""
        for known in (TimeoutException, WorkerLost):
            if self.type_name == known.__name__ and self.type_path.startswith("queuety."):
                return known(self.message)
        return JobError(self.message, self.type_name, self.traceback, job_id)


def errors_in(exception: BaseException) -> list[BaseException]:
    """What a group holds at any depth, or else the exception itself. The most severe is first."""
    if not isinstance(exception, BaseExceptionGroup):
        return [exception]
    return sorted((it for each in exception.exceptions for it in errors_in(each)), key=_sort_key)


def stack_of(innermost_first: Iterable[tuple[FrameType, int]]) -> str:
    """Where a job's thread is, in the form of a traceback that lacks its last line."""
    frames = dropwhile(lambda it: _only_leads_to_the_job(it[0]), reversed([*innermost_first]))
    lines = "".join(tracebacks.StackSummary.extract(frames).format())
    return storable(f"Traceback (most recent call last):\n{lines}", MAX_TRACEBACK)


def _path_of(kind: type) -> str:
    """Django imports a task's exception by this path, so workers of any version must have it."""
    module = "queuety" if kind in (BuryJob, DeferJob, RetryJob) else kind.__module__
    return f"{module}.{kind.__qualname__}"


def _sort_key(error: BaseException) -> tuple[bool, ...]:
    return not isinstance(error, BuryJob), isinstance(error, DeferJob), isinstance(error, RetryJob)


def _message_of(exception: BaseException) -> str:
    try:
        return str(exception)
    except BaseException:  # __str__ is the user's code
        return "<its __str__ raised>"


def frames_of_the_job(exception: BaseException) -> TracebackType | None:
    frames = exception.__traceback__
    while frames and frames.tb_next and _only_leads_to_the_job(frames.tb_frame):
        frames = frames.tb_next
    return frames


def _traceback_of(exception: BaseException) -> str:
    if (frames := frames_of_the_job(exception)) is None:
        return ""
    try:
        report = tracebacks.TracebackException(type(exception), exception, frames, compact=True)
        stack = report.stack
        stack[:-1] = [it for it in stack[:-1] if not it.filename.startswith(_STEPS_FOLDER)]
        return "".join(report.format())
    except BaseException:  # so are __notes__, __bool__ and __getattr__
        return "".join(tracebacks.format_tb(frames))


def _only_leads_to_the_job(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return str(module).partition(".")[0] in ("queuety", "importlib", "threading", "contextlib")
