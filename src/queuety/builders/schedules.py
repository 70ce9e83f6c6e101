"""Declaring schedules. That touches no database: a worker stores them as it starts."""

import sys
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Unpack, get_args

from msgspec import Raw, json
from msgspec.structs import replace

from queuety.definitions.dispatch import JobInstance, prepare
from queuety.definitions.names import importable
from queuety.definitions.tasks import Task
from queuety.introspection.signatures import needs_arguments
from queuety.model import validators
from queuety.model.errors import DefinitionError, OptionError
from queuety.model.option_keywords import ScheduleKeywords
from queuety.model.options import Scope, options_for
from queuety.model.schedules.schedule import Overlap, Schedule
from queuety.model.schedules.stored_names import UnusedNames
from queuety.model.schedules.ticks import timing
from queuety.settings import process_settings
from queuety.submit.carried_context import NOTHING
from queuety.submit.job_specs import check_dispatch_options, specify
from queuety.submit.sinks import interceptor

Schedulable = str | JobInstance | type[JobInstance] | Task[[], object]

_KEYWORDS = ("every", "cron", "tz", "name", "overlap", *options_for(Scope.SCHEDULE))

_declared: dict[str | bytes, Schedule] = {}  # by name or, if it has none, by all that it says


class _Workers:
    """Where a schedule's jobs are bound for."""

    def __init__(self) -> None:
        self.settings = process_settings.current()
        self.leaves_process = True


def schedule(
    job: Schedulable,
    payload: Mapping[str, Any] | None = None,
    *,
    every: str | validators.Duration | None = None,
    cron: str | None = None,
    tz: str | tzinfo | None = None,
    name: str | None = None,
    overlap: Overlap = "allow",
    **options: Unpack[ScheduleKeywords],
) -> None:
    """Have workers dispatch this job `every` so often, or by a `cron` expression."""
    for key in options.keys() - options_for(Scope.DISPATCH).keys():
        hint = validators.suggestion(key.replace("timezone", "tz"), _KEYWORDS)
        raise OptionError(f"unknown option {key!r}; {hint}")
    if isinstance(payload, str | int | float | timedelta):
        raise OptionError(f"give the timing by keyword, as in every={payload!r} or cron=...")
    new = new_schedule(job, payload, (every, cron, tz), name, overlap, options)
    module = importable(sys._getframe(1).f_globals.get("__name__", "__main__"))
    new = replace(new, module=module, is_unnamed=not name)
    if fake := interceptor():
        fake.declare(new)
    elif _declared.setdefault(json.encode(new) if new.is_unnamed else new.name, new) != new:
        raise OptionError(f"another schedule is already called {name!r}")


def declared_schedules() -> list[Schedule]:
    unused = UnusedNames(it.name for it in _declared.values() if not it.is_unnamed)
    return [
        replace(it, name=unused.take(it.name)) if it.is_unnamed else it for it in _declared.values()
    ]


def new_schedule(
    job: object,
    payload: object,
    when: tuple[object, object, object],
    name: object,
    overlap: Any,
    options: Mapping[str, object],
) -> Schedule:
    """`when` is every, cron and tz."""
    if overlap not in get_args(Overlap):
        raise OptionError(f"overlap must be allow, skip or buffer, not {overlap!r}")
    for once_only in sorted(
        options_for(Scope.DISPATCH).keys() - options_for(Scope.SCHEDULE).keys()
    ):
        if options.get(once_only) is not None:
            raise OptionError(f"{once_only} is for one job, so a schedule cannot take it")
    prepared = prepare(_instance(job), payload, interceptor() or _Workers())
    prepared.captured = NOTHING
    spec = specify(prepared, check_dispatch_options(options))
    return Schedule(
        validators.optional("name", validators.name, name) or prepared.handler,
        timing(*when, now=datetime.now(UTC)),
        overlap,
        spec.template,
        Raw(spec.payload),
        spec.delay,
        spec.unique_key,
        spec.unique_until_start,
        hashes_payload=spec.hashes_payload,
        alias_keys=tuple(spec.alias_keys),
    )


def _instance(job: Any) -> object:
    """A task or a job class stands for its job with no arguments."""
    if not (callable(job) and hasattr(job, "__queuety__") and hasattr(job, "__name__")):
        return job
    if needs_arguments(job):
        call = ".job(...)" if isinstance(job, Task) else "(...)"
        raise DefinitionError(f"give the job its arguments, as in {job.__name__}{call}")
    return job.job() if isinstance(job, Task) else job()
