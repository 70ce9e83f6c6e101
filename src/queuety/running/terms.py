"""The terms of an attempt: all that must be known to end it without asking the job's code."""

from functools import lru_cache

from msgspec import Struct

from queuety.model.backoff import Backoff, wait_after
from queuety.model.options import Options, dispatched_options


class Terms(Struct, frozen=True, array_like=True, gc=False):
    timeout: float
    retry_wait: float
    has_hook: bool


@lru_cache(maxsize=1024)
def terms_of(
    stored: bytes | None,
    declared: Options,
    has_hook: bool,
    attempt: int,
    defaults: tuple[float, Backoff],
) -> Terms:
    """The dispatch's options, then the definition's, then the worker's timeout and backoff."""
    dispatched = dispatched_options(stored)
    timeouts = (dispatched.timeout, declared.timeout, defaults[0])
    backoff = dispatched.backoff or declared.backoff or defaults[1]
    timeout = next(each for each in timeouts if each is not None)
    return Terms(timeout, wait_after(attempt, backoff), has_hook)
