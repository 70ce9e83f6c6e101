"""From a prepared job and the options of its dispatch to the spec that is stored."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct, field, json
from msgspec.structs import replace

from queuety.dispatching.handles import JobHandle
from queuety.dispatching.sinks import Destination
from queuety.dispatching.traces import current_trace
from queuety.model import values
from queuety.model.current import CurrentJob, current_job
from queuety.model.errors import JobNotFound, OptionError
from queuety.model.options import (
    DEFAULT_QUEUE,
    NO_OPTIONS,
    OPTION_CHECKS,
    Checks,
    OptionKeywords,
    Options,
    Trace,
    check_options,
    ignored_options,
    limits_of,
    max_attempts_of,
)
from queuety.model.submission import JobSpec
from queuety.model.warning import warn


class PreparedJob(Struct):
    """A job whose payload is checked and encoded."""

    handler: str
    payload: bytes
    declared: Options | None  # None when this process does not have the definition
    subject: object
    fingerprint: Callable[[], bytes]  # the same for equal payloads, however they were spelt
    # These two are noted now, since it may be sent from another thread.
    trace: Trace = field(default_factory=current_trace)
    dispatched_by: CurrentJob = field(default_factory=current_job)


@runtime_checkable
class HasId(Protocol):
    def id(self) -> int: ...


JobId = int | HasId | JobHandle[Any]


class StepKeywords(OptionKeywords, total=False):
    concurrency_group: values.Key | None


class ScheduleKeywords(StepKeywords, total=False):
    delay: values.Duration | None
    unique: bool | str | None
    unique_while_processing: bool


class DispatchKeywords(ScheduleKeywords, total=False):
    at: datetime | None
    after: JobId | Iterable[JobId] | None


class EnqueueKeywords(DispatchKeywords, total=False):
    connection: object


def job_id_of(value: object) -> int:
    if isinstance(value, JobHandle):
        return value.id
    if not isinstance(value, int) and isinstance(value, HasId) and callable(value.id):
        return value.id()
    if isinstance(value, bool) or not isinstance(value, int):
        raise OptionError(f"a job's id is an integer, a JobHandle or a PendingJob, not {value!r}")
    if not 0 < value < 2**63:
        raise JobNotFound(value)
    return value


def _ids_or_handles(value: object) -> list[int | JobHandle[Any]]:
    given = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    return [each if isinstance(each, JobHandle) else job_id_of(each) for each in given]


def _unique(value: object) -> bool | str:
    if not isinstance(value, bool | str) or value == "":
        raise ValueError("must be true, false or a key as text")
    return value


_CHECKS: Checks = {
    **OPTION_CHECKS,
    "delay": values.seconds,
    "at": values.instant,
    "unique": _unique,
    "unique_while_processing": values.flag,
    "after": _ids_or_handles,
}


def check_dispatch_options(
    given: Mapping[str, object], destination: Destination | None = None
) -> dict[str, Any]:
    """With a destination, a handle in `after` must be of a job in that same database."""
    options = check_options(given, _CHECKS) if given else {}
    if "delay" in options and "at" in options:
        raise OptionError("give delay or at, not both")
    if parents := options.get("after"):
        for parent in parents:
            if destination and isinstance(parent, JobHandle):
                parent._require_in(destination)
        options["after"] = sorted({job_id_of(parent) for parent in parents})
    return options


def specify(job: PreparedJob, options: Mapping[str, Any]) -> JobSpec:
    """Apply checked options over those that the job's definition declares."""
    if not (options or job.trace) and (model := _plain_spec(job.handler, job.declared)):
        return replace(model, payload=job.payload, subject=job.subject)
    return _specify(job, options)


@lru_cache(maxsize=1024)
def _plain_spec(handler: str, declared: Options | None) -> JobSpec | None:
    """For a dispatch with no options, unless that has something to warn of."""
    if declared and ignored_options(handler, NO_OPTIONS, declared):
        return None
    return _specify(PreparedJob(handler, b"", declared, None, bytes, trace=()), {})


def _specify(job: PreparedJob, options: Mapping[str, Any]) -> JobSpec:
    declared = job.declared or NO_OPTIONS
    for_worker = _for_worker(options, job.trace)
    if job.declared and (ignored := ignored_options(job.handler, for_worker, declared)):
        warn(ignored)
    stored_options = None if for_worker is NO_OPTIONS else json.encode(for_worker)
    unique = options.get("unique")
    return JobSpec(
        job.handler,
        job.payload,
        queue=options.get("queue") or declared.queue or DEFAULT_QUEUE,
        priority=int(options.get("priority", declared.priority or 0)),
        max_attempts=max_attempts_of(for_worker, declared),
        resolved=job.declared is not None,
        options=stored_options,
        limits=limits_of(job.handler, stored_options, declared),
        delay=options.get("delay", 0.0),
        at=options.get("at"),
        after=options.get("after", ()),
        unique_key=_unique_key(job, unique) if unique else None,
        unique_until_start=bool(unique) and not options.get("unique_while_processing", True),
        subject=job.subject,
        may_follow=job.dispatched_by.id if unique and options.keys() & {"delay", "at"} else None,
    )


_WORKER_OPTIONS = frozenset({*OPTION_CHECKS, "catch"} - {"queue", "priority"})


def _for_worker(options: Mapping[str, Any], trace: Trace) -> Options:
    if _WORKER_OPTIONS.isdisjoint(options) and not trace:
        return NO_OPTIONS
    return Options(trace=trace, **{key: options[key] for key in _WORKER_OPTIONS & options.keys()})


def _unique_key(job: PreparedJob, unique: bool | str) -> str:
    if isinstance(unique, str):
        identity = b"key\0" + unique.encode(errors="surrogatepass")
    else:
        identity = b"payload\0" + job.fingerprint()
    return hashlib.blake2b(job.handler.encode() + b"\0" + identity, digest_size=16).hexdigest()
