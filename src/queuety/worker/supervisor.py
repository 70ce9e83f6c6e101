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

from queuety.model.errors import DatabaseError
from queuety.model.text import plural
from queuety.running.closed_output import discard_closed_output
from queuety.running.logs import show_logs
from queuety.running.protocol import Ready
from queuety.settings import Settings
from queuety.store import migrations
from queuety.store.database import Database
from queuety.worker.admission import Admission
from queuety.worker.background import Background
from queuety.worker.banner import announce
from queuety.worker.chores import (
    Purging,
    cancel_stray_deliveries,
    fold_metrics,
    forget_marks,
    forget_untaken_keys,
)
from queuety.worker.courier import Courier
from queuety.worker.heartbeat import Heartbeat
from queuety.worker.pool import Pool
from queuety.worker.recovery import AbandonedDispatches, Recovery
from queuety.worker.reloading import CodeWatch
from queuety.worker.scaling import Scaling
from queuety.worker.ticking import Ticker
from queuety.worker.wakeups import Alarm

log = logging.getLogger("queuety")

_LAST_WORDS_SECONDS = 4.0  # for settling, once the shutdown's grace is over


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
        self._alarm = Alarm()
        self._stop_signals: list[signal.Signals] = []

    def run(self) -> None:
        with self._alarm.on_signals(self._stop_signals.append), ExitStack() as cleanup:
            cleanup.callback(discard_closed_output)  # or the last flush would fail the exit
            pool = Pool(self._scaling, self._flags, self._alarm)
            cleanup.callback(pool.close)
            # The app may choose the database, so that cannot be opened until a runner is up.
            while not (pool.ready or pool.failure or self._stop_signals):
                pool.attend(until=math.inf)
            if pool.ready and not pool.failure:
                self._work(pool, pool.ready)
            else:
                self._announce_stop(running=0, grace=0.0)
            if pool.failure:
                raise pool.failure

    def _work(self, pool: Pool, app: Ready) -> None:
        show_logs(pool.settings.log_format)  # again, in case the app has chosen the format
        database = Database(pool.settings, for_worker=True)
        migrations.require_schema(database, auto_migrate=pool.settings.auto_migrate)
        heartbeat = Heartbeat(database, self._queues, pool.settings.stale_timeout)
        heartbeat.beat()
        ticker = Ticker(database, heartbeat.worker.id)
        ticker.follow(pool.ready)
        announce(database, self._queues, self._scaling, app)
        courier = Courier(database, heartbeat, pool, self._alarm, Admission(self._stop_at))
        background = _start_upkeep(database, heartbeat, courier, pool.settings)
        background.repeat("schedules", lambda: ticker.follow(pool.ready))
        if watch := self._code_watch:
            step = partial(watch.watch, self._alarm.ring, background.stopping)
            background.repeat("watch for changed code", step)
        _collect_garbage_seldom()
        self._serve(pool, courier)
        self._shut_down(pool, courier)
        background.stop(patience=1.0)
        courier.finish(patience=_LAST_WORDS_SECONDS)
        database.close()

    def _serve(self, pool: Pool, courier: Courier) -> None:
        courier.surveys = self._until is not Until.STOPPED
        courier.jobs_wanted = 1 if self._until is Until.ONE_JOB else math.inf
        while not (self._stop_signals or pool.failure or self._is_done(pool, courier)):
            _turn(pool, courier, self._stop_at)
            if self._code_watch and self._code_watch.take_news():
                pool.reload()

    def _is_done(self, pool: Pool, courier: Courier) -> bool:
        if time.monotonic() >= self._stop_at:
            return True
        if not (pool.is_idle and courier.is_idle):
            return False
        if self._until is Until.ONE_JOB:
            return courier.jobs_wanted <= 0 or courier.found_nothing
        return not courier.has_work

    def _shut_down(self, pool: Pool, courier: Courier) -> None:
        courier.jobs_wanted = -math.inf
        pool.retire()
        if discard_closed_output():  # a terminal's signal does not reach the runners' own groups
            for runner in pool.runners.values():
                os.kill(runner.process.pid, signal.SIGHUP)
        self._announce_stop(len(pool.claims()), grace := pool.settings.shutdown_grace)
        deadline = time.monotonic() + grace
        while (
            _has_business(pool, courier)
            and not self._has_second_stop_signal()
            and time.monotonic() < deadline
        ):
            _turn(pool, courier, deadline)
        pool.kill()
        deadline = time.monotonic() + _LAST_WORDS_SECONDS
        while pool.runners or not courier.has_told_all:
            if time.monotonic() > deadline:
                raise DatabaseError(
                    "stopped before every job was settled; other workers will recover the rest"
                )
            _turn(pool, courier, deadline)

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


def _has_business(pool: Pool, courier: Courier) -> bool:
    return bool(pool.runners) or not courier.is_idle


def _turn(pool: Pool, courier: Courier, deadline: float = math.inf) -> None:
    pool.attend(until=min(deadline, courier.dispatch()))
    courier.collect()


def _start_upkeep(
    database: Database, heartbeat: Heartbeat, courier: Courier, settings: Settings
) -> Background:
    background = Background()

    def watch() -> float:
        database.watch(courier.notice_change, background.stopping)
        return 0.0

    background.repeat("heartbeat", heartbeat.beat, first_in=heartbeat.interval)
    background.repeat("watch for new jobs", watch)
    background.repeat("recovery", Recovery(database, heartbeat).step)
    abandoned = AbandonedDispatches(database, settings.stale_timeout)
    background.repeat("burial of abandoned dispatches", abandoned.step)
    background.repeat("purge of old starts", lambda: forget_marks(database), first_in=1.0)
    if database.engine.has_gap_locks:
        background.repeat("purge of unique keys", lambda: forget_untaken_keys(database))
    background.repeat("folding of metrics", lambda: fold_metrics(database, settings.metrics_days))
    background.repeat("sweep of webhooks", lambda: cancel_stray_deliveries(database), first_in=2.0)
    if settings.retention_days:
        background.repeat("purge", Purging(database, settings.retention_days * 86400).step)
    return background
