"""An OpenTelemetry span for each attempt, in the trace that dispatched the job."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from queuety.model.control_flow import NOT_FAILURES
from queuety.model.current_job import CurrentJob, current_job

_FLUSH_MILLISECONDS = 500


def is_in_use() -> bool:
    return "opentelemetry.trace" in sys.modules  # there are no spans unless someone has imported it


def capture() -> dict[str, str]:
    from opentelemetry import propagate

    headers: dict[str, str] = {}
    propagate.inject(headers)
    return headers


@contextmanager
def restore(headers: Mapping[str, str]) -> Iterator[None]:
    from opentelemetry import context, propagate, trace

    job, token = current_job(), context.attach(propagate.extract(headers, context.Context()))
    try:
        with trace.get_tracer("queuety").start_as_current_span(
            job.name,
            kind=trace.SpanKind.CONSUMER,
            attributes=_attributes(job),
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except NOT_FAILURES:
                raise
            except BaseException as raised:
                error = job._reporter.as_reported(raised)
                span.record_exception(error)
                span.set_attribute("error.type", _name_of(type(error)))
                span.set_status(trace.StatusCode.ERROR, type(error).__name__)
                raise
    finally:
        context.detach(token)


def flush() -> None:
    from opentelemetry import trace

    getattr(trace.get_tracer_provider(), "force_flush", lambda _: None)(_FLUSH_MILLISECONDS)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def _attributes(job: CurrentJob) -> dict[str, str | int]:
    return {
        "messaging.system": "queuety",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": job.queue,
        "messaging.message.id": str(job.id),
        "queuety.attempt": job.attempt,
    }
