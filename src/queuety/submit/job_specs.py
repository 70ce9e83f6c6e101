"""From a prepared job and the options of its dispatch to the spec that is stored."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct, field
from msgspec.structs import replace

from queuety.model import validators
from queuety.model.current_job import CurrentJob, current_job
from queuety.model.errors import JobNotFound, OptionError, warn
from queuety.model.hashing import hex_digest
from queuety.model.jobs.submission import JobSpec
from queuety.model.option_combinations import refuse_conflicts, require_companions
from queuety.model.option_keywords import ScheduleKeywords
from queuety.model.options import (
    NO_OPTIONS,
    JobTemplate,
    Options,
    Scope,
    check_options,
    resolve,
)
from queuety.payloads.arguments import PayloadFormat
from queuety.submit.carried_context import NOTHING, Captured, capture_context
from queuety.submit.job_handle import JobHandle
from queuety.submit.sinks import Destination


class PreparedJob(Struct):
    """A job whose payload is checked and encoded."""

    handler: str
    payload: bytes
    payload_format: PayloadFormat
    declared: Options | None  # None when this process does not have the definition
    subject: object
    aliases: tuple[str, ...] = ()
    # These two are noted now, since it may be sent from another thread.
    captured: Captured = field(default_factory=capture_context)
    dispatched_by: CurrentJob = field(default_factory=current_job)


@runtime_checkable
class HasId(Protocol):
    def id(self) -> int: ...


JobId = int | HasId | JobHandle[Any]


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


def check_dispatch_options(
    given: Mapping[str, object], destination: Destination | None = None
) -> Options:
    """With a destination, a handle or a `PendingJob` in `after` must be of that same database."""
    options = check_options(given, Scope.DISPATCH) if given else NO_OPTIONS
    refuse_conflicts(options)
    parents: tuple[object, ...] = options.after
    for parent in parents:
        if destination and hasattr(parent, "_require_in"):
            parent._require_in(destination)
    ids = {validators.checked("after", job_id_of, parent) for parent in parents}
    return replace(options, after=tuple(sorted(ids))) if ids else options


def specify(job: PreparedJob, options: Options) -> JobSpec:
    """Apply a dispatch's checked options over those that the job's definition declares."""
    declared = job.declared or NO_OPTIONS
    if options is NO_OPTIONS and declared.debounce is None and not declared.unique_for:
        template = template_for(job.handler, options, job.declared, job.captured)
        return JobSpec(template, job.payload, subject=job.subject)
    refuse_conflicts(options)  # again, since a `PendingJob` gets them one at a time
    require_companions(options, job.declared)
    if options.debounce is not None or declared.debounce is not None:
        return _debounced(job, options, options.over(declared))
    has_unique_for = bool(options.unique_for or declared.unique_for)
    unique = has_unique_for if options.unique is None else options.unique
    # These differ from job to job and may be large, so they are kept out of the templates' cache.
    shared = replace(options, delay=None, at=None, after=(), unique=None)
    is_for_later = options.delay is not None or options.at is not None
    key, *alias_keys = _unique_keys(job, unique) if unique else [""]
    return JobSpec(
        template_for(job.handler, shared, job.declared, job.captured),
        job.payload,
        delay=options.delay or 0.0,
        at=options.at,
        after=options.after,
        unique_key=key or None,
        unique_until_start=bool(unique) and options.unique_while_processing is False,
        subject=job.subject,
        hashes_payload=unique is True,
        alias_keys=alias_keys,
        may_follow=job.dispatched_by.id if unique and is_for_later else None,
    )


def _debounced(job: PreparedJob, options: Options, both: Options) -> JobSpec:
    """It holds a unique key until it starts, by which later dispatches find it."""
    refuse_conflicts(both)
    key, *alias_keys = _unique_keys(job, both.debounce_key or True, b"debounce ")
    stored = replace(options, delay=None, at=None, debounce_id=key)
    return JobSpec(
        template_for(job.handler, stored, job.declared, job.captured),
        job.payload,
        delay=max(both.delay or 0.0, both.debounce or 0.0),
        at=both.at,
        unique_key=key,
        unique_until_start=True,
        subject=job.subject,
        hashes_payload=not both.debounce_key,
        alias_keys=alias_keys,
    )


def template_for(
    handler: str, options: Options, declared: Options | None, captured: Captured
) -> JobTemplate:
    """`resolve`, with a warning for an option that has no effect."""
    if captured != NOTHING:
        options = replace(options, trace=captured.trace, context=captured.context)
    effective = resolve(handler, options, declared)
    if effective.warning:
        warn(effective.warning)
    return effective.template


def _unique_keys(job: PreparedJob, unique: bool | str, kind: bytes = b"") -> list[str]:
    """Under its name, and then under each alias."""
    if isinstance(unique, str):
        identity = b"key\0" + unique.encode(errors="surrogatepass")
    else:
        identity = b"payload\0" + job.payload_format.fingerprint(job.payload)
    rest = b"\0" + kind + job.captured.for_unique_keys + identity
    return [hex_digest(name.encode() + rest, 16) for name in (job.handler, *job.aliases)]
