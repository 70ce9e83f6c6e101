"""Checking a signal, and sending it."""

from typing import Any, overload

from queuety.model import validators
from queuety.model.jobs.submission import JobSignal, NewSignal, Submission
from queuety.payloads.arguments import plain_value
from queuety.submit.job_handle import JobHandle
from queuety.submit.sinks import Sink, current_sink, submit_to
from queuety.submit.unsent_jobs import send_unsent_jobs


@overload
def new_signal(
    sink: Sink,
    receiver: int,
    name: str,
    data: object,
    key: validators.Key | None,
    wait_id: str | None,
) -> NewSignal: ...
@overload
def new_signal(
    sink: Sink,
    receiver: JobHandle[Any],
    name: str,
    data: object,
    key: validators.Key | None,
    wait_id: str | None,
) -> JobSignal: ...
def new_signal(
    sink: Sink,
    receiver: int | JobHandle[Any],
    name: str,
    data: object,
    key: validators.Key | None,
    wait_id: str | None,
) -> NewSignal | JobSignal:
    name = validators.checked("a signal's name", validators.name, name)
    stored = plain_value(f"the signal {name}", "data", data, sink.settings.max_payload_bytes)
    key = validators.optional("key", validators.key, key)
    wait_id = validators.optional("wait_id", validators.name, wait_id)
    if isinstance(receiver, JobHandle):
        return JobSignal(receiver.id, name, stored, key, wait_id)
    return NewSignal(validators.row_id("workflow run", receiver), name, stored, key, wait_id)


def sink_for(receiver: object, own: Sink | None) -> Sink:
    """In another database, a handle's id would be another job's."""
    return current_sink(receiver._sink if isinstance(receiver, JobHandle) else own)


def send_signal(sink: Sink, new: NewSignal | JobSignal, connection: object) -> bool:
    send_unsent_jobs()
    return bool(submit_to(sink, Submission((), None, connection, new)))
