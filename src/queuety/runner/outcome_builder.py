"""Turning what a job returned or raised into its outcome, and reporting a failure to the app."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context, copy_context

from queuety.model.control_flow import DeferJob
from queuety.model.current_job import with_plain_steps
from queuety.model.errors import PayloadError, ResultError, TimeoutException, UnknownHandler
from queuety.model.jobs.attempts import ClaimedJob, Outcome, Verdict
from queuety.model.jobs.claim_tokens import UNCLAIMED
from queuety.model.jobs.faults import Fault, errors_in
from queuety.model.jobs.owners import OF_A_RUN
from queuety.model.options import NO_OPTIONS, AttemptPolicy, dispatched_options
from queuety.model.secret_values import QUOTED_INPUT, Secrets, masked, secrets_in
from queuety.payloads.results import encode_result
from queuety.runner import builder_calls
from queuety.runner.exceptions import apply_requested_waits, take_over_traceback, verdict_on
from queuety.runner.failure_hooks import LastException
from queuety.runner.failure_reports import FailedAttempt, FailureReport, exception_for, report
from queuety.runner.interrupts import Interrupter, timeout_message
from queuety.runner.job_data import JobData
from queuety.runner.loaded_app import LoadedApp
from queuety.runner.stop_signals import was_ended_by_a_stop
from queuety.submit.carried_context import restored

log = logging.getLogger("queuety")

OutcomeOrError = Outcome | BaseException

NO_DATA = JobData()
_COMPLETED = Verdict.COMPLETED  # on Python 3.11 a member is slow to look up


class OutcomeBuilder:
    """For one job at a time. Its executor fills in and resets the public attributes."""

    def __init__(
        self, app: LoadedApp, interrupter: Interrupter, before_report: Callable[[Outcome], None]
    ) -> None:
        self.policy = AttemptPolicy(0.0, 0.0, has_hook=False)
        self.declared = NO_OPTIONS
        self.data = NO_DATA
        self.ended_in: Context | None = None  # the job's context variables, for its report
        self.error: BaseException | None = None  # of a failed attempt, until it is reported
        self.expects_hooks = False  # whether its burial will queue hooks that want its exception
        self.last_exception: LastException | None = None  # for those hooks
        self._keyring = app.keyring
        self._max_bytes = app.settings.max_payload_bytes
        self._interrupter = interrupter
        self._before_report = before_report

    def secrets(self) -> Secrets:
        return [QUOTED_INPUT, *secrets_in(self.data.payload)] if self.data.is_encrypted else []

    def as_reported(self, error: BaseException) -> BaseException:
        if self._interrupter.is_overdue() and not isinstance(error, Exception):
            error = self._timeout_in_place_of(error)  # an async job is only cancelled
        if (secrets := self.secrets()) and (fault := Fault.of(error, secrets)) != Fault.of(error):
            return exception_for(fault).with_traceback(error.__traceback__)
        return error

    def completion(self, job: ClaimedJob, value: object) -> Outcome:
        outcome = Outcome(job.id, job.claim, _COMPLETED)
        if job.owner_kind in OF_A_RUN:
            try:
                outcome.result = builder_calls.result_of(
                    job.handler, job.owner_kind, value, self._max_bytes
                )
            except PayloadError as error:  # another attempt would only repeat the work
                return self.failure(job, error, Verdict.GAVE_UP, self.policy.has_hook)
        elif value is not None:
            try:
                outcome.result = encode_result(value, self._max_bytes, bool(self._keyring))
            except ResultError as error:  # the work is done, so the job still completes
                outcome.fault = Fault.of(error)
                log.warning("%s", outcome.fault.message)
        if outcome.result:
            outcome.result = self._keyring.encrypt(outcome.result)
        return outcome

    def of_error(self, job: ClaimedJob, error: BaseException) -> Outcome:
        errors = errors_in(error)
        if was_ended_by_a_stop(errors[0], since=self._interrupter.started_at):
            log.info("giving back the job, whose program the stop signal ended")
            return job.given_back()
        match errors[0]:
            case UnknownHandler():
                fault = Fault(type(errors[0]).__name__, Fault.of(error, self.secrets()).message)
                return Outcome(job.id, job.claim, Verdict.UNKNOWN, fault=fault)
            case DeferJob():  # it sorts last, so every error is one
                outcome = Outcome(job.id, job.claim, Verdict.DEFERRED)
            case _:
                outcome = self.failure(job, error, self._verdict(error), self.policy.has_hook)
        apply_requested_waits(outcome, errors)
        return outcome

    def timed_out(self, job: ClaimedJob, ended_with: OutcomeOrError) -> Outcome:
        """The attempt has failed, whatever the job made of the exception or the cancellation."""
        error = self._timeout_in_place_of(ended_with)
        return self.failure(job, error, self._verdict(error), self.policy.has_hook)

    def failure(
        self, job: ClaimedJob, error: BaseException, verdict: Verdict, has_hook: bool
    ) -> Outcome:
        buries = job.is_buried_by(verdict)
        if buries and (has_hook or dispatched_options(job.options).catch):
            self.last_exception = (job.id, job.attempt, errors_in(error)[0])
            self.expects_hooks = True
        self.error, fault = error, Fault.of(error, self.secrets())
        wait, jitter = self.policy.retry_wait, self.policy.jitter
        return Outcome(job.id, job.claim, verdict, None, fault, wait, has_hook, jitter=jitter)

    def report(self, job: ClaimedJob, outcome: Outcome) -> None:
        error, self.error = self.error, None
        if error is None or not outcome.fault or job.claim == UNCLAIMED:  # as in a dry run
            return
        is_burial = job.is_buried_by(outcome.verdict)
        attempt = FailedAttempt(job, outcome.fault, is_burial, outcome.wait)
        payload = masked(self.data.payload) if self.data.payload else None
        failure = FailureReport(attempt, self.as_reported(error), payload, self.secrets())
        self._before_report(outcome)
        outcome.is_reported = True
        context = copy_context() if self.ended_in is None else self.ended_in
        context.run(self._report_as_the_job, failure)

    def _verdict(self, error: BaseException) -> Verdict:
        """Eager tests override this, to retry less."""
        return verdict_on(error, self.declared)

    def _timeout_in_place_of(self, ended_with: OutcomeOrError) -> TimeoutException:
        error = TimeoutException(timeout_message(self.policy.timeout))
        if isinstance(ended_with, BaseException):
            take_over_traceback(error, ended_with)
        return error

    def _report_as_the_job(self, failure: FailureReport) -> None:
        with suppress(Exception), ExitStack() as stack:  # no error here may change the outcome
            stack.enter_context(with_plain_steps("a log handler"))
            with suppress(Exception):  # the job may have failed because this raises
                stack.enter_context(restored(self.data.context or b"{}"))
            report(failure)
