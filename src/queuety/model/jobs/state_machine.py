"""The job state machine: what becomes of a job, given what happened to it."""

from collections.abc import Sequence

from msgspec import Struct

from queuety.model.jobs.attempts import Outcome, Turns, Verdict
from queuety.model.jobs.claim_tokens import needs_permit
from queuety.model.jobs.faults import Fault
from queuety.model.jobs.owners import Owner
from queuety.model.jobs.states import COMPLETED, State
from queuety.model.limits.limit import without_skipping
from queuety.model.options import why_unreadable
from queuety.model.steps.flags import HAS_SAVED
from queuety.model.steps.store_calls import StepsOutcome
from queuety.model.steps.waits import stored_wait
from queuety.model.times import shown

UNKNOWN_RETRY_SECONDS = 30.0
UNKNOWN_GIVE_UP_SECONDS = 3600.0

_BECAUSE = "cancelled because "
EXPIRED_AT = f"{_BECAUSE}it expired at "
_BURIAL, _SUCCEEDED = Owner.BURIAL, Verdict.COMPLETED


class StoredJob(Struct, array_like=True, gc=False):
    """As much of a job's row as decides its future."""

    id: int
    state: State
    claim: int | None
    handler: str
    queue: str
    attempts: int
    max_attempts: int
    waiting_on: int
    stop_as: State | None  # how it must end, when it was told to while running
    unique_key: str | None
    owner_kind: Owner | None
    owner_id: int | None
    owner_part: int | None
    options: bytes | None
    limits: bytes | None
    unknown_for: float | None  # seconds since a worker first failed to find its definition
    waited: int | None  # microseconds, from when it was due until it was claimed
    has_listeners: bool  # whether there is any webhook
    step_flags: int | None = None
    current_wait: bytes | None = None

    def has(self, flag: int) -> bool:
        return bool((self.step_flags or 0) & flag)


class Change(Struct, gc=False):
    job: StoredJob
    state: State
    result: bytes | None = None
    seconds: float | None = None  # that the attempt took
    error: str | None = None  # None keeps what the job has
    fault: Fault | None = None  # set when an attempt failed
    wait: float | None = None  # None keeps the job's time
    until: int | None = None  # in place of `wait`, for a job that waits in its own code
    jitter: float = 0.0
    throttle: float = 0.0  # seconds for which jobs like it must not start
    refund: bool = False
    unknown: bool = False
    never_started: bool = False
    max_attempts: int | None = None  # these two are set together, and are then final
    limits: bytes | None = None
    options: bytes | None = None
    turns: Turns | None = None  # that it keeps
    has_expired: bool = False
    must_run_alone: bool = False
    has_hook: bool = False
    is_reported: bool = False  # its fault, to the app's own logging
    is_for_a_parent: bool = False  # it is cancelled because a job ahead of it will never complete
    steps: StepsOutcome | None = None
    dependents: Sequence[int] = ()  # that stop waiting for it, filled in when they are locked
    hook_ids: Sequence[int] = ()  # filled in when the hooks are queued


def after_attempt(job: StoredJob, outcome: Outcome) -> Change:
    if outcome.verdict is _SUCCEEDED and job.stop_as is None:
        if job.owner_kind is _BURIAL:  # a hook that has run is of no further interest
            return Change(job, State.DELETED, seconds=outcome.seconds)
        error = outcome.fault.message if outcome.fault else None
        return Change(job, COMPLETED, outcome.result, outcome.seconds, error)
    # A step sets the attempts back. But a job that had saved one before is given no such claim.
    if needs_permit(outcome.claim) and job.attempts < job.max_attempts and not job.has(HAS_SAVED):
        return _never_permitted(job, outcome)
    change = _unless_completed(job, outcome)
    change.turns, change.throttle = outcome.turns, outcome.throttle
    change.never_started = not outcome.has_started and change.state is not State.BURIED
    change.steps = None if job.stop_as else outcome.steps
    if job.limits and (job.has(HAS_SAVED) or not change.never_started):
        # To skip it now would call its work done, so from here on it waits for its key.
        limits = without_skipping(job.limits)
        if limits != job.limits:
            change.max_attempts, change.limits = job.max_attempts, limits
    return change


def _never_permitted(job: StoredJob, outcome: Outcome) -> Change:
    """Whatever became of its worker, it has not started, and there is no attempt to refund."""
    change = on_request(job, job.stop_as or State.READY)
    change.never_started, change.unknown = True, job.unknown_for is not None
    change.turns = outcome.turns
    return change


def _unless_completed(job: StoredJob, outcome: Outcome) -> Change:
    if job.stop_as is not None:
        return on_request(job, job.stop_as, refund=not outcome.has_started)
    match outcome.verdict:
        case Verdict.DEFERRED if outcome.steps and outcome.steps.is_waiting:
            return _once_waiting(job)
        case Verdict.DEFERRED:
            return Change(job, _pending(outcome.wait), wait=outcome.wait, refund=True)
        case Verdict.GIVEN_BACK:
            return Change(job, State.READY, refund=True, unknown=job.unknown_for is not None)
        case Verdict.RUN_ALONE:
            return Change(job, State.READY, refund=True, must_run_alone=True)
        case Verdict.UNKNOWN:
            return _once_unknown(job, outcome)
        case Verdict.RESOLVED:
            return _once_resolved(job, outcome)
    return _after_failure(job, outcome)


def on_request(job: StoredJob, state: State, *, refund: bool = False) -> Change:
    """Someone cancelled, buried or deleted the job."""
    error = "buried on request" if state is State.BURIED else None
    return Change(job, state, error=error, refund=refund)


def cancelled_because(reason: str) -> str:
    """The `error` of a job that is cancelled although nobody asked that of the job itself."""
    return _BECAUSE + reason


def explains_cancellation(error: str | None) -> bool:
    """As opposed to being left from an earlier attempt."""
    return bool(error and error.startswith(_BECAUSE))


def why_unstartable(owner: Owner | None, options: bytes | None, limits: bytes | None) -> str | None:
    """If this code would misread a job that has these stored values."""
    if owner is Owner.UNKNOWN:
        return "it has a kind of owner that this version does not know"
    return why_unreadable(options, limits)


def left_for_another_worker(job: StoredJob, fault: Fault | None, gives_up: bool = True) -> Change:
    """This code does not know the job, or cannot read it. The next deploy may."""
    if gives_up and (job.unknown_for or 0.0) >= UNKNOWN_GIVE_UP_SECONDS:
        return Change(job, State.BURIED, error=str(fault), fault=fault)
    return Change(job, State.SCHEDULED, error=str(fault), wait=UNKNOWN_RETRY_SECONDS, unknown=True)


def on_expiry(job: StoredJob, expired_at: int) -> Change:
    return Change(job, State.CANCELLED, error=EXPIRED_AT + shown(expired_at), has_expired=True)


def on_retry(job: StoredJob) -> Change:
    return Change(job, State.WAITING if job.waiting_on else State.READY, wait=0.0)


def _after_failure(job: StoredJob, outcome: Outcome) -> Change:
    change = Change(job, State.BURIED, None, outcome.seconds, str(outcome.fault), outcome.fault)
    change.is_reported = outcome.is_reported
    if outcome.verdict is Verdict.GAVE_UP or job.attempts >= job.max_attempts:
        change.has_hook = outcome.has_hook
    else:
        change.state, change.wait = _pending(outcome.wait), outcome.wait
        change.jitter = outcome.jitter
    return change


def _once_waiting(job: StoredJob) -> Change:
    """What it waits for may have come while its code was unwinding."""
    if job.current_wait is None or (wait := stored_wait(job.current_wait)).is_over:
        return Change(job, State.READY, wait=0.0, refund=True)
    return Change(job, State.SCHEDULED, until=wait.until, refund=True)


def _once_unknown(job: StoredJob, outcome: Outcome) -> Change:
    change = left_for_another_worker(job, outcome.fault)
    change.refund = True
    return change


def _once_resolved(job: StoredJob, outcome: Outcome) -> Change:
    change = Change(job, State.READY, refund=True)
    change.max_attempts, change.limits = outcome.max_attempts, outcome.limits
    change.options = outcome.options
    return change


def _pending(wait: float) -> State:
    return State.SCHEDULED if wait else State.READY
