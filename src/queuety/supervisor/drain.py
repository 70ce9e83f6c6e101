"""`drain()`: running what is due in the calling process, one job at a time."""

import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from msgspec.structs import replace

from queuety.builders.schedules import declared_schedules
from queuety.definitions.app.finder import Finder
from queuety.model import framework
from queuety.model.errors import DatabaseError
from queuety.model.jobs.attempts import NOT_RUN, ClaimedJob, Outcome, share_states
from queuety.model.options import AttemptPolicy
from queuety.model.output.writes import Write
from queuety.model.steps.store_calls import ClockPause, StoreAnswer, StoreCall
from queuety.model.thread_support import can_signal_main_thread
from queuety.runner.executor import Executor
from queuety.runner.interrupts import INTERRUPT_SIGNAL, Interrupter
from queuety.runner.isolation.context_vars import InitialContext
from queuety.runner.isolation.import_watch import watching_imports
from queuety.runner.isolation.process_state import ProcessState
from queuety.runner.loaded_app import LoadedApp
from queuety.settings import Settings
from queuety.store import clock_correction
from queuety.store.db.database import Database
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.jobs import settlement
from queuety.store.workers import Worker
from queuety.supervisor.bad_rows import BadRows, refusal_of
from queuety.supervisor.claim_planning import Capacity
from queuety.supervisor.drain_calls import DrainCalls
from queuety.supervisor.exchange import Reply, Request, exchange
from queuety.supervisor.job_log import JobLog, report_here
from queuety.supervisor.maintenance.background_threads import Background
from queuety.supervisor.maintenance.cleanup import (
    SELDOM_SECONDS,
    end_undeliverable,
    fold_metrics,
)
from queuety.supervisor.maintenance.heartbeat import Heartbeat
from queuety.supervisor.maintenance.limit_changes import LimitChanges
from queuety.supervisor.maintenance.schedule_ticker import Ticker
from queuety.supervisor.outbox import Outbox

log = logging.getLogger("queuety")

_TICK_SECONDS = 0.02
_MOST_CANDIDATES = 1000  # looked at in one exchange, when those before were all in the way

_ONE_SLOT = [Capacity(runner=0, load=0.0, room=1)]


class Drain:
    def __init__(self, database: Database, settings: Settings, queue: str | None) -> None:
        self._database = database
        self._queues = () if queue is None else (queue,)
        self._heartbeat = Heartbeat(database, self._queues, settings.stale_timeout)
        with watching_imports():
            self._app = self._load_app(settings, InitialContext())
        self._app.share_clients()
        self._executor = self._new_executor()
        self._attempts = 0
        self._calls = DrainCalls(database)
        self._outbox = Outbox()  # only for starts and dry runs
        self._interrupted: list[Outcome] = []
        self._refused: list[Outcome] = []
        self._bad_rows = BadRows(database)
        self._restore: Callable[[], object] = lambda: None
        self._job_log = JobLog(report_here)
        self._metrics_days = settings.metrics_days

    def run(self) -> int:
        """Return how many attempts were made, hooks aside."""
        clock_correction.correct(self._database)
        Ticker(self._database).catch_up(declared_schedules())
        while (pause := end_undeliverable(self._database)) < SELDOM_SECONDS:
            time.sleep(pause)
        return self._work(self._run_what_is_due)

    def waits(self, job: ClaimedJob, ready: list[int] | None) -> None:
        """There is no other runner, so what it waits for runs inside its `wait`."""
        if ready is None:
            return
        outer, inner = self._executor, self._new_executor()
        self._executor = inner if _is_main_thread() else outer  # the one that a signal interrupts
        with closing(ProcessState()) as waiters_state:
            try:
                self._restore()
                self._run_only(inner, ready)
            finally:
                waiters_state.restore()
                self._executor = outer

    def started(self, policy: AttemptPolicy, at: float) -> None:
        """The timeout is watched from another thread, which reads the interrupter's clock."""

    def reports(self, outcome: Outcome) -> None:
        """Nothing here kills a job whose report is slow."""

    def calls(self, job: ClaimedJob) -> None:
        self._outbox.note_start(job, time.monotonic())

    def progressed(self, job: ClaimedJob, data: bytes) -> None:
        try:
            self._database.write(settlement.save_progress, {(job.id, job.claim): data})
        except DatabaseError as error:
            log.warning("the progress of job %d was dropped: %s", job.id, error)

    def call_store(self, call: StoreCall, pause: ClockPause) -> StoreAnswer:
        return self._calls.answer(call)

    def wrote(self, job: ClaimedJob, write: Write) -> None:
        self._calls.add_write(job, write)

    async def call_store_async(self, call: StoreCall, pause: ClockPause) -> StoreAnswer:
        from asyncio import to_thread

        return await to_thread(self.call_store, call, pause)

    def _run_what_is_due(self) -> None:
        self._apply_changed_limits()
        self._run_all(self._executor, Request(capacities=_ONE_SLOT, limit=1, catches_up_first=True))

    def _run_only(self, executor: Executor, ids: list[int]) -> None:
        request = Request(awaited=ids, capacities_for_awaited=_ONE_SLOT, catches_up_first=True)
        self._run_all(executor, request)

    def _work(self, work: Callable[[], None]) -> int:
        with watching_imports(), self._as_worker():
            state = self._app.remember_process()
            # If the main thread is doing other work, a change to the process may be its own.
            is_alone = _is_main_thread() or _is_awaited()
            self._restore = state.restore if is_alone else state.restore_environment
            work()
        if error := self._heartbeat.schema_error or (self._refused and refusal_of(self._refused)):
            raise error
        return self._attempts

    def _load_app(self, settings: Settings, context: InitialContext) -> LoadedApp:
        return LoadedApp(settings, context.run(partial(Finder, settings.app)), context)

    def _new_executor(self) -> Executor:
        return Executor(self._app, self, Interrupter(), may_be_killed=False)

    def _apply_changed_limits(self) -> None:
        dry_runs = self._outbox.dry_runs
        changes = LimitChanges(self._database, self._heartbeat.worker, dry_runs, wake=lambda: None)
        while changes.caught_up_at == math.inf:
            changes.step()
            while dry_runs.waiting:
                self._executor.interrupter.fired = False
                self._outbox.add(self._execute(self._executor, dry_runs.waiting.popleft()))
                self._restore()

    def _run_all(self, executor: Executor, next_job: Request) -> None:
        todo = self._claim(next_job)
        while todo:
            job = todo.pop(0)
            executor.interrupter.fired = False
            began = time.monotonic()
            try:
                outcome = self._execute(executor, job)
            except KeyboardInterrupt:
                self._interrupted += [replace(job.given_back(), seconds=time.monotonic() - began)]
                self._calls.attach_writes_to(self._interrupted[-1])
                raise
            finally:
                self._restore()
            outcome.seconds = time.monotonic() - began
            self._calls.attach_writes_to(outcome)
            self._attempts += not job.is_hook and outcome.verdict not in NOT_RUN
            # Hooks run next, while their exception is at hand.
            if todo or executor.outcomes.expects_hooks:
                todo += self._claim(Request(outcomes=[outcome], runners_for_hooks={job.id: 0}))
                todo = todo or self._claim(next_job)
            else:
                todo = self._claim(replace(next_job, outcomes=[outcome]))

    def _execute(self, executor: Executor, job: ClaimedJob) -> Outcome:
        process = os.getpid()
        with ExitStack() as stack:
            for each in framework.installed:
                stack.enter_context(each.around_drained_job())
            outcome = self._app.context.copy().run(executor.execute, job)
            if os.getpid() != process:  # the job forked, and this is its child returning
                os._exit(0)
        return outcome

    def _claim(self, request: Request) -> list[ClaimedJob]:
        """Repeat the exchange until it gives a job, or until nothing more is due."""
        keyed = {name for name, it in self._app.seen.items() if it.may_have_keys}
        request = replace(request, starts=self._outbox.take().starts, keyed_handlers=keyed)
        while True:
            if self._heartbeat.schema_error:  # so it only settles
                request = replace(request, limit=0, awaited=None)
            reply = self._bad_rows.write(_exchange_or_retry, self._heartbeat.worker, request)
            self._refused += reply.refused
            self._job_log.record(reply.changes, reply.failed_runs)
            batches = (*reply.hooks, *reply.batches)
            for batch in batches:
                share_states(batch.jobs, batch.run_states)
            claimed = [job for batch in batches for job in batch.jobs]
            is_claiming = request.limit or request.awaited is not None
            limit = request.limit and min(1 + 2 * reply.passed, _MOST_CANDIDATES)
            may_hide_more = reply.passed >= request.limit and limit > request.limit
            may_have_more = (
                reply.changes or reply.may_have_more or may_hide_more or not reply.next_due
            )
            if claimed or not (is_claiming and may_have_more):
                return claimed
            request = replace(request, outcomes=(), starts={}, limit=limit)

    @contextmanager
    def _as_worker(self) -> Iterator[None]:
        """Send heartbeats like any worker, so that the job is recovered if this process dies."""
        self._heartbeat.beat()
        background = Background()
        # On a borrowed connection, no other connection could see what it claims.
        # In memory, a write from another thread would make the job's own fail at once.
        if self._database.borrowed_connection() is None and not self._database.engine.is_in_memory:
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
            self._job_log.flush()
            self._app.shut_down()
            self._heartbeat.leave(self._interrupted, self._refused)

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


def _exchange_or_retry(tx: Transaction, worker: Worker, request: Request) -> Reply:
    """A supervisor brings a deferred outcome again later. `drain()` has nothing else to do."""
    if (reply := exchange(tx, worker, request)).deferred:
        raise Busy
    return reply


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _is_awaited() -> bool:
    loops = sys.modules.get("queuety.definitions.invoke.event_loop")  # which is slow to import
    return bool(loops and loops.callers_loop.get(None))
