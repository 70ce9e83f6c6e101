"""Everything that queuety raises, or warns of."""

import sys
import warnings
from types import FrameType


class QueuetyError(Exception):
    """The base of every queuety error."""


class QueuetyWarning(UserWarning):
    """Something works, but probably not as its author meant."""


class SettingsError(QueuetyError, ValueError):
    """A setting is unknown or has a bad value."""


class OptionError(QueuetyError, ValueError):
    """A job's option, or an argument of a call, is unknown or has a bad value."""


class PayloadError(QueuetyError, ValueError):
    """A payload would not reach the worker as it was given, or no longer fits the code."""


class DefinitionError(QueuetyError, TypeError):
    """Something cannot be a job, or no worker could find it."""


class DispatchError(QueuetyError, RuntimeError):
    """A job was dispatched, or its builder was used, at the wrong time."""


class DatabaseError(QueuetyError):
    """The database cannot be opened, read or written."""

    is_refusal = False  # the database answered, and stored nothing
    is_outage = False  # it would refuse any other write too

    def __init__(self, *args: object, is_temporary: bool = False):
        super().__init__(*args)
        self.is_temporary = is_temporary  # the same call is safe to repeat, and may succeed


class SchemaTooNew(DatabaseError):
    """A newer Queuety has migrated the database in a way that this one must not use."""


class UnknownHandler(QueuetyError):
    """This process has no code by that name. Another worker, or the next deploy, may."""


class UnknownField(UnknownHandler):
    """A stored payload has a field, an enum member or a time zone that this process lacks."""


class AppError(QueuetyError):
    """The app cannot be imported. `traceback` is empty when there is no such module."""

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        self.traceback = traceback


class NotFound(QueuetyError, LookupError):
    """There is no such job, batch, run or schedule."""


class JobNotFound(NotFound):
    """No job has this id."""

    def __init__(self, job_id: int) -> None:
        super().__init__(job_id)
        self.job_id = job_id

    def __str__(self) -> str:
        return f"there is no job {self.job_id}"


class JobStateError(QueuetyError):
    """The status of a job, or of a workflow's run, does not allow what was asked."""


class UnreadableRow(JobStateError):
    """A stored value is damaged, or was written by a newer Queuety."""


class MissingKey(UnreadableRow):
    """A stored value is encrypted with a key that this process does not have."""


class ChangedValue(UnreadableRow):
    """An encrypted value is not what was stored."""


class ClaimLost(JobStateError):
    """A job can save nothing more, since it is being stopped or another worker has it."""


class ReplayError(QueuetyError):
    """A job's code no longer fits the steps that it has saved, so the job was buried."""


class BudgetExceeded(QueuetyError):
    """A job has spent more than its `max_spend`, so it was buried."""


class JobError(QueuetyError):
    """A job was buried or cancelled. Stands in for an exception raised in another process."""

    def __init__(
        self, message: str, type_name: str = "", traceback: str = "", job_id: int | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.type_name = type_name
        self.traceback = traceback
        self.job_id = job_id

    def __str__(self) -> str:
        return ": ".join(part for part in (self.type_name, self.message) if part)


class ResultError(JobError):
    """A job completed, but its result could not be stored, decrypted or rebuilt."""


class WaitTimeout(QueuetyError, TimeoutError):
    """A wait gave up at its timeout. After `wait`, the job itself is unaffected."""


class TimeoutException(QueuetyError):
    """Raised inside a job that has reached its timeout."""


class WorkerLost(QueuetyError):
    """The process that ran a job died, or its worker stopped sending heartbeats."""


def warn(message: str) -> None:
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("queuety."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, QueuetyWarning, stacklevel=level)
