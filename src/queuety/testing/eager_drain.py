"""`drain()` as `eager()` needs it: a failure is final, and no rate limit holds a job back."""

import math
from contextvars import ContextVar

from queuety.definitions.app.finder import Finder
from queuety.definitions.invoke.runner_hooks import RunnerHooks
from queuety.durable.attempt import Attempt
from queuety.model.control_flow import RetryJob
from queuety.model.current_job import CurrentJob
from queuety.model.errors import DefinitionError
from queuety.model.jobs.attempts import ClaimedJob, Outcome, Verdict
from queuety.model.jobs.faults import errors_in
from queuety.model.jobs.states import JobStatus
from queuety.model.steps.flags import IS_AWAITED
from queuety.runner.executor import Executor
from queuety.runner.interrupts import Interrupter
from queuety.runner.isolation.context_vars import InitialContext
from queuety.runner.loaded_app import LoadedApp
from queuety.runner.outcome_builder import OutcomeBuilder
from queuety.settings import Settings
from queuety.store.db.database import Database
from queuety.store.jobs import next_due
from queuety.store.reports.job_records import summaries
from queuety.supervisor.drain import Drain

# The names of the jobs that are running here, each inside the one before.
running_names: ContextVar[tuple[str, ...]] = ContextVar("queuety_eager_jobs", default=())


class EagerApp:
    """What lasts from one drain to the next."""

    def __init__(self) -> None:
        self.finder: Finder | None = None
        self.hooks = RunnerHooks()


class EagerDrain(Drain):
    def __init__(self, database: Database, settings: Settings, app: EagerApp) -> None:
        self.errors: list[BaseException] = []
        self._shared = app
        self._was_throttled = False
        super().__init__(database, settings, None)

    def run_only(self, ids: list[int]) -> bool:
        """Return whether that was all there was to do for them."""
        if ids:
            self._work(lambda: self._run_only(self._executor, ids))
        return not any(it.status is JobStatus.PENDING for it in self._database.read(summaries, ids))

    def run(self) -> int:
        return self._work(self._run_past_rate_limits)

    def _run_past_rate_limits(self) -> None:
        before = None
        while before != self._attempts:
            before = self._attempts
            self._run_what_is_due()
            wait = self._database.read(next_due.read).next_review
            if self._was_throttled or wait == math.inf:
                return
            self._database.travel(wait)
            self._run_what_is_due()

    def _load_app(self, settings: Settings, context: InitialContext) -> LoadedApp:
        shared = self._shared
        shared.finder = shared.finder or context.run(lambda: Finder(settings.app))
        return LoadedApp(settings, shared.finder, context, shared.hooks)

    def _new_executor(self) -> Executor:
        return _EagerExecutor(self._app, self)

    def _execute(self, executor: Executor, job: ClaimedJob) -> Outcome:
        outcome = super()._execute(executor, job)
        self._was_throttled |= bool(outcome.throttle)
        if outcome.verdict is Verdict.UNKNOWN and outcome.fault:
            self.errors.append(DefinitionError(outcome.fault.message))
            outcome.verdict, outcome.is_reported = Verdict.GAVE_UP, True
        return outcome


class _EagerExecutor(Executor):
    def __init__(self, app: LoadedApp, drain: EagerDrain) -> None:
        super().__init__(app, drain, Interrupter(), may_be_killed=False)
        self.outcomes = _EagerOutcomes(app, self.interrupter, drain)

    def execute(self, job: ClaimedJob) -> Outcome:
        running_names.set((*running_names.get(), job.handler))
        return super().execute(job)

    def steps_of(self, current: CurrentJob) -> Attempt:
        steps = super().steps_of(current)
        steps.is_eager = True
        return steps


class _EagerOutcomes(OutcomeBuilder):
    def __init__(self, app: LoadedApp, interrupter: Interrupter, drain: EagerDrain) -> None:
        super().__init__(app, interrupter, drain.reports)
        self._errors = drain.errors

    def _verdict(self, error: BaseException) -> Verdict:
        return Verdict.FAILED if isinstance(errors_in(error)[0], RetryJob) else Verdict.GAVE_UP

    def report(self, job: ClaimedJob, outcome: Outcome) -> None:
        """A failure is raised in place of being reported."""
        error, self.error = self.error, None
        outcome.wait, outcome.is_reported = 0.0, True
        is_buried = job.is_buried_by(outcome.verdict)
        if error and is_buried and not job.step_flags & IS_AWAITED:  # or `gather` raises it
            self._errors.append(error)
