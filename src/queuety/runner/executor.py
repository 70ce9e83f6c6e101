"""Executing one claimed job. Runners and `drain()` both do it this way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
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
)
from queuety.model.errors import (
    ChangedValue,
    MissingKey,
    PayloadError,
    TimeoutException,
    UnreadableRow,
)
from queuety.model.framework import framework_hooks, with_framework_hooks
from queuety.model.jobs.attempts import ClaimedJob, Outcome, Verdict
from queuety.model.jobs.faults import Fault, errors_in
from queuety.model.jobs.owners import INTERNAL, Owner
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
from queuety.model.secret_values import Secrets
from queuety.model.steps.flags import HAS_EARLIER_WORK
from queuety.payloads.results import encode_progress
from queuety.runner import builder_calls, resolution, step_outcomes
from queuety.runner.failure_hooks import buried_payload, find_hook
from queuety.runner.interrupts import Interrupter, SlotInterrupter, timeout_message
from queuety.runner.isolation.flask_contexts import push_copy_of
from queuety.runner.isolation.sqlalchemy_sessions import roll_back_sessions_of
from queuety.runner.job_data import data_of
from queuety.runner.loaded_app import LoadedApp
from queuety.runner.outcome_builder import NO_DATA, OutcomeBuilder, OutcomeOrError
from queuety.runner.step_host import StepHost, StoreCaller
from queuety.submit.async_dispatch import finish_dispatches_async
from queuety.submit.carried_context import carriers, is_tracing, restored, traced
from queuety.submit.unsent_jobs import Unstored, finish_dispatches, has_unstored_jobs

if TYPE_CHECKING:
    from queuety.definitions.invoke.event_loop import LoopTask


_Prepared = tuple[Next, object, Sequence[Middleware], bool]  # the last says whether it is async
_Internal = Callable[[], object]  # a hook, or a webhook's delivery

_BURIAL = Owner.BURIAL  # on Python 3.11 a member is slow to look up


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
        self.outcomes = OutcomeBuilder(app, interrupter, observer.reports)
        self._owns_process = owns_process
        self._app = app
        self._observer = observer
        self._defaults = WorkerDefaults(
            app.settings.max_execution_time,
            app.settings.retry_backoff,
            app.settings.backoff_jitter,
            may_be_killed,
        )
        self._context = app.context
        self._pop_flask: Callable[[], None] | None = None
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
        if self.outcomes.error is not None:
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
        if self.outcomes.error is not None:
            from asyncio import to_thread

            await to_thread(self._report, job, outcome)  # a log handler may send mail
        return outcome

    def secrets(self) -> Secrets:
        return self.outcomes.secrets()

    def as_reported(self, error: BaseException) -> BaseException:
        return self.outcomes.as_reported(error)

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
        outcomes = self.outcomes
        outcomes.expects_hooks, outcomes.data, outcomes.ended_in = False, NO_DATA, None
        self._steps = None
        current = self._current = CurrentJob(job, self)
        if self._owns_process:
            only_job[0] = current
        # Importing and constructing are the user's code too, so the clock starts before them.
        seen = self._app.seen.get(job.handler)
        declared = outcomes.declared = seen.options if seen else NO_OPTIONS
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
        if not (carriers or self.outcomes.data.context):
            return self._call(job, found)
        with self._around(restored(self.outcomes.data.context or b"{}")):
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
        return self.outcomes.completion(job, value)

    async def _run_on_loop(self, job: ClaimedJob) -> Outcome:
        self.interrupter.arm()
        if isinstance(found := self._open(job), Outcome):
            return found
        context = self.outcomes.data.context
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
            return self.outcomes.completion(job, value)

    async def _load_steps(self, is_async: bool) -> None:
        await (attempt := self.steps_of(running_job.get())).load(is_async)
        if not attempt.history.has_any:  # a job with steps is stopped at its next one
            require_budget(attempt)

    def _renew_attempts(self, job: ClaimedJob) -> None:
        if job.attempt > 1:
            job.attempt = 1
            self.outcomes.policy = attempt_policy(
                job.handler,
                job.options,
                self.outcomes.declared,
                self.outcomes.policy.has_hook,
                1,
                self._defaults,
            )
            with self.interrupter.deferred():
                self._observer.started(self.outcomes.policy, self.interrupter.started_at)

    def _open(self, job: ClaimedJob) -> Definition | _Internal | Outcome:
        """Decrypt the job's data, and import its code. An outcome if it cannot run here."""
        keyring, found = self._app.keyring, None
        try:
            payload = buried_payload(job) if job.owner_kind is _BURIAL else job.payload
            self.outcomes.data = data = data_of(job, keyring, payload)
            if job.owner_kind in INTERNAL:
                found = self._find_internal(job)
        except MissingKey as error:
            fault = Fault(MissingKey.__name__, str(error))
            return Outcome(job.id, job.claim, Verdict.UNKNOWN, fault=fault)
        except ChangedValue as error:
            return self.outcomes.failure(job, error, Verdict.GAVE_UP, has_hook=False)
        if data.metadata:
            running_job.get()._metadata = data.metadata
        if found is None:
            self.outcomes.last_exception = None
        code = found or self._app.seen.get(job.handler) or self._find(job)
        if self._context.flask:
            self._enter_flask()
        return code

    def _find_internal(self, job: ClaimedJob) -> _Internal:
        if job.is_hook:
            return find_hook(job, self.outcomes.data, self._app, self.outcomes.last_exception)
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
                    raise TimeoutException(timeout_message(self.outcomes.policy.timeout))
            finally:
                if self.outcomes.ended_in is None:
                    self.outcomes.ended_in = copy_context()

    def _prepare(self, job: ClaimedJob, definition: Definition) -> _Prepared | Outcome:
        """An outcome if the job is not to be run."""
        data = self.outcomes.data
        try:
            subject, run = builder_calls.bind(
                definition, job.owner_kind, data.payload, data.run_state
            )
        except PayloadError as error:
            if reason := why_unreadable_payload(data.payload):
                fault = Fault(UnreadableRow.__name__, reason)
                return Outcome(job.id, job.claim, Verdict.UNKNOWN, fault=fault)
            return self.outcomes.failure(job, error, Verdict.GAVE_UP, has_hook=False)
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
            return self.outcomes.timed_out(job, ended_with)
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
            outcome = self.outcomes.failure(
                job, ending.error, Verdict.GAVE_UP, self.outcomes.policy.has_hook
            )
        else:
            outcome = self.outcomes.of_error(job, ending)
        if steps and self.outcomes.error:
            step_outcomes.add_failed_steps(steps, outcome, self.outcomes.error)
        return outcome

    def _report(self, job: ClaimedJob, outcome: Outcome) -> None:
        if self._steps:
            self._steps.ending = None  # a log handler may dispatch
        self.outcomes.report(job, outcome)

    def _find(self, job: ClaimedJob) -> Definition:
        definition = self._app.definition(job.handler, job.owner_kind)
        self._revise(job, definition.options, definition.has_hook)
        self._app.seen[job.handler] = definition
        return definition

    def _start(self, policy: AttemptPolicy) -> None:
        self.outcomes.policy = policy
        self.interrupter.start_clock(policy.timeout)
        self._observer.started(policy, self.interrupter.started_at)

    def _revise(self, job: ClaimedJob, declared: Options, has_hook: bool) -> None:
        self.outcomes.declared = declared
        policy = attempt_policy(
            job.handler, job.options, declared, has_hook, job.attempt, self._defaults
        )
        if policy != self.outcomes.policy:
            self.interrupter.disarm()
            self._start(policy)
            self.interrupter.arm()
