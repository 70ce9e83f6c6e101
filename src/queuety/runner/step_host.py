"""What an attempt's steps need of the executor that runs their job."""

import os
import sys
from collections.abc import Callable
from functools import cache
from time import monotonic
from typing import Protocol

from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.options import dispatched_options
from queuety.model.output.writes import Write
from queuety.model.secret_values import Secrets
from queuety.model.steps.store_calls import ClockPause, StoreAnswer, StoreCall
from queuety.runner.interrupts import Interrupter
from queuety.runner.isolation.sqlite_write_lock import write_lock_of
from queuety.runner.loaded_app import LoadedApp

_LONGEST_PAUSE = 60.0


class StoreCaller(Protocol):
    def call_store(self, call: StoreCall, pause: ClockPause) -> StoreAnswer: ...

    async def call_store_async(self, call: StoreCall, pause: ClockPause) -> StoreAnswer: ...

    def wrote(self, job: ClaimedJob, write: Write) -> None: ...


class StepHost:
    """For one attempt."""

    def __init__(
        self,
        app: LoadedApp,
        job: ClaimedJob,
        store: StoreCaller,
        interrupter: Interrupter,
        secrets: Callable[[], Secrets],
        renew_attempts: Callable[[], None],
        owns_process: bool,
    ) -> None:
        self.settings, self.keyring = app.settings, app.keyring
        self.secrets = secrets
        self.max_spend = dispatched_options(job.options).max_spend
        self._job = job
        self.has_ended = False  # so the interrupter may be another job's
        self._is_paused, self._used = False, 0.0
        self._store = store
        self._interrupter = interrupter
        self._renew_attempts = renew_attempts
        self._lock = _write_lock_of(app.settings.database_url) if owns_process else None

    @property
    def is_interrupted(self) -> bool:
        return self.has_ended or self._interrupter.fired or self._interrupter.is_overdue()

    @property
    def jobs_task(self) -> object:
        places = self._interrupter.location.places
        return next(
            (getattr(it, "task", None) for it in places[::-1] if not isinstance(it, int)), None
        )

    @property
    def has_write_lock(self) -> bool:
        writer = self._lock and "sqlite3" in sys.modules and self._lock.writer()
        return bool(writer and writer.pid == os.getpid())

    def send_write(self, write: Write) -> None:
        with self._interrupter.deferred():
            self._store.wrote(self._job, write)

    async def call_store(self, call: StoreCall, is_async: bool) -> StoreAnswer:
        now = monotonic()
        if not self._is_paused:
            self._used = now - self._interrupter.started_at
        self._used = 0.0 if call.renews else self._used
        pause = ClockPause(now + _LONGEST_PAUSE, self._used)
        self._is_paused, self._interrupter.started_at = True, pause.until
        answer = None
        try:
            if is_async:
                answer = await self._store.call_store_async(call, pause)
            else:
                answer = self._store.call_store(call, pause)
        finally:
            if not self.has_ended:
                # The supervisor's own figure, so that both agree on when the job is overdue.
                agreed = answer.clock_started_at if answer else None
                is_overdue = self._interrupter.is_overdue()
                self._is_paused = False
                if not is_overdue:
                    self._interrupter.started_at = agreed or monotonic() - pause.used
        if call.renews and not (answer.is_lost or answer.is_refused or self.has_ended):
            self._renew_attempts()
        return answer


_write_lock_of = cache(write_lock_of)
