"""A job's options, how they are checked, and whose value wins."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypedDict

from msgspec import Struct, json
from msgspec.structs import replace

from queuety.model import values
from queuety.model.backoff import Backoff, BackoffLike, backoff
from queuety.model.errors import OptionError
from queuety.model.limits import NO_LIMITS, Kind, Limit, Limits
from queuety.model.statuses import Priority

DEFAULT_QUEUE = "default"
DEFAULT_MAX_ATTEMPTS = 3

Checks = Mapping[str, Callable[[Any], object]]
Trace = tuple[tuple[str, str], ...]  # the headers that would carry it in a request


class OptionKeywords(TypedDict, total=False):
    """The options that both a definition and a dispatch can set."""

    queue: str | None
    priority: Priority | int | str | None
    max_attempts: int | None
    backoff: BackoffLike | None
    timeout: values.Duration | None
    rate_limit: tuple[int, values.Duration] | tuple[int, values.Duration, values.Key | None] | None
    concurrency_limit: int | None
    cost_units: int | None


OPTION_CHECKS: Checks = {
    "queue": values.queue_name,
    "priority": values.priority,
    "max_attempts": values.count,
    "backoff": backoff,
    "timeout": values.seconds,
    "rate_limit": values.rate_limit,
    "concurrency_group": values.key,
    "concurrency_limit": values.count,
    "cost_units": values.count,
}


class Options(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """Checked options. `None` leaves the choice to the next in line."""

    queue: str | None = None
    priority: Priority | None = None
    max_attempts: int | None = None
    backoff: Backoff | None = None
    timeout: float | None = None
    rate_limit: tuple[int, float, str] | None = None
    concurrency_group: str | None = None
    concurrency_limit: int | None = None
    cost_units: int | None = None
    more_limits: tuple[Limit, ...] = ()  # only from middleware
    more_timeout: float | None = None  # likewise
    tries: int | None = None  # only from a class
    catch: str | None = None  # only from a chain
    trace: Trace = ()  # of the dispatch
    tick: int | None = None  # only from a schedule
    follows: int | None = None  # the running job that dispatched this one as its own next run
    receiver: tuple[str, str] | None = None  # a webhook's URL and secret, which no record shows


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


def shortest(*timeouts: float | None) -> float | None:
    """0, which is no limit, if that is all that any of them says."""
    given = [each for each in timeouts if each is not None]
    return min(filter(None, given), default=0.0) if given else None


@lru_cache(maxsize=4096)
def limits_of(handler: str, stored_options: bytes | None, declared: Options) -> bytes | None:
    """A job's limits as they are stored: the dispatch's, or else the definition's."""
    dispatched = dispatched_options(stored_options)
    limits = set(declared.more_limits)
    if rate := dispatched.rate_limit or declared.rate_limit:
        limits.add(Limit(Kind.RATE, rate[2], rate[0], rate[1]))
    if group := dispatched.concurrency_group or declared.concurrency_group:
        most = dispatched.concurrency_limit or declared.concurrency_limit or 0
        limits.add(Limit(Kind.GROUP, group, most))
    keyed = sorted({replace(limit, key=limit.key or handler) for limit in limits})
    whole = Limits(tuple(keyed), dispatched.cost_units or declared.cost_units or 1)
    return None if whole == NO_LIMITS else json.encode(whole)


def ignored_options(handler: str, dispatched: Options, declared: Options) -> str | None:
    """What to warn of, once it is known what both have set."""
    has_limit = dispatched.concurrency_limit or declared.concurrency_limit
    if has_limit and not (dispatched.concurrency_group or declared.concurrency_group):
        return (
            f"{handler} has a concurrency_limit but no concurrency_group, so the limit is ignored"
        )
    return _overruled_attempts(handler, dispatched, declared)


def _overruled_attempts(handler: str, dispatched: Options, declared: Options) -> str | None:
    if declared.tries is None or dispatched.max_attempts in (None, declared.tries):
        return None
    return (
        f"{handler} has tries = {declared.tries}, so max_attempts={dispatched.max_attempts} is "
        "ignored; rename `tries` to `max_attempts` to let a dispatch override it"
    )
