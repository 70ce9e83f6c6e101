"""From whatever a user dispatches to a prepared job, or to a builder that holds one."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from inspect import Signature
from typing import Any, Protocol, cast

from msgspec.structs import replace

from queuety.defining import catching, registry
from queuety.defining.definition import Definition
from queuety.defining.names import chosen_name, dotted_name, why_unreachable
from queuety.defining.payloads import PlainPayload
from queuety.dispatching import kept
from queuety.dispatching.awaiting import make_way
from queuety.dispatching.chains import ChainBuilder, Link
from queuety.dispatching.finalizers import is_collecting
from queuety.dispatching.pending import PendingJob
from queuety.dispatching.sinks import Destination, Sink, current_sink
from queuety.dispatching.specs import PreparedJob, check_dispatch_options, specify
from queuety.dispatching.statements import chained_calls
from queuety.model.errors import (
    DefinitionError,
    OptionError,
    PayloadError,
    QueuetyError,
    UnknownField,
)
from queuety.model.submission import JobSpec, Submission


class JobInstance(Protocol):
    """An instance of a job class, or what a task's `job(...)` returns."""

    def handle(self) -> object: ...


Dispatchable = JobInstance | Mapping[str, Any]
Leader = tuple[Definition, Callable[..., JobInstance]]


def start_dispatch(
    job: object,
    payload: object = None,
    own: Sink | None = None,
    connection: object = None,
    options: Mapping[str, object] | None = None,
) -> PendingJob:
    """Call this directly from a public function: it inspects that function's caller."""
    may_block = make_way()
    sink = current_sink(own)
    prepared = prepare(job, payload, sink)
    checked = check_dispatch_options(options, sink) if options else {}
    if connection is not None:
        (pending := PendingJob(prepared, sink, checked)).using(connection)
        return pending
    calls = chained_calls(sys._getframe(1)) if may_block else None
    if calls == 0 and not is_collecting():
        sink.submit(Submission([specify(prepared, checked)]))
        return cast(PendingJob, None)  # which the caller throws away
    if calls is None:  # a bare statement raises its failure, so it is never kept
        kept.require_room(prepared.handler)
    if may_block:
        sink.open()
    return PendingJob(prepared, sink, checked, calls)


def start_chain(
    jobs: Iterable[object],
    leader: Leader | None = None,
    own: Sink | None = None,
    connection: object = None,
) -> ChainBuilder:
    make_way()
    sink = current_sink(own)
    return ChainBuilder(_ChainSource(list(prepare_all(jobs, sink)), leader, sink), sink, connection)


def prepare(job: object, payload: object, sink: Destination) -> PreparedJob:
    if isinstance(job, str):
        return _prepare_named(job, {} if payload is None else payload, sink)
    return _prepare_subject(definition_of(job, payload), job, sink)


def prepare_all(items: Iterable[object], sink: Sink) -> Iterator[Link]:
    """Prepare job instances, and dicts of a handler with its payload and options."""
    for position, item in _numbered(items):
        try:
            yield _prepare_item(item, sink)
        except QueuetyError as error:
            error.add_note(f"in the job at index {position}")
            raise


def specify_all(items: Iterable[object], sink: Sink) -> Iterator[JobSpec]:
    """The same, and on to specs. Instances of one job mostly differ in nothing but the payload."""
    limit, keeps_subjects = sink.settings.max_payload_bytes, not sink.leaves_process
    models: dict[tuple[type, object], JobSpec] = {}
    for position, item in _numbered(items):
        try:
            definition: Any = getattr(item, "__queuety__", None)
            if model := models.get((type(item), definition)):
                payload = definition.encode(item, limit)
                yield replace(model, payload=payload, subject=item if keeps_subjects else None)
                continue
            yield (spec := specify(*_prepare_item(item, sink)))
            if definition and not definition.varies:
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
        raise DefinitionError(f"expected a job instance or a handler's name, not {job!r:.80}")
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
    _require_known_fields(definition.name, definition.payload.signature, payload)
    try:
        return definition.rebuild(stored)
    except UnknownField as error:  # here it is a mistake, and no deploy will fix it
        raise PayloadError(str(error)) from None


def _require_known_fields(name: str, signature: Signature, payload: Any) -> None:
    for key in payload:
        if key not in signature.parameters:
            raise PayloadError(f"{name} has no field {key!r}; it takes {signature}")


def _prepare_item(item: object, sink: Sink) -> Link:
    if hasattr(item, "__queuety__") or not isinstance(item, Mapping):
        return _prepare_subject(definition_of(item), item, sink), {}
    options = dict(item)
    if "handler" not in options:
        raise OptionError("a job given as a dict needs the key 'handler'")
    job = prepare(options.pop("handler"), options.pop("payload", None), sink)
    return job, check_dispatch_options(options, sink)


def _prepare_named(name: str, payload: object, sink: Destination) -> PreparedJob:
    limit = sink.settings.max_payload_bytes
    if definition := registry.definitions().get(name):
        return _prepare_subject(definition, subject_from(definition, payload, limit), sink)
    shape = PlainPayload(name := chosen_name(name))
    stored = shape.encode(payload, limit)
    return PreparedJob(name, stored, None, payload, lambda: shape.fingerprint(stored))


def _prepare_subject(definition: Definition, subject: object, sink: Destination) -> PreparedJob:
    if definition.unreachable:
        require_reachable(definition.name, definition.unreachable, sink)
    stored = definition.encode(subject, sink.settings.max_payload_bytes)
    options = definition.options_of(subject) if definition.varies else definition.options
    return PreparedJob(
        definition.name, stored, options, subject, lambda: definition.fingerprint(stored)
    )


def require_reachable(name: str, obstacle: str | None, sink: Destination) -> None:
    if obstacle and sink.leaves_process:
        raise DefinitionError(f"no worker could run {name}: {obstacle}")


class _ChainSource:
    def __init__(self, links: list[Link], leader: Leader | None, sink: Sink) -> None:
        self._links = links
        self._leader = leader
        self._sink = sink

    def links(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[Link]:
        if self._leader is None:
            if args or kwargs:
                raise OptionError("only a chain made by with_chain takes arguments at dispatch")
            return self._links
        definition, build = self._leader
        listed_first = self._links and self._links[0][0].handler == definition.name
        if listed_first and not args and not kwargs:
            return self._links
        return [_prepare_item(build(*args, **kwargs), self._sink), *self._links]

    def catch_name(self, handler: Callable[..., object]) -> str:
        if not catching.is_catch_handler(handler):
            raise DefinitionError(
                f"{handler!r:.80} cannot catch: give a class with handle(), handle(job) or "
                "handle(job, exception), or a function of one of those shapes"
            )
        name = dotted_name(handler)
        require_reachable(name, why_unreachable(name), self._sink)
        catching.given[name] = handler
        return name
