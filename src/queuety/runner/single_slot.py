"""A runner with one slot: its jobs run on the main thread, where a signal can interrupt them."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from queuety.model.current_job import STAND_IN, only_job
from queuety.model.flow.throttles import RecentThrottles
from queuety.model.jobs.attempts import ClaimedJob, Outcome
from queuety.model.jobs.claim_tokens import needs_permit
from queuety.model.options import AttemptPolicy
from queuety.model.output.writes import Write
from queuety.model.steps.store_calls import ClockPause, StoreAnswer, StoreCall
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
    InBlockingWait,
    Order,
    Permit,
    ProgressReport,
    ReportFailures,
    Reporting,
    RunJobs,
    Started,
    StoreAnswered,
    WantsPermit,
    Wrote,
)
from queuety.runner.store_client import StoreClient
from queuety.submit.carried_context import flush_traces


class SingleSlotRunner:
    def __init__(self, link: SupervisorPipes, app: LoadedApp) -> None:
        self._link = link
        self._executor = Executor(app, self, Interrupter(), owns_process=True)
        self._transactions = OpenTransactions(app.settings.database_url, slots=1)
        self._ticket = 0
        self._permit: Permit | None = None
        self._paused = False
        self._throttles = RecentThrottles()
        self._store = StoreClient(link)
        self._orders: Iterator[Order] = iter(())
        self._unhandled: deque[Order] = deque()
        self._reading = threading.Lock()
        self._reader_for_tasks = ThreadPoolExecutor(1, "queuety answers")  # started only if used
        self._finished: tuple[Finished, ...] = ()  # they travel with the next job's `Started`
        signal.signal(INTERRUPT_SIGNAL, self._executor.interrupter.on_signal)
        app.share_clients()
        self._new_context = app.context.copy
        self._process = app.remember_process()

    def serve(self, orders: Iterator[Order]) -> None:
        self._orders = orders
        while self._read_until(lambda: self._unhandled):
            order = self._unhandled.popleft()
            if isinstance(order, RunJobs) and (order.hooks_of or not self._paused):
                self._paused = False
                self._run_batch(order)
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

    def wrote(self, job: ClaimedJob, write: Write) -> None:
        self._link.send(Wrote(job.id, job.claim, write))

    def waits(self, job: ClaimedJob, ready: list[int] | None) -> None:
        self._link.send(InBlockingWait(job.id, ready))

    def reports(self, outcome: Outcome) -> None:
        self._link.send(Reporting(self._ticket, outcome))

    def call_store(self, call: StoreCall, pause: ClockPause) -> StoreAnswer:
        answer = self._store.call(self._ticket, call, pause, self._executor.interrupter)
        return answer.result() if self._read_until(answer.done) else StoreAnswer(is_lost=True)

    async def call_store_async(self, call: StoreCall, pause: ClockPause) -> StoreAnswer:
        from asyncio import wrap_future

        answer = self._store.call(self._ticket, call, pause, self._executor.interrupter)
        has_come = await wrap_future(self._reader_for_tasks.submit(self._read_until, answer.done))
        return answer.result() if has_come else StoreAnswer(is_lost=True)

    def _run_batch(self, batch: RunJobs) -> None:
        link, executor, throttles = self._link, self._executor, self._throttles
        for ticket, job in batch.ticketed_jobs():
            if self._paused:
                return
            may_start = not needs_permit(job.claim) or self._await_permit(ticket)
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
            expects_hooks, interrupted = executor.outcomes.expects_hooks, executor.interrupted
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

    def _await_permit(self, ticket: int) -> bool:
        finished, self._finished = self._finished, ()
        self._link.send(*finished, WantsPermit(ticket))
        self._permit = None
        return self._read_until(lambda: self._permit) and self._permit == Permit(is_granted=True)

    def _read_until(self, has_come: Callable[[], object]) -> bool:
        """Whichever thread needs an order reads them. False if the supervisor has gone."""
        while not has_come():
            with self._reading:
                if has_come():
                    break
                match next(self._orders, None):
                    case None:
                        return False
                    case StoreAnswered() as answered:
                        self._store.pass_on(answered)
                    case Permit() as permit:
                        self._permit = permit
                    case order:
                        self._unhandled.append(order)
        return True
