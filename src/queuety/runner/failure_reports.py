"""Telling the app's own logging, and its error tracker, of a failed attempt."""

import logging
import re
import sys
from collections.abc import Callable
from contextvars import copy_context
from types import TracebackType
from typing import NamedTuple, Self

from msgspec import Struct

from queuety.model.current_job import CurrentJob, Reporter, running_job
from queuety.model.errors import JobError
from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.jobs.faults import Fault, frames_of_the_job
from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import State
from queuety.model.secret_values import Secrets

log = logging.getLogger("queuety")

IS_FAILURE = "_is_failure"  # an attribute of the log records that are made here

_NO_POSITION = b"\xf8"  # for one instruction, so that readers go by the traceback's line
_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.MULTILINE)


class FailedAttempt(Struct):
    job: ClaimedJob
    fault: Fault
    is_burial: bool
    wait: float

    @classmethod
    def of(cls, change: Change) -> Self:
        it, fault = change.job, change.fault or Fault.worker_lost(change.error or "")
        names = (it.id, 0, it.handler, it.queue, it.attempts, it.max_attempts, 1)
        job = ClaimedJob(*names, it.owner_kind, it.owner_id, it.options, None, b"")
        return cls(job, fault, change.state is State.BURIED, change.wait or 0.0)

    def record(self, error: BaseException | None = None) -> logging.LogRecord:
        """Without its exception, it has the traceback as text."""
        job, attempt = self.job, f"attempt {self.job.attempt} of {self.job.max_attempts}"
        # The name is in the format, by which error trackers and mail filters group records.
        about = f"job %d ({job.handler.replace('%', '%%')})"
        if self.is_burial:
            level, message = logging.ERROR, f"{about} was buried on {attempt}: %s"
        else:
            level, message = (
                logging.WARNING,
                f"{about} failed {attempt}, and waits {self.wait:g} s: %s",
            )
        exc_info = None if error is None else (type(error), error, frames_of_the_job(error))
        extra = {"job_id": job.id, "job_name": job.handler, IS_FAILURE: True}
        arguments = (job.id, str(self.fault))
        record = log.makeRecord(
            log.name, level, __file__, 0, message, arguments, exc_info, None, extra
        )
        record.exc_text = self.fault.traceback.rstrip() or None
        return record


class FailureReport(NamedTuple):
    attempt: FailedAttempt
    error: BaseException
    payload: bytes | None = None  # with its secrets masked
    secrets: Secrets = ()


listeners: list[Callable[[FailureReport], object]] = []


def report(failure: FailureReport) -> None:
    for tell in (*listeners, _log):  # an error tracker takes an exception only the first time
        try:
            tell(failure)
        except Exception:  # a broken handler must not change the job's outcome
            logging.Handler().handleError(failure.attempt.record())


def report_from_elsewhere(attempt: FailedAttempt) -> None:
    """For a failure whose exception this process never had, such as a crash."""

    def as_that_job() -> None:
        running_job.set(CurrentJob(attempt.job, Reporter()))
        error = exception_for(attempt.fault).with_traceback(_frames_in(attempt.fault.traceback))
        report(FailureReport(attempt, error))

    copy_context().run(as_that_job)


def exception_for(fault: Fault) -> BaseException:
    """One that has the name and the message of the real one."""
    if not isinstance(known := fault.stand_in(0), JobError):
        return known
    module = fault.type_path.removesuffix(f".{fault.type_name}")
    error: Exception = type(fault.type_name, (Exception,), {"__module__": module})(fault.message)
    return error


def _log(failure: FailureReport) -> None:
    if log.isEnabledFor(logging.ERROR if failure.attempt.is_burial else logging.WARNING):
        log.handle(failure.attempt.record(failure.error))


def _frames_in(text: str) -> TracebackType | None:
    """Handlers and error trackers read a stack only from frames, so make some that have no code."""
    frames = None
    for file, line, name in reversed(_FRAME.findall(text)):
        code = compile("frame()", file, "eval").replace(co_name=name, co_qualname=name)
        code = code.replace(co_linetable=_NO_POSITION * (len(code.co_code) // 2))
        frames = TracebackType(frames, eval(code, {"frame": sys._getframe}, {}), 0, int(line))
    return frames
