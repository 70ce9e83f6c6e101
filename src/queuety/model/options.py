"""A job's options, how they are checked, and whose value wins."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypedDict

from msgspec import Struct, json

from queuety.model import values
from queuety.model.backoff import Backoff, BackoffLike, backoff
from queuety.model.errors import OptionError
from queuety.model.statuses import Priority

DEFAULT_QUEUE = "default"
DEFAULT_MAX_ATTEMPTS = 3

Checks = Mapping[str, Callable[[Any], object]]


class OptionKeywords(TypedDict, total=False):
    """The options that both a definition and a dispatch can set."""

    queue: str | None
    priority: Priority | int | str | None
    max_attempts: int | None
    backoff: BackoffLike | None
    timeout: values.Duration | None


OPTION_CHECKS: Checks = {
    "queue": values.queue_name,
    "priority": values.priority,
    "max_attempts": values.count,
    "backoff": backoff,
    "timeout": values.seconds,
}


class Options(Struct, frozen=True, omit_defaults=True):
    """Checked options. `None` leaves the choice to the next in line."""

    queue: str | None = None
    priority: Priority | None = None
    max_attempts: int | None = None
    backoff: Backoff | None = None
    timeout: float | None = None
    tries: int | None = None  # only from a class
    catch: str | None = None  # only from a chain


NO_OPTIONS = Options()


@lru_cache(maxsize=256)
def dispatched_options(stored: bytes | None) -> Options:
    """The options that were stored with a job."""
    return NO_OPTIONS if stored is None else json.decode(stored, type=Options)


def check_options(given: Mapping[str, object], checks: Checks) -> dict[str, Any]:
    for key in given:
        if key not in checks:
            raise OptionError(f"unknown option {key!r}; {values.suggestion(key, checks)}")
    return {
        key: values.checked(key, checks[key], value)
        for key, value in given.items()
        if value is not None
    }


def max_attempts_of(dispatched: Options, declared: Options) -> int:
    return (
        declared.tries or dispatched.max_attempts or declared.max_attempts or DEFAULT_MAX_ATTEMPTS
    )


def overruled_attempts(handler: str, dispatched: Options, declared: Options) -> str | None:
    """What to warn of when a class's `tries` beats a different `max_attempts`."""
    if declared.tries is None or dispatched.max_attempts in (None, declared.tries):
        return None
    return (
        f"{handler} has tries = {declared.tries}, so max_attempts={dispatched.max_attempts} is "
        "ignored; rename `tries` to `max_attempts` to let a dispatch override it"
    )
