"""Holding back jobs that would not fit the memory or the time that this worker has left."""

import logging
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from queuety.model.limits import stored_limits

log = logging.getLogger("queuety")

# Until something has been measured, a cost unit is taken to need this much.
_FIRST_GUESS = (0.1, 16.0)
_NEGLIGIBLE_MEGABYTES = 4.0
_PASSING_SECONDS = 30.0  # for which other jobs may pass one that is short of memory
_IDLE_SECONDS = 3.0  # after which a worker with nothing else to do runs it anyway


class Need(NamedTuple):
    seconds: float
    megabytes: float


class Needs(Struct):
    """What each handler has lately taken."""

    by_handler: dict[str, Need]
    per_unit: Need  # for handlers with no history
    longest_guess: float = math.inf  # in seconds

    def of(self, handler: str, limits: bytes | None) -> Need:
        if need := self.by_handler.get(handler):
            return need
        cost = stored_limits(limits).cost
        return Need(
            min(self.per_unit.seconds * cost, self.longest_guess), self.per_unit.megabytes * cost
        )


class Allowance(Struct):
    """What one claim may spend."""

    needs: Needs
    seconds: float = math.inf
    megabytes: Callable[[], float] = lambda: math.inf  # slow to find out, and seldom of use
    # Nothing may pass a job that is short of memory. One whose need is only a guess runs instead.
    holds_the_line: bool = False
    forces_one: bool = False  # the first such job runs all the same


class History:
    def __init__(self) -> None:
        self.by_handler: dict[str, Need] = {}
        self._costs: dict[str, int] = {}

    def record(self, handler: str, limits: bytes | None, taken: Need) -> None:
        """A rise counts at once and a fall only slowly, since too low a guess costs more."""
        before = self.by_handler.get(handler, taken)
        seconds, megabytes = (
            max(new, old + (new - old) / 8) for new, old in zip(taken, before, strict=True)
        )
        self.by_handler[handler] = Need(seconds, megabytes * (megabytes > _NEGLIGIBLE_MEGABYTES))
        self._costs[handler] = stored_limits(limits).cost

    def is_slight(self, handler: str, seconds: float) -> bool:
        """Whether it is already known to take less than this, and no memory to speak of."""
        need = self.by_handler.get(handler)
        return need is not None and need.seconds <= seconds and not need.megabytes

    def needs(self) -> Needs:
        per_unit = [
            [part / self._costs[name] for part in it] for name, it in self.by_handler.items()
        ]
        typical = map(statistics.median, zip(*per_unit, strict=True))
        return Needs(
            dict(self.by_handler),
            Need(*map(max, typical, _FIRST_GUESS) if per_unit else _FIRST_GUESS),
        )


class Admission:
    """Remembers for how long a job has been short of memory, so that it is not so for ever."""

    def __init__(self, stop_at: float) -> None:
        self.stop_at = stop_at
        # Or a costly job would never run under this time limit, and so never be measured.
        self._longest_guess = (stop_at - time.monotonic()) / 2
        self._short_since = math.inf
        self._too_long: set[str] = set()

    def allowance(self, needs: Needs, megabytes: Callable[[], float], is_idle: bool) -> Allowance:
        now = time.monotonic()
        needs.longest_guess = self._longest_guess
        waited = now - self._short_since
        forces_one = is_idle and waited > _IDLE_SECONDS
        return Allowance(
            needs, self.stop_at - now, megabytes, waited > _PASSING_SECONDS, forces_one
        )

    def note_too_long(self, handlers: set[str]) -> None:
        for handler in sorted(handlers - self._too_long):
            log.info("passing over %s, which would not finish within --max-time", handler)
        self._too_long |= handlers

    def note(self, short_of_memory: str | None) -> None:
        """The handler, if any, that the last claim to have seen a job found no memory for."""
        if short_of_memory is None:
            self._short_since = math.inf
        elif self._short_since == math.inf:
            self._short_since = time.monotonic()
            log.info("holding back %s until there is memory for it", short_of_memory)
