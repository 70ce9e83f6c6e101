"""A runner with one slot: its jobs run on the main thread, where a signal can interrupt them."""

import os
import signal
from collections.abc import Iterator
from time import monotonic

from queuety.model.attempts import ClaimedJob, Outcome
from queuety.model.current import STAND_IN, only_job
from queuety.running.executor import Executor
from queuety.running.interrupts import INTERRUPT_SIGNAL, Interrupter
from queuety.running.link import SupervisorLink
from queuety.running.open_transactions import OpenTransactions
from queuety.running.protocol import Batch, Finished, Order, Progress, Started, Waiting
from queuety.running.terms import Terms
from queuety.running.tracing import flush_spans
from queuety.running.workshop import Workshop


class SoloRunner:
    def __init__(self, link: SupervisorLink, workshop: Workshop) -> None:
        self._link = link
        self._executor = Executor(workshop, self, Interrupter(), owns_process=True)
        self._transactions = OpenTransactions(workshop.settings.database_url, slots=1)
        self._ticket = 0
        self._paused = False
        self._finished: tuple[Finished, ...] = ()  # they travel with the next job's `Started`
        signal.signal(INTERRUPT_SIGNAL, self._executor.interrupter.on_signal)
        workshop.share_clients()
        self._new_context = workshop.context.copy
        self._process = workshop.remember_process()

    def serve(self, orders: Iterator[Order]) -> None:
        for order in orders:
            if isinstance(order, Batch) and (order.hooks_of or not self._paused):
                self._paused = False
                self._run_batch(order)
                self._link.send(*self._finished)
                self._finished = ()
        only_job[0] = STAND_IN

    def started(self, terms: Terms, at: float) -> None:
        finished, self._finished = self._finished, ()
        self._link.send(*finished, Started(self._ticket, at, terms))

    def progressed(self, job: ClaimedJob, data: bytes) -> None:
        self._link.send(Progress(job.id, job.claim, data))

    def waits(self, job: ClaimedJob, ready: list[int] | None) -> None:
        self._link.send(Waiting(job.id, ready))

    def _run_batch(self, batch: Batch) -> None:
        link, executor = self._link, self._executor
        for ticket, job in batch.turns():
            if self._paused or not (batch.hooks_of or link.has_ticket(ticket)):
                return
            began = monotonic()
            if began > batch.start_by:
                self._finished += (Finished(ticket, Outcome.given_back(job.id, job.claim)),)
                continue
            self._ticket = ticket
            outcome = self._new_context().run(executor.execute, job)
            if link.forked:  # the job forked, and this is its child returning
                os._exit(0)
            expects_hooks, interrupted = executor.expects_hooks, executor.interrupted
            if interrupted:
                flush_spans()
            outcome.seconds = monotonic() - began
            still_open, must_retire = self._transactions.after(job), not self._process.restore()
            report = Finished(ticket, outcome, expects_hooks, interrupted, still_open, must_retire)
            self._finished = (report,)
            self._paused = expects_hooks or interrupted or must_retire
