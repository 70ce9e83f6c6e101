"""A runner with one slot: its jobs run on the main thread, where a signal can interrupt them."""

import os
import signal
from collections import deque
from collections.abc import Iterator
from time import monotonic

from queuety.model.current_job import STAND_IN, only_job
from queuety.model.flow.throttles import RecentThrottles
from queuety.model.jobs.attempts import ClaimedJob, Outcome
from queuety.model.jobs.claim_tokens import needs_permit
from queuety.model.options import AttemptPolicy
from queuety.runner.executor import Executor
from queuety.runner.failure_reports import report_from_elsewhere
from queuety.runner.interrupts import INTERRUPT_SIGNAL, Interrupter
from queuety.runner.isolation.sqlite_transactions import OpenTransactions
from queuety.runner.loaded_app import LoadedApp
from queuety.runner.pipes import SupervisorPipes
from queuety.runner.protocol import (
    Calling,
    FailuresReported,
    Finished,
    Order,
    Permit,
    ProgressReport,
    ReportFailures,
    Reporting,
    RunJobs,
    Started,
    Waiting,
    WantsPermit,
)
from queuety.submit.carried_context import flush_traces


class SingleSlotRunner:
    def __init__(self, link: SupervisorPipes, app: LoadedApp) -> None:
        self._link = link
        self._executor = Executor(app, self, Interrupter(), owns_process=True)
        self._transactions = OpenTransactions(app.settings.database_url, slots=1)
        self._ticket = 0
        self._paused = False
        self._throttles = RecentThrottles()
        self._later: deque[Order] = deque()  # those that came while it waited for a permit
        self._finished: tuple[Finished, ...] = ()  # they travel with the next job's `Started`
        signal.signal(INTERRUPT_SIGNAL, self._executor.interrupter.on_signal)
        app.share_clients()
        self._new_context = app.context.copy
        self._process = app.remember_process()

    def serve(self, orders: Iterator[Order]) -> None:
        while order := self._later.popleft() if self._later else next(orders, None):
            if isinstance(order, RunJobs) and (order.hooks_of or not self._paused):
                self._paused = False
                self._run_batch(order, orders)
                self._link.send(*self._finished)
                self._finished = ()
            elif isinstance(order, ReportFailures):
                for attempt in order.attempts:
                    self._new_context().run(report_from_elsewhere, attempt)
                self._link.send(FailuresReported())
        only_job[0] = STAND_IN

    def started(self, policy: AttemptPolicy, at: float) -> None:
        finished, self._finished = self._finished, ()
        self._link.send(*finished, Started(self._ticket, at, policy))

    def calls(self, job: ClaimedJob) -> None:
        self._link.send(Calling(self._ticket))

    def progressed(self, job: ClaimedJob, data: bytes) -> None:
        self._link.send(ProgressReport(job.id, job.claim, data))

    def waits(self, job: ClaimedJob, ready: list[int] | None) -> None:
        self._link.send(Waiting(job.id, ready))

    def reports(self, outcome: Outcome) -> None:
        self._link.send(Reporting(self._ticket, outcome))

    def _run_batch(self, batch: RunJobs, orders: Iterator[Order]) -> None:
        link, executor, throttles = self._link, self._executor, self._throttles
        for ticket, job in batch.ticketed_jobs():
            if self._paused:
                return
            may_start = not needs_permit(job.claim) or self._await_permit(ticket, orders)
            if not (batch.hooks_of or link.has_ticket(ticket)):
                return
            began = monotonic()
            is_throttled = throttles.until and throttles.stops_any_of([job])
            if began > batch.start_by or not may_start or is_throttled:
                self._finished += (Finished(ticket, job.given_back()),)
                continue
            self._ticket = ticket
            outcome = self._new_context().run(executor.execute, job)
            if link.forked:  # the job forked, and this is its child returning
                os._exit(0)
            expects_hooks, interrupted = executor.expects_hooks, executor.interrupted
            if interrupted:
                flush_traces()
            outcome.seconds = monotonic() - began
            still_open, must_retire = self._transactions.after(job), not self._process.restore()
            report = Finished(ticket, outcome, expects_hooks, interrupted, still_open, must_retire)
            self._finished = (report,)
            self._paused = expects_hooks or interrupted or must_retire
            if outcome.throttle:
                throttles.add_for(job, outcome.throttle)
                link.send(report)
                link.wake_supervisor()
                self._finished = ()

    def _await_permit(self, ticket: int, orders: Iterator[Order]) -> bool:
        finished, self._finished = self._finished, ()
        self._link.send(*finished, WantsPermit(ticket))
        for order in orders:
            if isinstance(order, Permit):
                return order.is_granted
            self._later.append(order)
        return False
