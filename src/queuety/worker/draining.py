"""`drain()`: running what is due in the calling process, one job at a time."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from queuety.composing.schedules import declared_schedules
from queuety.defining.finding import Finder
from queuety.model import framework
from queuety.model.attempts import NOT_RUN, ClaimedJob, Outcome, Verdict, share_states
from queuety.model.changes import Change
from queuety.model.errors import DatabaseError
from queuety.model.threads import can_signal_main_thread
from queuety.running.executor import Executor
from queuety.running.imports import watching_imports
from queuety.running.initial_context import InitialContext
from queuety.running.interrupts import INTERRUPT_SIGNAL, Interrupter
from queuety.running.process_state import ProcessState
from queuety.running.terms import Terms
from queuety.running.workshop import Workshop
from queuety.settings import Settings
from queuety.store import claims, compositions, outlook, queues, releases, settlement
from queuety.store.candidates import Search
from queuety.store.database import Database
from queuety.store.transaction import Busy, Transaction
from queuety.store.workflows import steps
from queuety.worker.background import Background
from queuety.worker.chores import fold_metrics
from queuety.worker.heartbeat import Heartbeat
from queuety.worker.journal import Journal
from queuety.worker.ticking import Ticker

log = logging.getLogger("queuety")

_TICK_SECONDS = 0.02

ClaimNext = Callable[[Transaction], list[ClaimedJob]]


class Drain:
    def __init__(self, database: Database, settings: Settings, queue: str | None) -> None:
        self._database = database
        self._queues = () if queue is None else (queue,)
        self._heartbeat = Heartbeat(database, self._queues, settings.stale_timeout)
        context = InitialContext()
        with watching_imports():
            finder = context.run(partial(Finder, settings.app))
        self._workshop = Workshop(settings, finder, context)
        self._workshop.share_clients()
        self._executor = Executor(self._workshop, self, Interrupter())
        self._attempts = 0
        self._interrupted: list[Outcome] = []
        self._restore: Callable[[], object] = lambda: None
        self._journal = Journal()
        self._metrics_days = settings.metrics_days

    def run(self) -> int:
        """Return how many attempts were made, hooks aside."""
        Ticker(self._database).catch_up(declared_schedules())
        with watching_imports(), self._as_worker():
            state = self._workshop.remember_process()
            # If the main thread is doing other work, a change to the process may be its own.
            is_alone = _is_main_thread() or _is_awaited()
            self._restore = state.restore if is_alone else state.restore_environment
            self._run_all(self._executor, self._claim_next)
        return self._attempts

    def waits(self, job: ClaimedJob, ready: list[int] | None) -> None:
        """There is no other runner, so what it waits for runs inside its `wait`."""
        if ready is None:
            return
        outer, inner = self._executor, Executor(self._workshop, self, Interrupter())
        self._executor = inner if _is_main_thread() else outer  # the one that a signal interrupts
        with closing(ProcessState()) as waiters_state:
            try:
                self._restore()
                self._run_all(inner, partial(self._claim_next, among=ready))
            finally:
                waiters_state.restore()
                self._executor = outer

    def started(self, terms: Terms, at: float) -> None:
        """The timeout is watched from another thread, which reads the interrupter's clock."""

    def progressed(self, job: ClaimedJob, data: bytes) -> None:
        try:
            self._database.write(settlement.save_progress, {(job.id, job.claim): data})
        except DatabaseError as error:
            log.warning("the progress of job %d was dropped: %s", job.id, error)

    def _run_all(self, executor: Executor, claim: ClaimNext) -> None:
        todo = self._exchange(None, claim)
        while todo:
            job = todo.pop(0)
            executor.interrupter.fired = False
            began = time.monotonic()
            try:
                outcome = self._execute(executor, job)
            except KeyboardInterrupt:
                ran = time.monotonic() - began
                self._interrupted += [Outcome(job.id, job.claim, Verdict.GIVEN_BACK, seconds=ran)]
                raise
            finally:
                self._restore()
            outcome.seconds = time.monotonic() - began
            self._attempts += not job.is_hook and outcome.verdict not in NOT_RUN
            todo += self._exchange(outcome, None if todo else claim)

    def _execute(self, executor: Executor, job: ClaimedJob) -> Outcome:
        process = os.getpid()
        with ExitStack() as stack:
            for each in framework.installed:
                stack.enter_context(each.around_drained_job())
            outcome = self._workshop.context.copy().run(executor.execute, job)
            if os.getpid() != process:  # the job forked, and this is its child returning
                os._exit(0)
        return outcome

    def _exchange(self, outcome: Outcome | None, claim: ClaimNext | None) -> list[ClaimedJob]:
        changes, failed_runs, claimed = self._database.write(self._settle_and_claim, outcome, claim)
        self._journal.record(changes, failed_runs)
        return claimed

    def _settle_and_claim(
        self, tx: Transaction, outcome: Outcome | None, claim: ClaimNext | None
    ) -> tuple[list[Change], Sequence[str], list[ClaimedJob]]:
        changes, deferred = settlement.settle(tx, [outcome] if outcome else [])
        if deferred:
            raise Busy
        hook_ids = [hook_id for change in changes for hook_id in change.hook_ids]
        if hook_ids or not claim:
            claimed = claims.claim_ids(tx, self._heartbeat.worker.id, hook_ids)
        else:
            claimed = claim(tx)
        share_states(claimed, steps.states_for(tx, claimed))
        return changes, steps.failures(tx), claimed

    def _claim_next(self, tx: Transaction, among: list[int] | None = None) -> list[ClaimedJob]:
        while not outlook.look(tx).next_waking and compositions.wake_due(tx):
            pass
        while claims.promote_due(tx):
            pass
        while True:
            was_reviewed = releases.review_due(tx).gates
            served = self._queues or queues.with_ready_jobs(tx)
            searches = {queue: Search(tx, {}, among=among) for queue in served}
            heads = [job for queue, each in searches.items() for job in each.look_in([queue], 1)]
            if first := sorted(heads, key=lambda job: (-job.priority, job.id))[:1]:
                return claims.claim(tx, self._heartbeat.worker.id, first, {})
            if not (was_reviewed or any(each.set_aside for each in searches.values())):
                return []

    @contextmanager
    def _as_worker(self) -> Iterator[None]:
        """Send heartbeats like any worker, so that the job is recovered if this process dies."""
        self._heartbeat.beat()
        background = Background()
        if self._database.lent() is None:  # or no other connection can see what it claims
            background.repeat("heartbeat", self._heartbeat.beat, first_in=self._heartbeat.interval)
            background.repeat("folding of metrics", self._fold_metrics)
        # Only the main thread runs signal handlers. In another, a late job fails when it ends.
        can_interrupt = _is_main_thread() and can_signal_main_thread()
        if can_interrupt:
            before = signal.signal(INTERRUPT_SIGNAL, self._on_interrupt)
            background.repeat("timeout", self._interrupt_if_overdue)
        try:
            yield
        finally:
            background.stop()
            if can_interrupt:
                signal.signal(INTERRUPT_SIGNAL, before)
            self._journal.flush()
            self._workshop.shut_down()
            self._heartbeat.leave(self._interrupted)

    def _fold_metrics(self) -> float:
        return fold_metrics(self._database, self._metrics_days)

    def _interrupt_if_overdue(self) -> float:
        interrupter = self._executor.interrupter
        if interrupter.armed and interrupter.is_overdue():
            signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT_SIGNAL)
        return _TICK_SECONDS

    def _on_interrupt(self, signum: int, frame: object) -> None:
        if self._executor.interrupter.is_overdue():  # or it was meant for the job before
            self._executor.interrupter.on_signal()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _is_awaited() -> bool:
    loops = sys.modules.get("queuety.defining.loops")  # which is slow to import
    return bool(loops and loops.callers_loop.get(None))
