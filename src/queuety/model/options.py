"""A job's options: each is declared once in `Options`, and `resolve` decides whose value wins."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from enum import Flag, auto
from functools import cache, lru_cache
from typing import Annotated, Any, NamedTuple, Self, get_type_hints

from msgspec import Struct, json
from msgspec.structs import astuple, replace

from queuety.model import validators
from queuety.model.errors import OptionError, UnreadableRow
from queuety.model.jobs.backoff import Backoff, check_backoff, wait_after
from queuety.model.jobs.retry_rules import allows_timeouts, check_retry_on
from queuety.model.jobs.states import Priority
from queuety.model.limits.limit import (
    NO_LIMITS,
    Limit,
    LimitKind,
    Limits,
    stored_limits,
    strict_limits,
)
from queuety.model.output.spending import cap
from queuety.model.stored_json import decode, decode_or, unreadable

DEFAULT_QUEUE = "default"
DEFAULT_MAX_ATTEMPTS = 3

Trace = tuple[tuple[str, str], ...]  # the headers that would carry it in a request


class ScheduleNote(Struct, frozen=True, omit_defaults=True):
    """What a job knows of its schedule, for a monitor that expects it."""

    name: str
    every: float | None = None
    cron: str | None = None
    zone: str | None = None


class Scope(Flag):
    """The places in which users can set an option."""

    KEYWORD = auto()  # of `task`, `handler` or `register`, or a key of `config()`
    CLASS = auto()  # as an attribute
    STEP = auto()  # of a workflow, or a batch's callback
    SCHEDULE = auto()
    DISPATCH = auto()
    ANYWHERE = KEYWORD | CLASS | STEP | SCHEDULE | DISPATCH


class Option(NamedTuple):
    """The rules for one option."""

    check: Callable[[Any], object]
    scope: Scope = Scope.ANYWHERE
    may_be_function: bool = False  # of the job's arguments, when it is given to a decorator
    is_for_worker: bool = True  # so a dispatch's value is stored in the column `options`
    stays_with_job: bool = False  # so a definition's value is stored there too


def _flow_option(check: Callable[[Any], object], *, may_be_function: bool = False) -> Option:
    """Never a class's attribute, where a program may have something else by that name."""
    return Option(check, _NO_ATTRIBUTE, may_be_function, stays_with_job=True)


_PER_JOB = Scope.SCHEDULE | Scope.DISPATCH
_NO_ATTRIBUTE = Scope.ANYWHERE & ~Scope.CLASS
_FLOW_KEY = _flow_option(validators.key_or_blank, may_be_function=True)


class Options(Struct, frozen=True, omit_defaults=True, cache_hash=True, forbid_unknown_fields=True):
    """Checked options. `None` means that an option is not set. The fields' names are stored."""

    queue: Annotated[
        str | None, Option(validators.queue_name, may_be_function=True, is_for_worker=False)
    ] = None
    priority: Annotated[
        int | None, Option(validators.priority, may_be_function=True, is_for_worker=False)
    ] = None
    max_attempts: Annotated[int | None, Option(validators.count)] = None
    backoff: Annotated[Backoff | None, Option(check_backoff)] = None
    timeout: Annotated[float | None, Option(validators.seconds)] = None
    rate_limit: Annotated[
        tuple[int, float, str] | None, Option(validators.rate_limit, may_be_function=True)
    ] = None
    concurrency_group: Annotated[str | None, Option(validators.key, may_be_function=True)] = None
    concurrency_limit: Annotated[int | None, Option(validators.count)] = None
    cost_units: Annotated[int | None, Option(validators.count)] = None
    more_limits: tuple[Limit, ...] = ()  # from middleware
    more_timeout: float | None = None  # likewise
    tries: Annotated[int | None, Option(validators.count, Scope.CLASS)] = None
    delay: Annotated[float | None, Option(validators.seconds, _PER_JOB, is_for_worker=False)] = None
    at: Annotated[
        datetime | None, Option(validators.instant, Scope.DISPATCH, is_for_worker=False)
    ] = None
    unique: Annotated[
        bool | str | None, Option(validators.flag_or_key, _PER_JOB, is_for_worker=False)
    ] = None
    unique_while_processing: Annotated[
        bool | None, Option(validators.flag, _PER_JOB, is_for_worker=False)
    ] = None
    after: Annotated[
        tuple[int, ...], Option(validators.one_or_many, Scope.DISPATCH, is_for_worker=False)
    ] = ()
    backoff_jitter: Annotated[float | None, Option(validators.share, _NO_ATTRIBUTE)] = None
    retry_on: Annotated[Any, Option(check_retry_on, Scope.KEYWORD)] = None  # never leaves a process
    # These two are empty where a definition's function has returned None.
    fair_key: Annotated[str | None, _FLOW_KEY] = None
    sequence: Annotated[str | None, _FLOW_KEY] = None
    fair_weight: Annotated[float | None, _flow_option(validators.weight, may_be_function=True)] = (
        None
    )
    sequence_on_failure: Annotated[str | None, _flow_option(validators.block_or_continue)] = None
    expires: Annotated[float | datetime | None, _flow_option(validators.span_or_instant)] = None
    unique_for: Annotated[float | None, _flow_option(validators.span)] = None
    debounce: Annotated[float | None, _flow_option(validators.seconds)] = None
    debounce_max_wait: Annotated[float | None, _flow_option(validators.seconds)] = None
    debounce_key: Annotated[
        str | None, _FLOW_KEY._replace(is_for_worker=False, stays_with_job=False)
    ] = None
    max_spend: Annotated[int | float | None, _flow_option(cap)] = None
    # This and `context` are JSON, which may be encrypted.
    metadata: Annotated[str | None, Option(validators.metadata, _PER_JOB | Scope.STEP)] = None
    context: str | None = None  # what `carry` captured, by name
    debounce_id: str | None = None  # a hash of the handler and the key
    catch: str | None = None  # from a chain
    trace: Trace = ()  # of the dispatch
    tick: int | None = None  # from a schedule
    schedule: ScheduleNote | None = None  # likewise
    follows: int | None = None  # the running job that dispatched this one as its own next run
    receiver: tuple[str, str] | None = None  # a webhook's URL and secret, which no record shows

    def over(self, weaker: Self) -> Self:
        """These options, and the weaker ones wherever these are not set."""
        if weaker is NO_OPTIONS:
            return self
        pairs = zip(self.__struct_fields__, astuple(self), strict=True)
        return replace(weaker, **{name: it for name, it in pairs if it not in (None, ())})


class JobTemplate(
    Struct, frozen=True, omit_defaults=True, cache_hash=True, forbid_unknown_fields=True
):
    """What a job's options put into its row. Each field is a column, and its name is stored.

    Schedules, batches and runs store one for each job that they will dispatch.
    """

    handler: str
    queue: str
    priority: int
    max_attempts: int
    resolved: bool  # whether the definition's options were known, and so taken into account
    options: bytes | None = None  # the dispatch's that a worker needs, and any that stay with it
    limits: bytes | None = None

    @property
    def cost(self) -> int:
        return stored_limits(self.limits).cost


class EffectiveOptions(NamedTuple):
    template: JobTemplate
    timeout: float | None  # these three are None where the worker's setting applies
    backoff: Backoff | None
    backoff_jitter: float | None
    warning: str | None  # about an option that has no effect


class AttemptPolicy(Struct, frozen=True, array_like=True, gc=False):
    """All that a supervisor must know to end an attempt without asking the job's code."""

    timeout: float
    retry_wait: float
    has_hook: bool
    jitter: float = 0.0
    retries_timeouts: bool = True


class WorkerDefaults(NamedTuple):
    timeout: float
    backoff: Backoff
    backoff_jitter: float
    may_be_killed: bool  # by a supervisor, which `drain()` does not have


NO_OPTIONS = Options()
_RULES: dict[str, Option] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Options, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}
_UNSET_FOR_WORKER = {
    name: getattr(NO_OPTIONS, name) for name, rules in _RULES.items() if not rules.is_for_worker
}
_STAY_WITH_JOB = [name for name, rules in _RULES.items() if rules.stays_with_job]
_STORED_NUMBERS = ("backoff", "timeout", "backoff_jitter", "fair_weight", "expires", "max_spend")


@cache
def options_for(scope: Scope) -> Mapping[str, Option]:
    return {name: rules for name, rules in _RULES.items() if scope & rules.scope}


def check_options(
    given: Mapping[str, object],
    scope: Scope,
    other_keywords: Iterable[str] = (),
    over: Options = NO_OPTIONS,
) -> Options:
    """Return `over`, with these options set.

    `other_keywords` are those that the caller takes too, and so may have been misspelt.
    """
    allowed = options_for(scope)
    for name in given:
        if name == "retry_on" and name not in allowed:
            raise OptionError("retry_on can be set only on the job's definition")
        if name not in allowed:
            hint = validators.suggestion(name, [*allowed, *other_keywords])
            raise OptionError(f"unknown option {name!r}; {hint}")
    checked: dict[str, Any] = {
        name: validators.checked(name, allowed[name].check, value)
        for name, value in given.items()
        if value is not None
    }
    if "delay" in checked and "at" in checked:
        raise OptionError("give delay or at, not both")
    return replace(over, **checked) if checked else over


@lru_cache(maxsize=4096)
def dispatched_options(stored: bytes | None) -> Options:
    """The options that were stored with a job. A job is never started if they cannot be read."""
    return NO_OPTIONS if stored is None else decode_or(stored, Options, NO_OPTIONS)


@lru_cache(maxsize=4096)
def why_unreadable(options: bytes | None, limits: bytes | None) -> str | None:
    """Of a job's stored options and limits."""
    try:
        if options is not None:
            _check_stored(decode(options, Options, "its options"))
        if limits is not None:
            strict_limits(limits)
    except UnreadableRow as error:
        return str(error)
    return None


def _check_stored(options: Options) -> None:
    try:
        for name in _STORED_NUMBERS:
            validators.optional(name, _RULES[name].check, getattr(options, name))
        validators.optional("timeout", validators.seconds, options.more_timeout)
    except OptionError as error:
        raise unreadable("its options", error) from None


@lru_cache(maxsize=4096)
def resolve(handler: str, dispatched: Options, declared: Options | None) -> EffectiveOptions:
    """Apply a dispatch's options over its definition's, which are None if it is not imported.

    The dispatcher calls this. So do the claim and the runner, which may know the definition when
    the dispatcher did not, or know a newer one.
    """
    both = dispatched.over(declared or NO_OPTIONS)
    staying = {name: it for name in _STAY_WITH_JOB if (it := getattr(both, name)) not in (None, "")}
    for_worker = replace(dispatched, **_UNSET_FOR_WORKER, **staying)
    template = JobTemplate(
        handler=handler,
        queue=both.queue or DEFAULT_QUEUE,
        priority=int(both.priority or Priority.LOW),
        max_attempts=both.tries or both.max_attempts or DEFAULT_MAX_ATTEMPTS,
        resolved=declared is not None,
        options=None if for_worker == NO_OPTIONS else json.encode(for_worker),
        limits=_limits(handler, both),
    )
    warning = _ignored_option(handler, dispatched, both) if declared else None
    timeout = shortest(both.timeout, both.more_timeout)
    return EffectiveOptions(template, timeout, both.backoff, both.backoff_jitter, warning)


def has_flow_to_add(declared: Options, stored: Options = NO_OPTIONS) -> bool:
    """Whether a job that was stored with these options lacks any that order or end it."""
    return bool(
        (declared.fair_key and not stored.fair_key)
        or (declared.sequence and not stored.sequence)
        or (declared.expires and not stored.expires)
    )


@lru_cache(maxsize=4096)
def attempt_policy(
    handler: str,
    stored: bytes | None,
    declared: Options,
    has_hook: bool,
    attempt: int,
    defaults: WorkerDefaults,
) -> AttemptPolicy:
    _, timeout, backoff, jitter, _ = resolve(handler, dispatched_options(stored), declared)
    timeout = defaults.timeout if timeout is None else timeout
    must_ask = declared.retry_on and timeout and defaults.may_be_killed
    return AttemptPolicy(
        timeout,
        wait_after(attempt, backoff or defaults.backoff),
        has_hook,
        defaults.backoff_jitter if jitter is None else jitter,
        retries_timeouts=not must_ask or allows_timeouts(declared.retry_on),
    )


def shortest(*timeouts: float | None) -> float | None:
    """A timeout of 0 is no limit, so it is the answer only if there is no other."""
    given = [each for each in timeouts if each is not None]
    return min(filter(None, given), default=0.0) if given else None


def _limits(handler: str, options: Options) -> bytes | None:
    limits = set(options.more_limits)
    if options.rate_limit:
        most, window, key = options.rate_limit
        limits.add(Limit(LimitKind.RATE, key, most, window))
    if group := options.concurrency_group:
        limits.add(Limit(LimitKind.GROUP, group, options.concurrency_limit or 0))
    keyed = sorted({replace(limit, key=limit.key or handler) for limit in limits})
    together = Limits(tuple(keyed), options.cost_units or 1)
    return None if together == NO_LIMITS else json.encode(together)


def _ignored_option(handler: str, dispatched: Options, both: Options) -> str | None:
    if both.concurrency_limit and not both.concurrency_group:
        return (
            f"{handler} has a concurrency_limit but no concurrency_group, so the limit is ignored"
        )
    if both.tries and dispatched.max_attempts not in (None, both.tries):
        return (
            f"{handler} has tries = {both.tries}, so max_attempts={dispatched.max_attempts} is "
            "ignored; rename `tries` to `max_attempts` to let a dispatch override it"
        )
    return None
