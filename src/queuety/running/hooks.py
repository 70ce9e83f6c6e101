"""Running `failed()` or a chain's catch handler, as the job that a burial queued."""

import logging

from msgspec import json

from queuety.defining.catching import call_catch_handler
from queuety.model.attempts import ClaimedJob
from queuety.model.errors import PayloadError
from queuety.model.hooks import CATCH_HOOK, Burial
from queuety.running.calls import bind
from queuety.running.workshop import Workshop

log = logging.getLogger("queuety")

# The last exception that buried a job in this process, and that job's id and attempt.
HeldException = tuple[int, int, BaseException]


def run_hook(hook: ClaimedJob, workshop: Workshop, held: HeldException | None) -> object:
    burial = json.decode(hook.payload, type=Burial)
    job = burial.job
    is_real = held is not None and held[:2] == (job.id, job.attempts)
    exception = held[2] if held and is_real else burial.fault.stand_in(job.id)
    if hook.handler == CATCH_HOOK:
        return call_catch_handler(workshop.catch_handler(burial.catch or ""), job, exception)
    definition = workshop.definition(job.handler, burial.owner_kind)
    if not definition.has_hook:  # whoever buried the job could not tell
        return None
    try:
        payload = json.encode(job.payload)
        subject, _ = bind(definition, burial.owner_kind, payload, hook.run_state)
    except PayloadError as error:
        log.warning("failed() is skipped for job %d: %s", job.id, error)
        return None
    return definition.run_hook(subject, exception)
