"""The runner process: it imports the app and runs jobs, and never opens the queue's database."""

import os
import signal
import sys
import time
from collections.abc import Iterator

from queuety.defining import registry
from queuety.defining.finding import Finder
from queuety.defining.pipeline import around_every_job, with_declarations
from queuety.model.attempts import ClaimedJob, Outcome
from queuety.model.errors import AppError, QueuetyError
from queuety.model.faults import Fault
from queuety.running.executor import Executor
from queuety.running.interrupts import INTERRUPT_SIGNAL
from queuety.running.link import SupervisorLink
from queuety.running.logs import show_logs
from queuety.running.protocol import (
    Batch,
    Broken,
    Finished,
    Manifest,
    Order,
    Progress,
    Ready,
    Setup,
    Started,
)
from queuety.running.signals import outlast_stop_signals, spare_forked_children
from queuety.running.startup import load_app
from queuety.running.terms import Terms
from queuety.settings import Settings


class Runner:
    def __init__(self, link: SupervisorLink, settings: Settings, finder: Finder) -> None:
        self._link = link
        self._executor = Executor(settings, finder, observer=self, owns_process=True)
        self._ticket = 0
        self._paused = False
        signal.signal(INTERRUPT_SIGNAL, self._executor.interrupter.on_signal)

    def serve(self, orders: Iterator[Order]) -> None:
        for order in orders:
            if isinstance(order, Batch) and (order.resumes or not self._paused):
                self._paused = False
                self._run_batch(order)
                self._link.send()

    def started(self, terms: Terms, at: float) -> None:
        self._link.send(Started(self._ticket, at, terms))

    def progressed(self, job: ClaimedJob, data: bytes) -> None:
        self._link.send(Progress(job.id, job.claim, data))

    def _run_batch(self, batch: Batch) -> None:
        for ticket, job in enumerate(batch.jobs, batch.first_ticket):
            if self._paused or not self._link.has_ticket(ticket):
                return
            began = time.monotonic()
            if began > batch.start_by:
                self._link.post(Finished(ticket, Outcome.given_back(job.id, job.claim)))
            else:
                self._run(ticket, job, began)

    def _run(self, ticket: int, job: ClaimedJob, began: float) -> None:
        self._ticket = ticket
        executor = self._executor
        outcome = executor.execute(job)
        if self._link.forked:  # the job forked, and this is its child returning
            os._exit(0)
        seconds = time.monotonic() - began
        self._link.post(
            Finished(ticket, outcome, seconds, executor.expects_hooks, executor.interrupted)
        )
        self._paused = executor.expects_hooks or executor.interrupted


def _manifest() -> Manifest:
    definitions = list(registry.definitions().values())
    fixed = {each.name: each.options for each in definitions}  # checked now, not at the first job
    return {
        each.name: None if each.varies else with_declarations(fixed[each.name], around_every_job)
        for each in definitions
    }


def _broken(error: Exception) -> Broken:
    fault = Fault.of(error)
    if isinstance(error, QueuetyError):
        return Broken(fault.message, error.traceback if isinstance(error, AppError) else "")
    return Broken(f"loading the app failed: {fault}", fault.traceback)


def main() -> None:
    outlast_stop_signals()
    spare_forked_children()
    link = SupervisorLink(*map(int, sys.argv[1:]))
    del sys.argv[1:]
    orders = link.orders()
    setup = next(orders, None)
    if not isinstance(setup, Setup):
        return
    try:
        settings, finder = load_app(setup.flags)
        ready = Ready(settings, _manifest())
    except Exception as error:
        link.send(_broken(error))
        sys.exit(1)
    show_logs()
    outlast_stop_signals()  # again, in case the app has set handlers of its own
    runner = Runner(link, settings, finder)
    link.send(ready)
    runner.serve(orders)
