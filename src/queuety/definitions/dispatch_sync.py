"""`dispatch_sync`: calling a job's code here and now."""

from queuety.definitions import registry
from queuety.definitions.definition import Definition
from queuety.definitions.dispatch import definition_of, subject_from
from queuety.definitions.invoke.call import finish
from queuety.model.current_job import with_plain_steps
from queuety.model.errors import DefinitionError, UnknownHandler
from queuety.settings import Settings
from queuety.submit.unsent_jobs import send_unsent_jobs


def run_now(job: object, payload: object, settings: Settings) -> object:
    send_unsent_jobs()
    with with_plain_steps("dispatch_sync"):
        return _run(job, payload, settings)


def _run(job: object, payload: object, settings: Settings) -> object:
    if not isinstance(job, str):
        return finish(definition_of(job, payload).run(job))
    try:
        definition = registry.find(job) or _find(job, settings)
    except UnknownHandler as error:
        raise DefinitionError(str(error)) from None
    given = {} if payload is None else payload
    return finish(definition.run(subject_from(definition, given, settings.max_payload_bytes)))


def _find(name: str, settings: Settings) -> Definition:
    from queuety.definitions.app.finder import Finder  # only here: it is slow to import

    return Finder(settings.app).definition(name)
