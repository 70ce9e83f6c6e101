"""`queuety work`: wiring a pool of runners to the database. No user code runs in this process."""

import gc
import logging
import math
import os
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from enum import Enum, auto
from functools import partial
from queue import SimpleQueue
from threading import Thread

from queuety.definitions.app.skipped_modules import overlooked_folders
from queuety.model.errors import DatabaseError
from queuety.model.text import plural
from queuety.runner.log_format import show_logs
from queuety.runner.protocol import Ready
from queuety.runner.stop_signals import discard_closed_output
from queuety.store import migrations, queues
from queuety.store.db.database import Database
from queuety.store.jobs import keyed_hashes, set_aside
from queuety.store.reports import worker_records
from queuety.supervisor.bad_rows import refusal_of
from queuety.supervisor.code_reload import CodeWatch
from queuety.supervisor.exchange_loop import ExchangeLoop
from queuety.supervisor.maintenance.background_threads import Background
from queuety.supervisor.maintenance.cleanup import (
    ChildSweep,
    Purging,
    cancel_stray_deliveries,
    end_undeliverable,
    fold_metrics,
    purge_rate_events,
    purge_untaken_keys,
    remove_output,
)
from queuety.supervisor.maintenance.clock_watch import ClockWatch
from queuety.supervisor.maintenance.flow_upkeep import FlowUpkeep
from queuety.supervisor.maintenance.heartbeat import Heartbeat
from queuety.supervisor.maintenance.limit_changes import LimitChanges
from queuety.supervisor.maintenance.recovery import AbandonedDispatches, Recovery
from queuety.supervisor.maintenance.schedule_ticker import Ticker
from queuety.supervisor.processes.pool import Pool, Scaling
from queuety.supervisor.wakeup_pipe import WakeupPipe

log = logging.getLogger("queuety")

_NOT_SETTLED = "stopped before every job was settled; other workers will recover the rest"
_FINAL_SETTLE_SECONDS = 4.0  # for settling, once the shutdown's grace is over
_LONGEST_URGENT_WAIT = 0.25  # for a turn at the database


class Until(Enum):
    STOPPED = auto()
    DRAINED = auto()
    ONE_JOB = auto()


class Supervisor:
    def __init__(
        self,
        flags: Mapping[str, object],
        queues: Sequence[str],
        scaling: Scaling,
        until: Until,
        stop_at: float,
        reloads: bool,
    ) -> None:
        self._code_watch = CodeWatch() if reloads else None
        self._flags = flags
        self._queues = queues
        self._scaling = scaling
        self._stop_at = stop_at
        self._until = until
        self._wakeup = WakeupPipe()
        self._stop_signals: list[signal.Signals] = []

    def run(self) -> None:
        with self._wakeup.on_signals(self._stop_signals.append), ExitStack() as cleanup:
            cleanup.callback(discard_closed_output)  # or the last flush would fail the exit
            pool = Pool(self._scaling, self._flags, self._wakeup)
            cleanup.callback(pool.close)
            # The app may choose the database, so that cannot be opened until a runner is up.
            while not (pool.ready or pool.failure or self._stop_signals):
                pool.poll(until=math.inf)
            if pool.ready and not pool.failure:
                self._work(pool, pool.ready)
            else:
                self._announce_stop(running=0, grace=0.0)
            if pool.failure:
                raise pool.failure

    def _work(self, pool: Pool, app: Ready) -> None:
        show_logs(pool.settings.log_format)  # again, in case the app has chosen the format
        database = Database(pool.settings, for_worker=True)
        if not self._await_schema(database, pool):
            self._announce_stop(running=0, grace=0.0)
            return
        heartbeat = Heartbeat(database, self._queues, pool.settings.stale_timeout)
        heartbeat.beat()
        (clock := ClockWatch(database)).step()
        database.try_write(set_aside.offer_again)
        if database.engine.keyring:  # now, rather than in some caller's long transaction
            database.try_write(keyed_hashes.secrets)
        ticker = Ticker(database, heartbeat.worker.id)
        self._store_schedules(ticker, pool)
        _log_start(database, self._queues, self._scaling, app)
        loop = ExchangeLoop(database, heartbeat, pool, self._wakeup, self._stop_at)
        background = _start_maintenance(database, heartbeat, loop, pool)
        background.repeat_in_turn("schedules", lambda: ticker.follow(pool.ready))
        background.repeat_in_turn("watch of the clock", clock.step, first_in=1.0)
        limits = LimitChanges(database, heartbeat.worker, pool.outbox.dry_runs, self._wakeup.wake)
        background.repeat_in_turn("check for changed limits", lambda: limits.step(pool.ready))
        if watch := self._code_watch:
            step = partial(watch.watch, self._wakeup.wake, background.stopping)
            background.repeat("watch for changed code", step)
        _collect_garbage_seldom()
        self._serve(pool, loop, heartbeat, limits)
        if heartbeat.schema_error:
            log.error("stopping: %s", heartbeat.schema_error)
        self._shut_down(pool, loop)
        background.stop(max_wait=1.0)
        has_left = loop.finish(max_wait=_FINAL_SETTLE_SECONDS)
        database.close()
        if heartbeat.schema_error:
            raise heartbeat.schema_error
        if pool.outbox.refused:
            raise refusal_of(pool.outbox.refused) if has_left else DatabaseError(_NOT_SETTLED)

    def _await_schema(self, database: Database, pool: Pool) -> bool:
        """A migration may take minutes, so it has a thread. False if a stop comes first."""
        outcome: SimpleQueue[Exception | None] = SimpleQueue()

        def require() -> None:
            try:
                migrations.require_for_worker(database, auto_migrate=pool.settings.auto_migrate)
                outcome.put(None)
            except Exception as error:
                outcome.put(error)
            self._wakeup.wake()

        Thread(target=require, name="queuety migration", daemon=True).start()
        while outcome.empty():
            if self._stop_signals or pool.failure:
                return False
            pool.poll(until=math.inf)
        if error := outcome.get():
            raise error
        return True

    def _store_schedules(self, ticker: Ticker, pool: Pool) -> None:
        """Others that start too may keep the rows locked. The ticker's thread will try again."""
        try:
            ticker.follow(pool.ready)
        except DatabaseError as error:
            if error.is_refusal or error.is_outage or self._until is not Until.STOPPED:
                raise
            log.warning("the schedules are not stored yet: %s", error)

    def _serve(
        self, pool: Pool, loop: ExchangeLoop, heartbeat: Heartbeat, limits: LimitChanges
    ) -> None:
        loop.checks_for_work = self._until is not Until.STOPPED
        loop.jobs_wanted = 1 if self._until is Until.ONE_JOB else math.inf
        while not (
            self._stop_signals
            or pool.failure
            or heartbeat.schema_error
            or self._is_done(pool, loop, limits)
        ):
            _run_once(pool, loop, self._stop_at)
            if self._code_watch and self._code_watch.take_change():
                pool.reload()

    def _is_done(self, pool: Pool, loop: ExchangeLoop, limits: LimitChanges) -> bool:
        if time.monotonic() >= self._stop_at:
            return True
        if not (pool.is_idle and loop.is_idle):
            return False
        has_seen_all = loop.looked_at > limits.caught_up_at
        if self._until is Until.ONE_JOB:
            return loop.jobs_wanted <= 0 or (loop.found_nothing and has_seen_all)
        return not loop.has_work and has_seen_all

    def _shut_down(self, pool: Pool, loop: ExchangeLoop) -> None:
        loop.jobs_wanted = -math.inf
        pool.retire()
        if discard_closed_output():  # a terminal's signal does not reach the runners' own groups
            for runner in pool.runners.values():
                os.kill(runner.process.pid, signal.SIGHUP)
        self._announce_stop(len(pool.claims()), grace := pool.settings.shutdown_grace)
        deadline = time.monotonic() + grace
        while (
            _has_work_left(pool, loop)
            and not self._has_second_stop_signal()
            and time.monotonic() < deadline
        ):
            _run_once(pool, loop, deadline)
        pool.kill()
        deadline = time.monotonic() + _FINAL_SETTLE_SECONDS
        while pool.runners or not loop.has_stored_outcomes:
            if time.monotonic() > deadline:
                raise DatabaseError(_NOT_SETTLED)
            _run_once(pool, loop, deadline)

    def _has_second_stop_signal(self) -> bool:
        """SIGHUP does not count: a terminal and its shell each send one, and systemd may too."""
        return sum(it != signal.SIGHUP for it in self._stop_signals) > 1

    def _announce_stop(self, running: int, grace: float) -> None:
        cause = f" on {self._stop_signals[0].name}" if self._stop_signals else ""
        wait = f": waiting up to {grace:g} s for {plural(running, 'running job')}"
        if cause or running:
            log.info("stopping%s%s", cause, wait if running else "")


def _collect_garbage_seldom() -> None:
    """An exchange makes thousands of objects, and no cycles."""
    gc.freeze()
    gc.set_threshold(10_000)


def _has_work_left(pool: Pool, loop: ExchangeLoop) -> bool:
    return bool(pool.runners) or not loop.is_idle


def _run_once(pool: Pool, loop: ExchangeLoop, deadline: float = math.inf) -> None:
    pool.poll(until=min(deadline, loop.start_if_due()))
    loop.collect()


def _start_maintenance(
    database: Database, heartbeat: Heartbeat, loop: ExchangeLoop, pool: Pool
) -> Background:
    background, settings, on_failure = Background(), pool.settings, pool.failures.add
    in_turn = background.repeat_in_turn

    def watch() -> float:
        database.watch(loop.notice_change, background.stopping)
        return 0.0

    background.repeat("watch for new jobs", watch)
    # Others judge this worker by its heartbeats, and a probation starts again after a gap.
    max_wait = min(heartbeat.interval, _LONGEST_URGENT_WAIT)
    in_turn("heartbeat", heartbeat.beat, first_in=heartbeat.interval, max_wait=max_wait)
    in_turn("recovery", Recovery(database, heartbeat, on_failure).step, max_wait=max_wait)
    abandoned = AbandonedDispatches(database, settings.stale_timeout, on_failure)
    in_turn("burial of abandoned dispatches", abandoned.step)
    in_turn("purge of old starts", lambda: purge_rate_events(database), first_in=1.0)
    if database.engine.has_gap_locks:
        in_turn("purge of unique keys", lambda: purge_untaken_keys(database))
    flow = FlowUpkeep(database)
    in_turn("purge of throttles and kept keys", flow.purge, first_in=3.0)
    in_turn("sweep of sequences", flow.sweep_sequences, first_in=1.5)
    in_turn("sweep of wait lists", flow.sweep_wait_lists, first_in=1.5)
    in_turn("sweep of fair keys", flow.sweep_keys, first_in=1.5)
    in_turn("sweep of child jobs", ChildSweep(database).step, first_in=2.0)
    in_turn("removal of streams and artifacts", lambda: remove_output(database), first_in=2.0)
    in_turn("folding of metrics", lambda: fold_metrics(database, settings.metrics_days))
    in_turn("sweep of webhooks", lambda: cancel_stray_deliveries(database), first_in=2.0)
    in_turn("sweep of deliveries", lambda: end_undeliverable(database), first_in=2.0)
    if settings.retention_days:
        in_turn("purge", Purging(database, settings.retention_days * 86400).step)
    return background


_MOST_NAMED = 12


def _log_start(database: Database, served: Sequence[str], runners: object, app: Ready) -> None:
    # Read first: a worker that has said it is up must outlast any failure of the database.
    paused = database.read(queues.paused)
    unserved = database.read(worker_records.unserved, database.read(queues.with_jobs_to_run))
    named = [f"{queue} (paused)" if queue in paused else queue for queue in served]
    log.info("database: %s", database.engine.label)
    log.info("queues: %s, with %s", ", ".join(named), runners)
    log.info(
        "jobs: %s",
        _some(sorted(app.manifest))
        or "none imported; classes and tasks are found by name, but named handlers need --app",
    )
    for problem, remedy in overlooked_folders(app.skipped):
        log.warning("%s; %s", problem, remedy)
    for module, error in app.unusable.items():
        log.warning("left out %s, which belongs to a library: %s", module, error)
    if unserved:
        log.warning("no worker serves the jobs in: %s (see --queue)", _some(sorted(unserved)))


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
