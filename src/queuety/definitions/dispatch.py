"""The first stage of every dispatch: find the definition, and encode the payload with it."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from inspect import Signature
from typing import Any, Protocol, cast

from msgspec.structs import replace

from queuety.definitions import registry
from queuety.definitions.definition import Definition
from queuety.definitions.names import chosen_name
from queuety.introspection.call_sites import chained_calls
from queuety.model.errors import (
    DefinitionError,
    OptionError,
    PayloadError,
    QueuetyError,
    UnknownField,
)
from queuety.model.jobs.submission import JobSpec, Submission
from queuety.model.options import NO_OPTIONS, Options
from queuety.payloads.arguments import PlainPayload, TypedPayload
from queuety.payloads.decorated_calls import WrappedCalls
from queuety.submit import write_retries
from queuety.submit.async_dispatch import send_earlier_jobs, submit
from queuety.submit.carried_context import carriers
from queuety.submit.finalizers import is_collecting
from queuety.submit.job_handle import JobHandle
from queuety.submit.job_specs import PreparedJob, check_dispatch_options, specify
from queuety.submit.pending_job import PendingJob
from queuety.submit.sinks import Destination, Sink, current_sink, submit_to
from queuety.submit.unsent_jobs import send_unsent_jobs


class JobInstance(Protocol):
    """An instance of a job class, or what a task's `job(...)` returns."""

    def handle(self) -> object: ...


Dispatchable = JobInstance | Mapping[str, Any]
JobWithOptions = tuple[PreparedJob, Options]


def start_dispatch(
    job: object,
    payload: object = None,
    own: Sink | None = None,
    connection: object = None,
    options: Mapping[str, object] | None = None,
) -> PendingJob:
    """Call this directly from a public function: it inspects that function's caller."""
    may_block = send_earlier_jobs()
    sink = current_sink(own)
    prepared = prepare(job, payload, sink)
    checked = check_dispatch_options(options or {}, sink)
    if connection is not None:
        (pending := PendingJob(prepared, sink, checked)).using(connection)
        return pending
    calls = chained_calls(sys._getframe(1)) if may_block else None
    if calls == 0 and not is_collecting():
        submit_to(sink, Submission([specify(prepared, checked)]))
        return cast(PendingJob, None)  # which the caller throws away
    if calls is None:  # a bare statement raises its failure, so it is never kept
        write_retries.require_room(prepared.handler)
    if may_block:
        sink.open()
    return PendingJob(prepared, sink, checked, calls)


def prepare(job: object, payload: object, sink: Destination) -> PreparedJob:
    if isinstance(job, str):
        return _prepare_named(job, {} if payload is None else payload, sink)
    return _prepare_subject(definition_of(job, payload), job, sink)


def prepare_all(items: Iterable[object], sink: Sink) -> Iterator[JobWithOptions]:
    """Prepare job instances, and dicts of a handler with its payload and options."""
    for position, item in _numbered(items):
        try:
            yield prepare_item(item, sink)
        except QueuetyError as error:
            error.add_note(f"in the job at index {position}")
            raise


def specify_all(items: Iterable[object], sink: Sink) -> Iterator[JobSpec]:
    """The same, and on to specs. Instances of one job mostly differ in nothing but the payload."""
    settings, keeps_subjects = sink.settings, not sink.leaves_process
    limit = settings.max_payload_bytes
    models: dict[tuple[type, object], JobSpec] = {}
    for position, item in _numbered(items):
        try:
            definition: Any = getattr(item, "__queuety__", None)
            if model := models.get((type(item), definition)):
                payload = definition.encode_for(settings)(item, limit)
                yield replace(model, payload=payload, subject=item if keeps_subjects else None)
                continue
            yield (spec := specify(*prepare_item(item, sink)))
            # A generator may give each job in another context, such as another tenant's.
            if definition and not (definition.varies or spec.unique_key or carriers):
                models[type(item), definition] = spec
        except QueuetyError as error:
            error.add_note(f"in the job at index {position}")
            raise


def _numbered(items: Iterable[object]) -> Iterator[tuple[int, object]]:
    if not isinstance(items, Iterable) or isinstance(items, str | Mapping):
        raise OptionError(f"expected a list of jobs, not a {type(items).__qualname__}")
    return enumerate(items)


def definition_of(job: object, payload: object = None) -> Definition:
    definition = getattr(job, "__queuety__", None)
    if not isinstance(definition, Definition):
        if isinstance(job, PendingJob):
            raise DefinitionError("that job is already dispatched; pass Job(...) or task.job(...)")
        raise DefinitionError(
            f"expected a job instance or a handler's name, not {job!r:.80}; a task's instance is "
            "task.job(...)"
        )
    if isinstance(job, type) or not hasattr(job, "handle"):
        call = "(...)" if isinstance(job, type) else ".job(...)"
        raise DefinitionError(f"pass an instance, as in {definition.target.__name__}{call}")
    if payload is not None:
        raise PayloadError(f"{definition.name} carries its own payload, so takes no other")
    return definition


def subject_from(definition: Definition, payload: object, limit: int) -> object:
    """The subject that this plain payload describes."""
    if isinstance(definition.payload, PlainPayload):
        return payload
    stored = PlainPayload(definition.name).encode(payload, limit)
    fields = cast("TypedPayload | WrappedCalls", definition.payload_format).signature
    _require_known_fields(definition.name, fields, payload)
    try:
        return definition.rebuild(stored)
    except UnknownField as error:  # here it is a mistake, and no deploy will fix it
        raise PayloadError(str(error)) from None


def _require_known_fields(name: str, signature: Signature, payload: Any) -> None:
    for key in payload:
        if key not in signature.parameters:
            raise PayloadError(f"{name} has no field {key!r}; it takes {signature}")


def prepare_item(item: object, sink: Sink) -> JobWithOptions:
    if hasattr(item, "__queuety__") or not isinstance(item, Mapping):
        return _prepare_subject(definition_of(item), item, sink), NO_OPTIONS
    options = dict(item)
    if "handler" not in options:
        raise OptionError("a job given as a dict needs the key 'handler'")
    job = prepare(options.pop("handler"), options.pop("payload", None), sink)
    return job, check_dispatch_options(options, sink)


def _prepare_named(name: str, payload: object, sink: Destination) -> PreparedJob:
    limit = sink.settings.max_payload_bytes
    if definition := registry.find(name):
        return _prepare_subject(definition, subject_from(definition, payload, limit), sink)
    plain = PlainPayload(name := chosen_name(name))
    return PreparedJob(name, plain.encode(payload, limit), plain, None, payload)


def _prepare_subject(definition: Definition, subject: object, sink: Destination) -> PreparedJob:
    if definition.unreachable:
        require_reachable(definition.name, definition.unreachable, sink)
    stored = definition.encode_for(sink.settings)(subject, sink.settings.max_payload_bytes)
    options = definition.options_of(subject) if definition.varies else definition.options
    return PreparedJob(
        definition.name, stored, definition.payload_format, options, subject, definition.aliases
    )


def require_reachable(name: str, obstacle: str | None, sink: Destination) -> None:
    if obstacle and sink.leaves_process:
        raise DefinitionError(f"no worker could run {name}: {obstacle}")


def enqueue(
    own: Sink | None,
    job: object,
    payload: object,
    options: Mapping[str, object],
    connection: object,
) -> int:
    send_unsent_jobs()
    sink = current_sink(own)
    return submit_to(sink, Submission([spec_of(job, payload, options, sink)], None, connection))[0]


async def aenqueue(
    job: object, payload: object, options: Mapping[str, object], connection: object
) -> int:
    sink = current_sink()
    ids = await submit(sink, lambda: Submission([spec_of(job, payload, options, sink)]), connection)
    return ids[0]


def enqueue_for_handle(
    job: object, options: Mapping[str, object], connection: object = None
) -> JobHandle[Any]:
    sink, rebuild = current_sink(), definition_of(job).rebuild_result
    return JobHandle(enqueue(sink, job, None, options, connection), sink, rebuild)


async def aenqueue_for_handle(
    job: object, options: Mapping[str, object], connection: object = None
) -> JobHandle[Any]:
    sink, rebuild = current_sink(), definition_of(job).rebuild_result
    return JobHandle(await aenqueue(job, None, options, connection), sink, rebuild)


def handle_for(job_id: int, handler: str, sink: Sink) -> JobHandle[Any]:
    """Its result is plain JSON unless this process has imported the job's code."""
    definition = registry.find(handler)
    return JobHandle(job_id, sink, definition.rebuild_result if definition else lambda it: it)


def spec_of(job: object, payload: object, options: Mapping[str, object], sink: Sink) -> JobSpec:
    return specify(prepare(job, payload, sink), check_dispatch_options(options, sink))


def batch(own: Sink | None, items: Iterable[object], connection: object) -> list[int]:
    send_unsent_jobs()
    sink = current_sink(own)
    return submit_to(sink, Submission(list(specify_all(items, sink)), connection=connection))
