"""Sentry's traces, from a dispatch to its job. Version 2 of the SDK has transactions for that."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sentry_sdk

from queuety.model.control_flow import NOT_FAILURES
from queuety.model.jobs.attempts import ClaimedJob

_TRACE, _BAGGAGE = "sentry-trace", "sentry-baggage"  # OpenTelemetry stores a `baggage` of its own
_OPERATION, _ORIGIN = "queue.process", "auto.queue.queuety"

_sdk: Any = sentry_sdk  # its types describe only the version that is installed


def headers() -> dict[str, str]:
    found = {_TRACE: sentry_sdk.get_traceparent(), _BAGGAGE: sentry_sdk.get_baggage()}
    return {name: value for name, value in found.items() if value}


def resume(stored: Mapping[str, str], **transaction: str) -> Any:
    """In the current scope. With no headers, it begins a new trace."""
    names = {_TRACE: _TRACE, _BAGGAGE: "baggage"}
    incoming = {names[name]: value for name, value in stored.items() if name in names}
    if _has_transactions():
        return _sdk.continue_trace(incoming, **transaction)
    _sdk.traces.new_trace()
    return _sdk.traces.continue_trace(incoming)


@contextmanager
def span_of(job: ClaimedJob, stored: Mapping[str, str]) -> Iterator[None]:
    deferral = None
    with _started(job, stored):
        try:
            yield
        except NOT_FAILURES as error:  # which must not mark the span as failed
            deferral = error
    if deferral:
        raise deferral


def _started(job: ClaimedJob, stored: Mapping[str, str]) -> Any:
    attributes = {
        "messaging.system": "queuety",
        "messaging.destination.name": job.queue,
        "messaging.message.id": str(job.id),
        "messaging.message.retry.count": job.attempt - 1,
    }
    made = resume(stored, name=job.handler, op=_OPERATION, source="task", origin=_ORIGIN)
    if not _has_transactions():
        attributes |= {"sentry.op": _OPERATION, "sentry.origin": _ORIGIN}
        return _sdk.traces.start_span(name=job.handler, attributes=attributes, parent_span=None)
    transaction = _sdk.start_transaction(made)
    transaction.set_status("ok")
    for name, value in attributes.items():
        transaction.set_data(name, value)
    return transaction


def _has_transactions() -> bool:
    streams = sentry_sdk.get_client().options.get("trace_lifecycle") == "stream"
    return hasattr(sentry_sdk, "start_transaction") and not streams
