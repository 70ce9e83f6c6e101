"""The terms of an attempt: all that must be known to end it without asking the job's code."""

from functools import lru_cache

from msgspec import Struct

from queuety.model.backoff import Backoff, wait_after
from queuety.model.options import Options, dispatched_options, shortest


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
    own = declared.timeout if dispatched.timeout is None else dispatched.timeout
    timeout = shortest(own, declared.more_timeout)
    backoff = dispatched.backoff or declared.backoff or defaults[1]
    return Terms(
        defaults[0] if timeout is None else timeout, wait_after(attempt, backoff), has_hook
    )
