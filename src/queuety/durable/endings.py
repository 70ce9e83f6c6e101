"""The reasons for which an attempt is ended from inside, and unwinding the job's code for one."""

import sys
from typing import NoReturn

from queuety.model.control_flow import Unwind
from queuety.model.jobs.faults import errors_in


class Waiting:
    """The job has begun a wait."""


class GivenBack:
    """The job's worker is stopping."""


class Burial:
    def __init__(self, error: Exception) -> None:
        self.error = error


Ending = Waiting | GivenBack | Burial | Exception  # an exception fails the attempt


class Unwinding:
    def __init__(self) -> None:
        self._unwound: set[object] = set()  # the tasks and threads that have been sent an `Unwind`
        self._swallowed = False

    def unwind(self, caller: object, is_the_jobs_own: bool) -> NoReturn:
        self._swallowed |= is_the_jobs_own and caller in self._unwound and not _is_unwinding()
        self._unwound.add(caller)
        raise Unwind

    def was_swallowed(self, ended_with: object) -> bool:
        """Whether the job went on after an `Unwind`, as opposed to failing as it unwound."""
        return self._swallowed or not isinstance(ended_with, BaseException)


def _is_unwinding() -> bool:
    """As in a `finally`, an `__exit__` or an `except` that an `Unwind` has led to."""
    error = sys.exception()
    while error and not any(isinstance(it, Unwind) for it in errors_in(error)):
        error = error.__context__
    return error is not None
