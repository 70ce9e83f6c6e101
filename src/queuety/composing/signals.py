"""Checking a signal, and sending it."""

from queuety.defining.payloads import plain_value
from queuety.dispatching.drafts import send_held_jobs
from queuety.dispatching.sinks import Sink
from queuety.model import values
from queuety.model.submission import NewSignal, Submission


def new_signal(
    sink: Sink, run_id: int, name: str, data: object, key: values.Key | None, wait_id: str | None
) -> NewSignal:
    name = values.checked("a signal's name", values.name, name)
    stored = plain_value(f"the signal {name}", "data", data, sink.settings.max_payload_bytes)
    return NewSignal(
        values.row_id("workflow run", run_id),
        name,
        stored,
        values.optional("key", values.key, key),
        values.optional("wait_id", values.name, wait_id),
    )


def send_signal(sink: Sink, new: NewSignal, connection: object) -> bool:
    send_held_jobs()
    return bool(sink.submit(Submission((), None, connection, new)))
