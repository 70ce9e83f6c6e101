"""Keeping schedules going. It has a thread of its own, since a unique job's dispatch may wait."""

import logging
from collections.abc import Callable, Sequence

from queuety.model.errors import OptionError
from queuety.model.schedules import Schedule
from queuety.running.protocol import Ready
from queuety.store import schedules
from queuety.store.database import Database

log = logging.getLogger("queuety")

_PAUSE_SECONDS = (0.02, 1.0)  # the longer is how soon a schedule added elsewhere is noticed


class Ticker:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._synced: Ready | None = None

    def follow(self, ready: Ready | None) -> float:
        """One step of a worker's. It syncs at first, and again after a reload."""
        if ready and ready is not self._synced:
            self._sync(ready.schedules, ready.app)
            self._synced = ready
        return self._tick(self._database.try_write)

    def catch_up(self, declared: Sequence[Schedule]) -> None:
        """For `drain()`, which removes nothing, as its process may have only some of the app."""
        self._sync(declared, ())
        self._tick(self._database.write)

    def _sync(self, declared: Sequence[Schedule], app: Sequence[str]) -> None:
        if declared or app:
            for name in self._database.write(schedules.sync, declared, app):
                log.info("removed the schedule %s, which the app no longer declares", name)

    def _tick(self, write: Callable[..., object]) -> float:
        due, wait = self._database.read(schedules.due)
        for schedule_id in due:
            try:
                write(schedules.tick, schedule_id)
            except OptionError as error:  # this machine lacks its time zone, and another may not
                log.error("a schedule cannot tick here: %s", error)
                write(schedules.put_off, schedule_id)
        shortest, longest = _PAUSE_SECONDS
        return shortest if due else min(wait, longest)
