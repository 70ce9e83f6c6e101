"""The dispatches that need no builder."""

from collections.abc import Iterable, Mapping
from typing import Any

from queuety.defining import registry
from queuety.defining.calling import finish
from queuety.defining.finding import Finder
from queuety.defining.preparing import definition_of, prepare, specify_all, subject_from
from queuety.dispatching.awaiting import submit
from queuety.dispatching.drafts import send_held_jobs
from queuety.dispatching.handles import JobHandle
from queuety.dispatching.sinks import Sink, current_sink
from queuety.dispatching.specs import check_dispatch_options, specify
from queuety.model.errors import DefinitionError, UnknownHandler
from queuety.model.submission import JobSpec, Submission
from queuety.settings import Settings


def enqueue(
    own: Sink | None,
    job: object,
    payload: object,
    options: Mapping[str, object],
    connection: object,
) -> int:
    send_held_jobs()
    sink = current_sink(own)
    return sink.submit(Submission([spec_of(job, payload, options, sink)], None, connection))[0]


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
    definition = registry.definitions().get(handler)
    return JobHandle(job_id, sink, definition.rebuild_result if definition else lambda it: it)


def spec_of(job: object, payload: object, options: Mapping[str, object], sink: Sink) -> JobSpec:
    return specify(prepare(job, payload, sink), check_dispatch_options(options, sink))


def batch(own: Sink | None, items: Iterable[object], connection: object) -> list[int]:
    send_held_jobs()
    sink = current_sink(own)
    return sink.submit(Submission(list(specify_all(items, sink)), connection=connection))


def run_now(job: object, payload: object, settings: Settings) -> object:
    send_held_jobs()
    if not isinstance(job, str):
        return finish(definition_of(job, payload).run(job))
    try:
        definition = registry.definitions().get(job) or Finder(settings.app).definition(job)
    except UnknownHandler as error:
        raise DefinitionError(str(error)) from None
    given = {} if payload is None else payload
    return finish(definition.run(subject_from(definition, given, settings.max_payload_bytes)))
