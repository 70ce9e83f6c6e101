"""Running `failed()` or a chain's catch handler, as the job that a burial queued."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from msgspec import Raw, Struct, json

from queuety.definitions.chains import call_catch_handler
from queuety.definitions.definition import Definition
from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.jobs.failure_hooks import CATCH_HOOK, BuriedJob
from queuety.model.jobs.old_workers import without_suffix
from queuety.model.jobs.payload_notes import without_notes
from queuety.model.secret_values import masked
from queuety.model.stored_json import raw_fields
from queuety.runner.builder_calls import bind
from queuety.runner.job_data import JobData
from queuety.runner.loaded_app import LoadedApp

# The last exception that buried a job in this process, and that job's id and attempt.
LastException = tuple[int, int, BaseException]


class _HookPayload(Struct):
    job: dict[str, Raw]  # whose payload and progress may be encrypted


def buried_payload(hook: ClaimedJob) -> bytes:
    return bytes(json.decode(hook.payload, type=_HookPayload).job["payload"])


def find_hook(
    hook: ClaimedJob, data: JobData, app: LoadedApp, last: LastException | None
) -> Callable[[], object]:
    """This imports its code, and calls none of it."""
    fields = json.decode(hook.payload, type=_HookPayload).job
    progress = Raw(app.keyring.decrypt(bytes(fields["progress"])))
    opened = {"job": fields | {"payload": None, "progress": progress}}
    burial = json.decode(json.encode(raw_fields(hook.payload) | opened), type=BuriedJob)
    job = replace(burial.job, handler=without_suffix(burial.job.handler))
    is_real = last is not None and last[:2] == (job.id, job.attempts)
    exception = last[2] if last and is_real else burial.fault.stand_in(job.id)
    if hook.handler != CATCH_HOOK:
        definition = app.definition(job.handler, burial.owner_kind)
        return partial(_call_failed, definition, burial, data, exception)
    record = replace(
        job,
        payload=without_notes(json.decode(masked(data.payload))),
        metadata=json.decode(data.metadata or b"{}"),
    )
    catch = app.catch_handler(without_suffix(burial.catch or ""))
    return partial(call_catch_handler, catch, record, exception)


def _call_failed(
    definition: Definition, burial: BuriedJob, data: JobData, exception: BaseException
) -> object:
    if not definition.has_hook:  # whoever buried the job could not tell
        return None
    # If this raises, the hook is passed on or retried, like any job that cannot be rebuilt here.
    subject, _ = bind(definition, burial.owner_kind, data.payload, data.run_state)
    return definition.run_hook(subject, exception)
