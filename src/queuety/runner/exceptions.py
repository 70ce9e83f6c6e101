"""What the exception that ended an attempt means for its job."""

from queuety.model.control_flow import BuryJob, DeferJob, RetryJob, Throttled
from queuety.model.errors import TimeoutException
from queuety.model.jobs.attempts import Outcome, Verdict
from queuety.model.jobs.faults import errors_in
from queuety.model.options import Options


def verdict_on(error: BaseException, declared: Options) -> Verdict:
    """A job that calls `sys.exit` has crashed, which is always retried."""
    errors, rule = errors_in(error), declared.retry_on
    if isinstance(errors[0], BuryJob):
        return Verdict.GAVE_UP
    if rule is None or isinstance(error, rule.classes):
        return Verdict.FAILED
    in_doubt = (it for it in errors if not isinstance(it, RetryJob | DeferJob | SystemExit))
    return Verdict.FAILED if all(map(rule.allows, in_doubt)) else Verdict.GAVE_UP


def apply_requested_waits(outcome: Outcome, errors: list[BaseException]) -> None:
    """Of several in a group, the longest holds."""
    delay = max((it.delay for it in errors if isinstance(it, DeferJob)), default=0.0)
    waits = [it.after for it in errors if isinstance(it, RetryJob) and it.after is not None]
    outcome.wait = max(delay, max(waits, default=outcome.wait))
    outcome.jitter = 0.0 if delay or waits else outcome.jitter
    if throttles := [it.after for it in errors if isinstance(it, Throttled)]:
        outcome.throttle = max(throttles)


def take_over_traceback(timeout: TimeoutException, raised: BaseException) -> None:
    timeout.__traceback__ = raised.__traceback__
    if isinstance(raised, TimeoutException) or not isinstance(raised, Exception):
        # This is our own interrupt or cancellation, so the timeout replaces it in the chain.
        timeout.__cause__, timeout.__context__ = raised.__cause__, raised.__context__
        timeout.__suppress_context__ = raised.__suppress_context__
        vars(timeout).update(vars(raised))  # its notes
    else:
        timeout.__context__ = raised
