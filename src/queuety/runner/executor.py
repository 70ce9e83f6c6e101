"""Executing one claimed job and saying how it went. Runners and `drain()` both do it this way."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import Context, copy_context
from functools import partial
from threading import Lock, current_thread, main_thread
from time import monotonic
from typing import TYPE_CHECKING, Protocol, cast

from queuety.definitions.definition import Definition
from queuety.definitions.invoke.call import finish
from queuety.definitions.invoke.middleware import (
    Middleware,
    Next,
    Pipeline,
    around_every_job,
    with_declarations,
)
from queuety.durable.attempt import Attempt
from queuety.durable.endings import Burial
from queuety.durable.modes import run_sync
from queuety.durable.output.budget import require_budget
from queuety.durable.output.job_output import JobOutput
from queuety.durable.threads import follow_thread_pools
from queuety.model.control_flow import DeferJob, Restart
from queuety.model.current_job import (
    CurrentJob,
    Output,
    Reporter,
    only_job,
    running_job,
    with_plain_steps,
)
from queuety.model.errors import (
    ChangedValue,
    MissingKey,
    PayloadError,
    ResultError,
    TimeoutException,
    UnknownHandler,
    UnreadableRow,
)
from queuety.model.framework import framework_hooks, with_framework_hooks
from queuety.model.jobs.attempts import ClaimedJob, Outcome, Verdict
from queuety.model.jobs.claim_tokens import UNCLAIMED
from queuety.model.jobs.faults import Fault, errors_in
from queuety.model.jobs.owners import INTERNAL, OF_A_RUN, Owner
from queuety.model.jobs.payload_notes import why_unreadable_payload
from queuety.model.limits.limit import rate_ids_of
from queuety.model.options import (
    NO_OPTIONS,
    AttemptPolicy,
    Options,
    WorkerDefaults,
    attempt_policy,
    dispatched_options,
)
from queuety.model.secret_values import QUOTED_INPUT, Secrets, masked, secrets_in
from queuety.model.steps.flags import HAS_EARLIER_WORK
from queuety.payloads.results import encode_progress, encode_result
from queuety.runner import resolution, step_calls, step_outcomes
from queuety.runner.exceptions import apply_requested_waits, take_over_traceback, verdict_on
from queuety.runner.failure_hooks import LastException, buried_payload, find_hook
from queuety.runner.failure_reports import FailedAttempt, FailureReport, exception_for, report
from queuety.runner.interrupts import Interrupter, SlotInterrupter, timeout_message
from queuety.runner.isolation.flask_contexts import push_copy_of
from queuety.runner.isolation.sqlalchemy_sessions import roll_back_sessions_of
from queuety.runner.job_data import JobData, data_of
from queuety.runner.loaded_app import LoadedApp
from queuety.runner.step_host import StepHost, StoreCaller
from queuety.runner.stop_signals import was_ended_by_a_stop
from queuety.submit.async_dispatch import finish_dispatches_async
from queuety.submit.carried_context import carriers, is_tracing, restored, traced
from queuety.submit.unsent_jobs import Unstored, finish_dispatches, has_unstored_jobs

if TYPE_CHECKING:
    from queuety.definitions.invoke.event_loop import LoopTask

log = logging.getLogger("queuety")

OutcomeOrError = Outcome | BaseException
_Prepared = tuple[Next, object, Sequence[Middleware], bool]  # the last says whether it is async
_Internal = Callable[[], object]  # a hook, or a webhook's delivery

_COMPLETED, _BURIAL = Verdict.COMPLETED, Owner.BURIAL  # on Python 3.11 a member is slow to look up
_NO_DATA = JobData()


class Observer(StoreCaller, Protocol):
    """Whoever enforces the timeout, and passes on what the job says."""

    def started(self, policy: AttemptPolicy, at: float) -> None:
        """Called before any of the job's code, and again if that code changes the policy."""

    def calls(self, job: ClaimedJob) -> None:
        """Called just before a job that a rate counts."""

    def progressed(self, job: ClaimedJob, data: bytes) -> None: ...

    def waits(self, job: ClaimedJob, ready: list[int] | None) -> None: ...

    def reports(self, outcome: Outcome) -> None:
        """The attempt has failed, and the app's handlers come next, which may be slow."""


class Executor(Reporter):
    """Runs one job at a time, each in a context of its own that the caller provides."""

    def __init__(
        self,
        app: LoadedApp,
        observer: Observer,
        interrupter: Interrupter,
        *,
        owns_process: bool = False,
        may_be_killed: bool = True,
    ) -> None:
        self.interrupter = interrupter
        self.interrupted = False  # whether the last job was cut short, or should have been
        self.expects_hooks = False  # whether its burial will queue hooks that want its exception
        self._owns_process = owns_process
        self._app = app
        self._observer = observer
        self._max_bytes = app.settings.max_payload_bytes
        self._defaults = WorkerDefaults(
            app.settings.max_execution_time,
            app.settings.retry_backoff,
            app.settings.backoff_jitter,
            may_be_killed,
        )
        self._policy = AttemptPolicy(0.0, 0.0, has_hook=False)
        self._last_exception: LastException | None = None
        self._data = _NO_DATA
        self._error: BaseException | None = None  # of a failed attempt, until it is reported
        self._ended_in: Context | None = None
        self._context = app.context
        self._pop_flask: Callable[[], None] | None = None
        self._declared = NO_OPTIONS
        self._current: CurrentJob | None = None
        self._steps: Attempt | None = None  # of the current job, once it needs them
        self._steps_lock = Lock()
        follow_thread_pools()

    def execute(self, job: ClaimedJob) -> Outcome:
        current, began = self._enter(job), self.interrupter.started_at
        try:
            ended_with = self._attempt(job)
            if has_unstored_jobs() and (unstored := finish_dispatches(current, began)):
                ended_with = self._with_unstored(job, ended_with, unstored)
        finally:
            self._leave(current)
        outcome = self._conclude(job, ended_with)
        if self._error is not None:
            self._report(job, outcome)
        return outcome

    async def execute_on_loop(self, job: ClaimedJob, loop_task: "LoopTask") -> Outcome:
        """The same with no thread, for a definition that has been seen to be async."""
        current, began = self._enter(job), self.interrupter.started_at
        value, error = await loop_task.run(self._run_on_loop(job))
        self.interrupter.disarm()
        ended_with = cast(Outcome, value) if error is None else error
        if unstored := await finish_dispatches_async(current, began):
            ended_with = self._with_unstored(job, ended_with, unstored)
        self._leave(current)
        outcome = self._conclude(job, ended_with)
        if self._error is not None:
            from asyncio import to_thread

            await to_thread(self._report, job, outcome)  # a log handler may send mail
        return outcome

    def secrets(self) -> Secrets:
        return [QUOTED_INPUT, *secrets_in(self._data.payload)] if self._data.is_encrypted else []

    def as_reported(self, error: BaseException) -> BaseException:
        if self.interrupter.is_overdue() and not isinstance(error, Exception):
            error = self._timeout_in_place_of(error)  # an async job is only cancelled
        if (secrets := self.secrets()) and (fault := Fault.of(error, secrets)) != Fault.of(error):
            return exception_for(fault).with_traceback(error.__traceback__)
        return error

    def report_progress(self, job: ClaimedJob, data: dict[str, object]) -> None:
        stored = self._app.keyring.encrypt(encode_progress(data))

        def report() -> None:
            with self.interrupter.deferred():
                self._observer.progressed(job, stored)

        if (steps := self._steps) and steps.job is job:
            steps.report_progress(report)
        else:
            report()

    def steps_of(self, current: CurrentJob) -> Attempt:
        with self._steps_lock:
            if current._steps is None:
                renew = partial(self._renew_attempts, current._job)
                about = (self._observer, self.interrupter, self.secrets, renew, self._owns_process)
                host = StepHost(self._app, current._job, *about)
                current._steps = steps = Attempt(current, host)
                if current is self._current:
                    self._steps = steps
                else:  # a thread has outlived its job
                    steps.is_closed = host.has_ended = True
            return cast(Attempt, current._steps)

    def output_of(self, current: CurrentJob) -> Output:
        return JobOutput(current, cast(Attempt, current._steps or self.steps_of(current)))

    def report_wait(self, job: ClaimedJob, ready: list[int] | None) -> None:
        with self.interrupter.deferred():
            self._observer.waits(job, ready)

    def _attempt(self, job: ClaimedJob) -> OutcomeOrError:
        try:
            try:
                self.interrupter.arm()
                return (
                    with_framework_hooks(partial(self._run, job))
                    if framework_hooks
                    else self._run(job)
                )
            finally:
                try:
                    if self._steps:
                        run_sync(self._steps.finish_running_steps(is_async=False))
                finally:
                    self.interrupter.disarm()
        except BaseException as raised:
            if isinstance(raised, KeyboardInterrupt) and current_thread() is main_thread():
                raise
            return raised

    def _with_unstored(
        self, job: ClaimedJob, ended_with: OutcomeOrError, unstored: Unstored
    ) -> OutcomeOrError:
        """The attempt fails, unless it has already, or the dispatch may be a neighbour's."""
        if not (isinstance(ended_with, Outcome) or isinstance(errors_in(ended_with)[0], DeferJob)):
            ended_with.add_note(f"Also, {unstored.error}")
            return ended_with
        if unstored.is_from_this_job or not isinstance(self.interrupter, SlotInterrupter):
            return unstored.error
        return Outcome(job.id, job.claim, Verdict.RUN_ALONE)  # so it runs again alone

    def _enter(self, job: ClaimedJob) -> CurrentJob:
        self.expects_hooks, self._data, self._ended_in = False, _NO_DATA, None
        self._steps = None
        current = self._current = CurrentJob(job, self)
        if self._owns_process:
            only_job[0] = current
        # Importing and constructing are the user's code too, so the clock starts before them.
        seen = self._app.seen.get(job.handler)
        declared = seen.options if seen else NO_OPTIONS
        self._declared = declared
        has_hook = seen.has_hook if seen else job.owner_kind not in INTERNAL
        self._start(
            attempt_policy(
                job.handler, job.options, declared, has_hook, job.attempt, self._defaults
            )
        )
        running_job.set(current)
        return current

    def _enter_flask(self) -> None:
        self._pop_flask = push_copy_of(self._context.flask)

    def _leave(self, current: CurrentJob) -> None:
        self._current = None
        if self._steps:
            self._steps.close()
        if self._pop_flask:
            pop, self._pop_flask = self._pop_flask, None
            pop()
        roll_back_sessions_of(current)

    def _run(self, job: ClaimedJob) -> Outcome:
        if isinstance(found := self._open(job), Outcome):
            return found
        if not (carriers or self._data.context):
            return self._call(job, found)
        with self._around(restored(self._data.context or b"{}")):
            return self._call(job, found)

    def _call(self, job: ClaimedJob, found: Definition | _Internal) -> Outcome:
        location = self.interrupter.location
        if job.owner_kind in INTERNAL:
            if job.step_flags & HAS_EARLIER_WORK:
                run_sync(self._load_steps(is_async=False))
            with self._in_its_trace(job):
                finish(cast(_Internal, found)(), location)
            return Outcome(job.id, job.claim, Verdict.COMPLETED)
        if isinstance(prepared := self._prepare(job, cast(Definition, found)), Outcome):
            return prepared
        run, subject, middleware, is_async = prepared
        if job.step_flags & HAS_EARLIER_WORK:
            run_sync(self._load_steps(is_async=False))
        if middleware or is_tracing():
            with self._in_its_trace(job):
                value = Pipeline(middleware, run, is_async, location).on_thread(subject)
        else:
            value = finish(run(subject), location)
        return self._completion(job, value)

    async def _run_on_loop(self, job: ClaimedJob) -> Outcome:
        self.interrupter.arm()
        if isinstance(found := self._open(job), Outcome):
            return found
        context = self._data.context
        with self._around(restored(context or b"{}")) if carriers or context else nullcontext():
            if isinstance(prepared := self._prepare(job, cast(Definition, found)), Outcome):
                return prepared
            run, subject, middleware, is_async = prepared
            pipeline = Pipeline(middleware, run, is_async, self.interrupter.location)
            if job.step_flags & HAS_EARLIER_WORK:
                await self._load_steps(is_async=True)
            try:
                with self._in_its_trace(job):
                    value = await pipeline.on_loop(subject)
            finally:
                if self._steps:
                    await self._steps.finish_running_steps(is_async=True)
            return self._completion(job, value)

    async def _load_steps(self, is_async: bool) -> None:
        await (attempt := self.steps_of(running_job.get())).load(is_async)
        if not attempt.history.has_any:  # a job with steps is stopped at its next one
            require_budget(attempt)

    def _renew_attempts(self, job: ClaimedJob) -> None:
        if job.attempt > 1:
            job.attempt = 1
            self._policy = attempt_policy(
                job.handler, job.options, self._declared, self._policy.has_hook, 1, self._defaults
            )
            with self.interrupter.deferred():
                self._observer.started(self._policy, self.interrupter.started_at)

    def _open(self, job: ClaimedJob) -> Definition | _Internal | Outcome:
        """Decrypt the job's data, and import its code. An outcome if it cannot run here."""
        keyring, found = self._app.keyring, None
        try:
            payload = buried_payload(job) if job.owner_kind is _BURIAL else job.payload
            self._data = data = data_of(job, keyring, payload)
            if job.owner_kind in INTERNAL:
                found = self._find_internal(job)
        except MissingKey as error:
            fault = Fault(MissingKey.__name__, str(error))
            return Outcome(job.id, job.claim, Verdict.UNKNOWN, fault=fault)
        except ChangedValue as error:
            return self._failure(job, error, Verdict.GAVE_UP, has_hook=False)
        if data.metadata:
            running_job.get()._metadata = data.metadata
        if found is None:
            self._last_exception = None
        code = found or self._app.seen.get(job.handler) or self._find(job)
        if self._context.flask:
            self._enter_flask()
        return code

    def _find_internal(self, job: ClaimedJob) -> _Internal:
        if job.is_hook:
            return find_hook(job, self._data, self._app, self._last_exception)
        from queuety.runner.webhook_delivery import delivery  # only here: HTTP is slow to import

        return delivery(job, self._app.keyring)

    def _in_its_trace(self, job: ClaimedJob) -> AbstractContextManager[None]:
        trace = dispatched_options(job.options).trace
        return self._around(traced(trace)) if is_tracing() else nullcontext()

    @contextmanager
    def _around(self, restoring: AbstractContextManager[None]) -> Iterator[None]:
        """A failure is reported later, with the context variables that the job had."""
        with restoring:
            try:
                yield
                # The job may have caught its timeout, but its span must still end as failed.
                if self.interrupter.is_overdue():
                    raise TimeoutException(timeout_message(self._policy.timeout))
            finally:
                if self._ended_in is None:
                    self._ended_in = copy_context()

    def _prepare(self, job: ClaimedJob, definition: Definition) -> _Prepared | Outcome:
        """An outcome if the job is not to be run."""
        data = self._data
        try:
            subject, run = step_calls.bind(definition, job.owner_kind, data.payload, data.run_state)
        except PayloadError as error:
            if reason := why_unreadable_payload(data.payload):
                fault = Fault(UnreadableRow.__name__, reason)
                return Outcome(job.id, job.claim, Verdict.UNKNOWN, fault=fault)
            return self._failure(job, error, Verdict.GAVE_UP, has_hook=False)
        middleware: Sequence[Middleware] = ()
        declared = definition.options
        varies = definition.varies and (
            definition.has_middleware
            or definition.varies_beyond(resolution.fixed_options(job.options))
        )
        if around_every_job or definition.has_middleware or varies:
            middleware = [*around_every_job, *definition.middleware_of(subject)]
            declared = definition.options_of(subject) if varies else declared
            declared = with_declarations(declared, middleware)
            self._revise(job, declared, definition.has_hook)
        if handed_back := resolution.handed_back(job, definition, declared):
            return handed_back
        if job.expires_at and monotonic() >= job.expires_at:
            return job.given_back()
        if job.limits and rate_ids_of(job.limits):
            with self.interrupter.deferred():
                self._observer.calls(job)
        return run, subject, middleware, definition.is_async

    def _conclude(self, job: ClaimedJob, ended_with: OutcomeOrError) -> Outcome:
        interrupter = self.interrupter
        overdue = interrupter.is_overdue()
        self.interrupted = overdue or interrupter.fired
        if overdue:
            return self._timed_out(job, ended_with)
        if interrupter.fired:
            return job.given_back()
        if self._steps is None and isinstance(ended_with, Outcome):
            return ended_with
        return self._after_steps(job, ended_with)

    def _after_steps(self, job: ClaimedJob, ended_with: OutcomeOrError) -> Outcome:
        steps = self._steps
        ending = step_outcomes.after_steps(steps, ended_with) if steps else ended_with
        if isinstance(ending, BaseException) and isinstance(
            restart := errors_in(ending)[0], Restart
        ):
            attempt = steps or self.steps_of(running_job.get())
            ending = step_outcomes.restarted(attempt, self._app.seen.get(job.handler), restart)
        if isinstance(ending, Outcome):
            return ending
        if isinstance(ending, Burial):
            outcome = self._failure(job, ending.error, Verdict.GAVE_UP, self._policy.has_hook)
        else:
            outcome = self._outcome_of(job, ending)
        if steps and self._error:
            step_outcomes.add_failed_steps(steps, outcome, self._error)
        return outcome

    def _find(self, job: ClaimedJob) -> Definition:
        definition = self._app.definition(job.handler, job.owner_kind)
        self._revise(job, definition.options, definition.has_hook)
        self._app.seen[job.handler] = definition
        return definition

    def _start(self, policy: AttemptPolicy) -> None:
        self._policy = policy
        self.interrupter.start_clock(policy.timeout)
        self._observer.started(policy, self.interrupter.started_at)

    def _revise(self, job: ClaimedJob, declared: Options, has_hook: bool) -> None:
        self._declared = declared
        policy = attempt_policy(
            job.handler, job.options, declared, has_hook, job.attempt, self._defaults
        )
        if policy != self._policy:
            self.interrupter.disarm()
            self._start(policy)
            self.interrupter.arm()

    def _completion(self, job: ClaimedJob, value: object) -> Outcome:
        outcome = Outcome(job.id, job.claim, _COMPLETED)
        if job.owner_kind in OF_A_RUN:
            try:
                outcome.result = step_calls.result_of(
                    job.handler, job.owner_kind, value, self._max_bytes
                )
            except PayloadError as error:  # another attempt would only repeat the work
                return self._failure(job, error, Verdict.GAVE_UP, self._policy.has_hook)
        elif value is not None:
            try:
                outcome.result = encode_result(value, self._max_bytes, bool(self._app.keyring))
            except ResultError as error:  # the work is done, so the job still completes
                outcome.fault = Fault.of(error)
                log.warning("%s", outcome.fault.message)
        if outcome.result:
            outcome.result = self._app.keyring.encrypt(outcome.result)
        return outcome

    def _outcome_of(self, job: ClaimedJob, error: BaseException) -> Outcome:
        errors = errors_in(error)
        if was_ended_by_a_stop(errors[0], since=self.interrupter.started_at):
            log.info("giving back the job, whose program the stop signal ended")
            return job.given_back()
        match errors[0]:
            case UnknownHandler():
                fault = Fault(type(errors[0]).__name__, Fault.of(error, self.secrets()).message)
                return Outcome(job.id, job.claim, Verdict.UNKNOWN, fault=fault)
            case DeferJob():  # it sorts last, so every error is one
                outcome = Outcome(job.id, job.claim, Verdict.DEFERRED)
            case _:
                outcome = self._failure(job, error, self._verdict(error), self._policy.has_hook)
        apply_requested_waits(outcome, errors)
        return outcome

    def _verdict(self, error: BaseException) -> Verdict:
        """Eager tests override this, to retry less."""
        return verdict_on(error, self._declared)

    def _timed_out(self, job: ClaimedJob, ended_with: OutcomeOrError) -> Outcome:
        """The attempt has failed, whatever the job made of the exception or the cancellation."""
        error = self._timeout_in_place_of(ended_with)
        return self._failure(job, error, self._verdict(error), self._policy.has_hook)

    def _timeout_in_place_of(self, ended_with: OutcomeOrError) -> TimeoutException:
        error = TimeoutException(timeout_message(self._policy.timeout))
        if isinstance(ended_with, BaseException):
            take_over_traceback(error, ended_with)
        return error

    def _failure(
        self, job: ClaimedJob, error: BaseException, verdict: Verdict, has_hook: bool
    ) -> Outcome:
        buries = verdict is Verdict.GAVE_UP or job.attempt >= job.max_attempts
        if buries and (has_hook or dispatched_options(job.options).catch):
            self._last_exception, self.expects_hooks = (
                (job.id, job.attempt, errors_in(error)[0]),
                True,
            )
        self._error, fault = error, Fault.of(error, self.secrets())
        wait, jitter = self._policy.retry_wait, self._policy.jitter
        return Outcome(job.id, job.claim, verdict, None, fault, wait, has_hook, jitter=jitter)

    def _report(self, job: ClaimedJob, outcome: Outcome) -> None:
        error, self._error = self._error, None
        if error is None or not outcome.fault or job.claim == UNCLAIMED:  # as in a dry run
            return
        is_burial = outcome.verdict is Verdict.GAVE_UP or job.attempt >= job.max_attempts
        attempt = FailedAttempt(job, outcome.fault, is_burial, outcome.wait)
        payload = masked(self._data.payload) if self._data.payload else None
        failure = FailureReport(attempt, self.as_reported(error), True, payload, self.secrets())
        self._observer.reports(outcome)
        outcome.is_reported = True
        context = copy_context() if self._ended_in is None else self._ended_in
        context.run(self._report_as_the_job, failure)

    def _report_as_the_job(self, failure: FailureReport) -> None:
        if self._steps:
            self._steps.ending = None  # a log handler may dispatch
        with suppress(Exception), ExitStack() as stack:  # no error here may change the outcome
            stack.enter_context(with_plain_steps("a log handler"))
            with suppress(Exception):  # the job may have failed because this raises
                stack.enter_context(restored(self._data.context or b"{}"))
            report(failure)
