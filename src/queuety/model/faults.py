"""An exception as plain data, which can cross a pipe and be stored."""

import traceback as tracebacks
from types import TracebackType
from typing import Self

from msgspec import Struct

from queuety.model.errors import JobError, QueuetyError, TimeoutException, WorkerLost
from queuety.model.text import storable

MAX_MESSAGE = 8_000
MAX_TRACEBACK = 64_000


class Fault(Struct, frozen=True):
    type_name: str
    message: str
    traceback: str = ""

    @classmethod
    def of(cls, exception: BaseException) -> Self:
        return cls(
            storable(type(exception).__name__, 200),
            storable(_message_of(exception), MAX_MESSAGE),
            storable(_traceback_of(exception), MAX_TRACEBACK),
        )

    @classmethod
    def timeout(cls, message: str) -> Self:
        return cls(TimeoutException.__name__, message)

    @classmethod
    def worker_lost(cls, message: str) -> Self:
        return cls(WorkerLost.__name__, message)

    def __str__(self) -> str:
        return ": ".join(part for part in (self.type_name, self.message) if part)

    def stand_in(self, job_id: int) -> QueuetyError:
        """An exception for a process that does not have the real one."""
        for known in (TimeoutException, WorkerLost):
            if self.type_name == known.__name__:
                return known(self.message)
        return JobError(self.message, self.type_name, self.traceback, job_id)


def _message_of(exception: BaseException) -> str:
    try:
        return str(exception)
    except BaseException:  # __str__ is the user's code
        return "<its __str__ raised>"


def _traceback_of(exception: BaseException) -> str:
    frames = exception.__traceback__
    if frames is None:
        return ""
    while frames.tb_next and _only_leads_to_the_job(frames):
        frames = frames.tb_next
    try:
        return "".join(tracebacks.format_exception(type(exception), exception, frames))
    except BaseException:  # so are __notes__, __bool__ and __getattr__
        return "".join(tracebacks.format_tb(frames))


def _only_leads_to_the_job(frames: TracebackType) -> bool:
    module = frames.tb_frame.f_globals.get("__name__", "")
    return str(module).partition(".")[0] in ("queuety", "importlib")
