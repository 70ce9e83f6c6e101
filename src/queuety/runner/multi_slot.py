"""A runner with several slots: async jobs share its event loop, and sync jobs get threads.

The main thread only takes orders, so it can stop one job whatever the others are doing.
"""

import asyncio
import logging
import os
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from queuety.definitions import registry
from queuety.definitions.invoke.event_loop import LoopTask, shared_loop
from queuety.model.current_job import is_shared_runner
from queuety.model.flow.throttles import RecentThrottles
from queuety.model.jobs.attempts import ClaimedJob, Outcome
from queuety.model.options import AttemptPolicy
from queuety.model.output.writes import Write
from queuety.model.steps.store_calls import ClockPause, StoreAnswer, StoreCall
from queuety.runner.executor import Executor
from queuety.runner.failure_reports import report_from_elsewhere
from queuety.runner.interrupts import SlotInterrupter
from queuety.runner.isolation.sqlite_transactions import OpenTransactions
from queuety.runner.loaded_app import LoadedApp
from queuety.runner.pipes import SupervisorPipes
from queuety.runner.protocol import (
    Calling,
    FailuresReported,
    Finished,
    InBlockingWait,
    Interrupted,
    Order,
    ProgressReport,
    ReportFailures,
    Reporting,
    RunJobs,
    Started,
    Stop,
    StoreAnswered,
    Wrote,
    refusal_of_greenlets,
)
from queuety.runner.store_client import StoreClient
from queuety.submit.carried_context import flush_traces, may_be_kept_by_the_thread

log = logging.getLogger("queuety")

_BLOCKED_SECONDS = 0.5


class TicketedJob(NamedTuple):
    ticket: int
    job: ClaimedJob
    start_by: float


class Slot:
    def __init__(self, link: SupervisorPipes, app: LoadedApp, store: StoreClient) -> None:
        self.interrupter = SlotInterrupter()
        self.executor = Executor(app, observer=self, interrupter=self.interrupter)
        self.ticket = 0
        self.hooks: deque[TicketedJob] = deque()  # which run here, where their exception is
        self.task: object = None  # the loop keeps only a weak reference
        self._link = link
        self._store = store

    def started(self, policy: AttemptPolicy, at: float) -> None:
        self._link.send(Started(self.ticket, at, policy))

    def calls(self, job: ClaimedJob) -> None:
        self._link.send(Calling(self.ticket))

    def progressed(self, job: ClaimedJob, data: bytes) -> None:
        self._link.send(ProgressReport(job.id, job.claim, data))

    def wrote(self, job: ClaimedJob, write: Write) -> None:
        self._link.send(Wrote(job.id, job.claim, write))

    def waits(self, job: ClaimedJob, ready: list[int] | None) -> None:
        self._link.send(InBlockingWait(job.id, ready))

    def reports(self, outcome: Outcome) -> None:
        self._link.send(Reporting(self.ticket, outcome))

    def call_store(self, call: StoreCall, pause: ClockPause) -> StoreAnswer:
        return self._store.call(self.ticket, call, pause, self.interrupter).result()

    async def call_store_async(self, call: StoreCall, pause: ClockPause) -> StoreAnswer:
        answer = self._store.call(self.ticket, call, pause, self.interrupter)
        return await asyncio.wrap_future(answer)


class MultiSlotRunner:
    def __init__(self, link: SupervisorPipes, app: LoadedApp, slots: int) -> None:
        self._link = link
        self._app = app
        app.seen |= registry.definitions()  # so that their first jobs need no thread
        self._process = app.remember_process()
        self._threads = _JobThreads()
        self._transactions = OpenTransactions(app.settings.database_url, slots)
        self._throttles = RecentThrottles()
        self._store = StoreClient(link)
        is_shared_runner.set()
        self._lock = threading.Lock()  # for all that follows
        self._free = [Slot(link, app, self._store) for _ in range(slots)]
        self._busy: dict[int, Slot] = {}  # by ticket
        self._awaiting_hooks: dict[int, Slot] = {}  # by the id of the job being buried
        self._waiting: deque[TicketedJob] = deque()
        self._must_be_killed = False
        self._must_retire = False

    def serve(self, orders: Iterator[Order]) -> None:
        for order in orders:
            if isinstance(order, StoreAnswered):
                self._store.pass_on(order)
                continue
            with self._lock:
                if isinstance(order, RunJobs):
                    self._accept(order)
                elif isinstance(order, Stop) and (slot := self._busy.get(order.ticket)):
                    slot.interrupter.interrupt(
                        partial(self._report_interrupt, order.ticket, time.monotonic())
                    )
                    self._must_be_killed |= slot.interrupter.raised_in_thread
                elif isinstance(order, ReportFailures):
                    self._threads.run(partial(self._report_failures, order))

    def _report_failures(self, order: ReportFailures) -> None:
        for attempt in order.attempts:
            self._app.context.copy().run(report_from_elsewhere, attempt)
        self._threads.expect_one_back()
        self._link.send(FailuresReported())

    def _accept(self, batch: RunJobs) -> None:
        ticketed_jobs = (
            TicketedJob(ticket, job, batch.start_by) for ticket, job in batch.ticketed_jobs()
        )
        if batch.hooks_of is None:
            self._waiting.extend(ticketed_jobs)
        else:
            slot = self._awaiting_hooks.pop(batch.hooks_of)
            slot.hooks.extend(ticketed_jobs)
            self._vacate(slot)
        self._fill_slots()

    def _report_interrupt(self, ticket: int, asked_at: float, stack: str | None) -> None:
        self._link.send(Interrupted(ticket, stack))
        if (delay := time.monotonic() - asked_at) > _BLOCKED_SECONDS:
            log.warning(
                "a job blocked the event loop for %.1f s or more, holding up the others", delay
            )
        if stack is not None:
            self._threads.run(flush_traces)

    def _vacate(self, slot: Slot) -> None:
        if slot.hooks:
            self._begin(slot, slot.hooks.popleft())
        else:
            self._free.append(slot)

    def _fill_slots(self) -> None:
        while self._free and self._waiting and not (self._must_be_killed or self._must_retire):
            ticketed = self._waiting.popleft()
            if self._link.has_ticket(ticketed.ticket):
                self._begin(self._free.pop(), ticketed)

    def _begin(self, slot: Slot, ticketed: TicketedJob) -> None:
        self._busy[ticketed.ticket] = slot
        slot.ticket, slot.interrupter.fired = ticketed.ticket, False
        context = self._app.context.copy()
        definition = self._app.seen.get(ticketed.job.handler)
        if not (definition and definition.is_async) or may_be_kept_by_the_thread():
            self._threads.run(partial(context.run, self._run_on_thread, slot, ticketed))
        elif asyncio._get_running_loop():
            context.run(self._make_task, slot, ticketed)
        else:
            shared_loop().call_soon_threadsafe(self._make_task, slot, ticketed, context=context)

    def _make_task(self, slot: Slot, ticketed: TicketedJob) -> None:
        slot.task = asyncio.create_task(self._run_on_loop(slot, ticketed))

    async def _run_on_loop(self, slot: Slot, ticketed: TicketedJob) -> None:
        began, outcome = time.monotonic(), None
        with _or_crash():
            if self._may_start(ticketed, began):
                with slot.interrupter.location.at(
                    loop_task := LoopTask(asyncio.get_running_loop())
                ):
                    outcome = await slot.executor.execute_on_loop(ticketed.job, loop_task)
            self._finish(slot, ticketed, outcome, began)

    def _run_on_thread(self, slot: Slot, ticketed: TicketedJob) -> None:
        began, outcome = time.monotonic(), None
        with _or_crash():
            if self._may_start(ticketed, began):
                with slot.interrupter.location.at(threading.get_ident()):
                    outcome = slot.executor.execute(ticketed.job)
            self._threads.expect_one_back()
            self._finish(slot, ticketed, outcome, began)

    def _may_start(self, ticketed: TicketedJob, now: float) -> bool:
        """Not if it has waited so long that it may have been recovered, or has been throttled."""
        is_throttled = self._throttles.until and self._throttles.stops_any_of([ticketed.job])
        return now <= ticketed.start_by and not is_throttled

    def _finish(
        self, slot: Slot, ticketed: TicketedJob, outcome: Outcome | None, began: float
    ) -> None:
        """There is no outcome for a job that was not allowed to start."""
        if self._link.forked:  # the job forked, and this is its child returning
            os._exit(0)
        job, seconds = ticketed.job, time.monotonic() - began
        expects_hooks = outcome is not None and slot.executor.outcomes.expects_hooks
        if outcome:
            outcome.seconds = seconds
        else:
            outcome = job.given_back()
        if self._must_be_killed or slot.interrupter.raised_in_thread:
            flush_traces()
        with self._lock:
            del self._busy[ticketed.ticket]
            still_open = self._transactions.after(job, self._busy)
            # A change may be that of a job that is still running, and so cannot be undone yet.
            is_intact = not self._process.has_changed() if self._busy else self._process.restore()
            if refusal := refusal_of_greenlets():  # this job has imported what patches them
                self._link.send(refusal)
            self._must_retire |= not is_intact or bool(refusal)
            ending = (
                expects_hooks,
                slot.interrupter.raised_in_thread,
                still_open,
                self._must_retire,
            )
            self._link.send(Finished(ticketed.ticket, outcome, *ending))
            if outcome.throttle:
                self._throttles.add_for(job, outcome.throttle)
                self._link.wake_supervisor()
            if expects_hooks:
                self._awaiting_hooks[job.id] = slot
            else:
                self._vacate(slot)
                self._fill_slots()


class _JobThreads:
    """No more of them than sync jobs have run at once, since each may keep connections."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._spare = threading.Semaphore(0)

    def run(self, call: Callable[[], None]) -> None:
        self._calls.put(call)
        if not self._spare.acquire(blocking=False):
            threading.Thread(target=self._serve, name="queuety job", daemon=True).start()

    def expect_one_back(self) -> None:
        self._spare.release()

    def _serve(self) -> None:
        while True:
            self._calls.get()()


@contextmanager
def _or_crash() -> Iterator[None]:
    """A slot that ended with no report would keep its job for ever. A crash gives it back."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
        os._exit(70)
