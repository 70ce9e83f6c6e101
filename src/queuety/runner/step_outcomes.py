"""The outcome of an attempt that a wait, a restart or one of its steps has ended."""

import logging

from msgspec.structs import replace

from queuety.definitions.definition import Definition
from queuety.durable.attempt import Attempt
from queuety.durable.endings import Burial, GivenBack, Waiting
from queuety.durable.saved_errors import saved_error
from queuety.model.control_flow import Restart, Unwind
from queuety.model.errors import (
    ClaimLost,
    DatabaseError,
    DispatchError,
    PayloadError,
    UnknownField,
    UnreadableRow,
)
from queuety.model.jobs.attempts import Outcome, Verdict
from queuety.model.jobs.faults import Fault, errors_in
from queuety.model.jobs.owners import CALLED_BY_OWNER, INTERNAL
from queuety.model.steps.entries import Entry, Kind, Stage
from queuety.model.steps.store_calls import StepsOutcome

log = logging.getLogger("queuety")

_PAUSE_SECONDS = 5.0  # when a lock or an outage has kept a step from being saved
_SWALLOWED = (
    "the job swallowed the exception with which a wait ends its attempt; catch Exception rather "
    "than BaseException, and with asyncio.gather(return_exceptions=True) leave waits out"
)


def after_steps(
    attempt: Attempt, ended_with: Outcome | BaseException
) -> Outcome | BaseException | Burial:
    """What the attempt really ended with, whatever the job made of the `Unwind`."""
    job, ending = attempt.job, attempt.ending
    errors = errors_in(ended_with) if isinstance(ended_with, BaseException) else []
    if isinstance(ending, Waiting):
        if attempt.unwinding.was_swallowed(ended_with):
            return DispatchError(_SWALLOWED)
        if others := [it for it in errors if not isinstance(it, Unwind)]:
            return others[0]
        return Outcome(job.id, job.claim, Verdict.DEFERRED, steps=StepsOutcome(is_waiting=True))
    match ending:
        case None:
            return ended_with
        case GivenBack():
            return job.given_back()
        case ClaimLost():  # which counts only if the job is being stopped
            return Outcome(job.id, job.claim, Verdict.FAILED, fault=Fault.worker_lost(str(ending)))
        case DatabaseError(is_temporary=True, is_refusal=False):
            log.warning("the job will go on in %g s: %s", _PAUSE_SECONDS, ending)
            return Outcome(job.id, job.claim, Verdict.DEFERRED, wait=_PAUSE_SECONDS)
        case UnreadableRow() | UnknownField():
            fault = Fault(type(ending).__name__, str(ending))
            return Outcome(job.id, job.claim, Verdict.UNKNOWN, fault=fault)
    error = ending.error if isinstance(ending, Burial) else ending
    error.__traceback__ = next((it.__traceback__ for it in errors), None)
    return ending


def restarted(
    attempt: Attempt, definition: Definition | None, restart: Restart
) -> Outcome | Burial:
    job, settings = attempt.job, attempt.host.settings
    if definition is None or job.owner_kind in INTERNAL | CALLED_BY_OWNER:
        return Burial(
            DispatchError("a hook, a callback or a builder workflow's job cannot restart")
        )
    try:
        subject = definition.subject_of(restart.args, restart.kwargs)
        payload = definition.encode_for(settings)(subject, settings.max_payload_bytes)
    except Exception as error:  # a job class's constructor may raise anything
        is_mistake = isinstance(error, TypeError) and not isinstance(error, PayloadError)
        refusal = PayloadError(f"Restart: {definition.name}: {error}") if is_mistake else error
        return Burial(refusal.with_traceback(restart.__traceback__))
    first = attempt.checkpoint(Entry(Kind.RESTART, restarts=attempt.history.restarts + 1), None)
    steps = StepsOutcome(checkpoints=[first], new_payload=attempt.host.keyring.encrypt(payload))
    return Outcome(job.id, job.claim, Verdict.DEFERRED, steps=steps)


def add_failed_steps(attempt: Attempt, outcome: Outcome, error: BaseException) -> None:
    """For people to see, and so that a retry by hand knows what had buried the job."""
    job = attempt.job
    buries = job.is_buried_by(outcome.verdict)
    failed = [(it.entry, it.failed.began, it.at) for it in attempt.errors]
    if attempt.refused and isinstance(error, Exception):
        failed.append((replace(attempt.refused, error=saved_error(error, ())), 0.0, 0.0))
    if failed:
        outcome.steps = StepsOutcome(
            checkpoints=[
                attempt.checkpoint(
                    replace(entry, stage=Stage.FAILED, has_buried=buries), None, *times
                )
                for entry, *times in failed
            ]
        )
