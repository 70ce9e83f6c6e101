"""Running `failed()` or a chain's catch handler, as the job that a burial queued."""

from dataclasses import replace

from msgspec import json

from queuety.defining.catching import call_catch_handler
from queuety.model.attempts import ClaimedJob
from queuety.model.hooks import CATCH_HOOK, Burial
from queuety.model.notes import without_notes
from queuety.running.calls import bind
from queuety.running.workshop import Workshop

# The last exception that buried a job in this process, and that job's id and attempt.
HeldException = tuple[int, int, BaseException]


def run_hook(hook: ClaimedJob, workshop: Workshop, held: HeldException | None) -> object:
    burial = json.decode(hook.payload, type=Burial)
    job = burial.job
    is_real = held is not None and held[:2] == (job.id, job.attempts)
    exception = held[2] if held and is_real else burial.fault.stand_in(job.id)
    if hook.handler == CATCH_HOOK:
        record = replace(job, payload=without_notes(job.payload))
        return call_catch_handler(workshop.catch_handler(burial.catch or ""), record, exception)
    definition = workshop.definition(job.handler, burial.owner_kind)
    if not definition.has_hook:  # whoever buried the job could not tell
        return None
    # If this raises, the hook is passed on or retried, like any job that cannot be rebuilt here.
    subject, _ = bind(definition, burial.owner_kind, json.encode(job.payload), hook.run_state)
    return definition.run_hook(subject, exception)
