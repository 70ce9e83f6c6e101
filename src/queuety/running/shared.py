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

from queuety.defining import registry
from queuety.defining.loops import Visit, shared_loop
from queuety.model.attempts import ClaimedJob, Outcome
from queuety.running.executor import Executor
from queuety.running.interrupts import SlotInterrupter
from queuety.running.link import SupervisorLink
from queuety.running.open_transactions import OpenTransactions
from queuety.running.protocol import (
    Batch,
    Finished,
    Interrupted,
    Order,
    Progress,
    Started,
    Stop,
    Waiting,
    refusal_of_greenlets,
)
from queuety.running.terms import Terms
from queuety.running.tracing import flush_spans
from queuety.running.workshop import Workshop

log = logging.getLogger("queuety")

_BLOCKED_SECONDS = 0.5


class Turn(NamedTuple):
    ticket: int
    job: ClaimedJob
    start_by: float


class Slot:
    def __init__(self, link: SupervisorLink, workshop: Workshop) -> None:
        self.interrupter = SlotInterrupter()
        self.executor = Executor(workshop, observer=self, interrupter=self.interrupter)
        self.ticket = 0
        self.hooks: deque[Turn] = deque()  # which run here, where their exception is
        self.task: object = None  # the loop keeps only a weak reference
        self._link = link

    def started(self, terms: Terms, at: float) -> None:
        self._link.send(Started(self.ticket, at, terms))

    def progressed(self, job: ClaimedJob, data: bytes) -> None:
        self._link.send(Progress(job.id, job.claim, data))

    def waits(self, job: ClaimedJob, ready: list[int] | None) -> None:
        self._link.send(Waiting(job.id, ready))


class SharedRunner:
    def __init__(self, link: SupervisorLink, workshop: Workshop, slots: int) -> None:
        self._link = link
        self._workshop = workshop
        workshop.seen |= registry.definitions()  # so that their first jobs need no thread
        self._process = workshop.remember_process()
        self._threads = _JobThreads()
        self._transactions = OpenTransactions(workshop.settings.database_url, slots)
        self._lock = threading.Lock()  # for all that follows
        self._free = [Slot(link, workshop) for _ in range(slots)]
        self._busy: dict[int, Slot] = {}  # by ticket
        self._awaiting_hooks: dict[int, Slot] = {}  # by the id of the job being buried
        self._waiting: deque[Turn] = deque()
        self._is_doomed = False
        self._must_retire = False

    def serve(self, orders: Iterator[Order]) -> None:
        for order in orders:
            with self._lock:
                if isinstance(order, Batch):
                    self._accept(order)
                elif isinstance(order, Stop) and (slot := self._busy.get(order.ticket)):
                    slot.interrupter.interrupt(
                        partial(self._report_interrupt, order.ticket, time.monotonic())
                    )
                    self._is_doomed |= slot.interrupter.broke_in

    def _accept(self, batch: Batch) -> None:
        turns = (Turn(ticket, job, batch.start_by) for ticket, job in batch.turns())
        if batch.hooks_of is None:
            self._waiting.extend(turns)
        else:
            slot = self._awaiting_hooks.pop(batch.hooks_of)
            slot.hooks.extend(turns)
            self._vacate(slot)
        self._fill_slots()

    def _report_interrupt(self, ticket: int, asked_at: float, stack: str | None) -> None:
        self._link.send(Interrupted(ticket, stack))
        if (delay := time.monotonic() - asked_at) > _BLOCKED_SECONDS:
            log.warning(
                "a job blocked the event loop for %.1f s or more, holding up the others", delay
            )
        if stack is not None:
            self._threads.run(flush_spans)

    def _vacate(self, slot: Slot) -> None:
        if slot.hooks:
            self._begin(slot, slot.hooks.popleft())
        else:
            self._free.append(slot)

    def _fill_slots(self) -> None:
        while self._free and self._waiting and not (self._is_doomed or self._must_retire):
            turn = self._waiting.popleft()
            if self._link.has_ticket(turn.ticket):
                self._begin(self._free.pop(), turn)

    def _begin(self, slot: Slot, turn: Turn) -> None:
        self._busy[turn.ticket] = slot
        slot.ticket, slot.interrupter.fired = turn.ticket, False
        context = self._workshop.context.copy()
        if not ((definition := self._workshop.seen.get(turn.job.handler)) and definition.is_async):
            self._threads.run(partial(context.run, self._run_on_thread, slot, turn))
        elif asyncio._get_running_loop():
            context.run(self._make_task, slot, turn)
        else:
            shared_loop().call_soon_threadsafe(self._make_task, slot, turn, context=context)

    def _make_task(self, slot: Slot, turn: Turn) -> None:
        slot.task = asyncio.create_task(self._run_on_loop(slot, turn))

    async def _run_on_loop(self, slot: Slot, turn: Turn) -> None:
        began, outcome = time.monotonic(), None
        with _or_crash():
            if began <= turn.start_by:
                with slot.interrupter.whereabouts.at(visit := Visit(asyncio.get_running_loop())):
                    outcome = await slot.executor.execute_on_loop(turn.job, visit)
            self._finish(slot, turn, outcome, began)

    def _run_on_thread(self, slot: Slot, turn: Turn) -> None:
        began, outcome = time.monotonic(), None
        with _or_crash():
            if began <= turn.start_by:
                with slot.interrupter.whereabouts.at(threading.get_ident()):
                    outcome = slot.executor.execute(turn.job)
            self._threads.expect_one_back()
            self._finish(slot, turn, outcome, began)

    def _finish(self, slot: Slot, turn: Turn, outcome: Outcome | None, began: float) -> None:
        """There is no outcome for a job that waited so long that it may have been recovered."""
        if self._link.forked:  # the job forked, and this is its child returning
            os._exit(0)
        job, seconds = turn.job, time.monotonic() - began
        expects_hooks = outcome is not None and slot.executor.expects_hooks
        if outcome:
            outcome.seconds = seconds
        else:
            outcome = Outcome.given_back(job.id, job.claim)
        if self._is_doomed or slot.interrupter.broke_in:
            flush_spans()
        with self._lock:
            del self._busy[turn.ticket]
            still_open = self._transactions.after(job, self._busy)
            # A change may be that of a job that is still running, and so cannot be undone yet.
            is_intact = not self._process.has_changed() if self._busy else self._process.restore()
            if refusal := refusal_of_greenlets():  # this job has imported what patches them
                self._link.send(refusal)
            self._must_retire |= not is_intact or bool(refusal)
            ending = (expects_hooks, slot.interrupter.broke_in, still_open, self._must_retire)
            self._link.send(Finished(turn.ticket, outcome, *ending))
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
