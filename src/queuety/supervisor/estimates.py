"""How long each handler's jobs have lately taken, and how much memory.

Planning sizes batches by the typical time. Admission goes by the cautious figures.
"""

import statistics
from copy import copy
from typing import NamedTuple

from msgspec import Struct

from queuety.model.limits.limit import stored_limits
from queuety.supervisor.lookahead import Lookahead

_WEIGHT = 1 / 8  # of the latest job in a moving average
_LONGEST_COUNTED = 0.25  # or one slow job would stop its handler being batched for long
_NEGLIGIBLE_MEGABYTES = 4.0


class Need(NamedTuple):
    seconds: float
    megabytes: float


_LEAST_PER_UNIT = Need(0.1, 16.0)  # for each cost unit of a handler that has not been measured


class Estimate(Struct, gc=False):
    typical_seconds: float  # a moving average
    # In these two a rise counts at once and a fall only slowly, since too low a guess costs more.
    seconds: float
    megabytes: float
    cost: int = 1  # of the last job


class Estimates:
    def __init__(self, by_handler: dict[str, Estimate] | None = None) -> None:
        self.by_handler = by_handler or {}
        self.lookahead = Lookahead()
        self._per_unit: Need | None = None

    def record(self, handler: str, limits: bytes | None, seconds: float, megabytes: float) -> None:
        """This runs for every job, so it avoids calls."""
        if (it := self.by_handler.get(handler)) is None:
            it = self.by_handler[handler] = Estimate(seconds, seconds, megabytes)
        counted = seconds if seconds < _LONGEST_COUNTED else _LONGEST_COUNTED
        it.typical_seconds += (counted - it.typical_seconds) * _WEIGHT
        it.seconds += (seconds - it.seconds) * (1.0 if seconds > it.seconds else _WEIGHT)
        if megabytes or it.megabytes:
            megabytes = max(megabytes, it.megabytes + (megabytes - it.megabytes) * _WEIGHT)
            it.megabytes = megabytes if megabytes > _NEGLIGIBLE_MEGABYTES else 0.0
        it.cost = stored_limits(limits).cost if limits else 1
        self._per_unit = None

    def give_none_ahead(self, handler: str) -> None:
        """Take its jobs for slow ones, until quick ones are recorded without this."""
        unmeasured = Estimate(0.0, 0.0, 0.0)
        self.by_handler.setdefault(handler, unmeasured).typical_seconds = _LONGEST_COUNTED

    def need_of(self, handler: str, limits: bytes | None) -> Need:
        """A handler that has not been measured is taken to need what others do for its cost."""
        if it := self.by_handler.get(handler):
            return Need(it.seconds, it.megabytes)
        self._per_unit = self._per_unit or self._median_per_unit()
        cost = stored_limits(limits).cost
        return Need(self._per_unit.seconds * cost, self._per_unit.megabytes * cost)

    def batch_sizes(self) -> dict[str, int]:
        """How many jobs of each quick handler a runner with one slot would be given at once."""
        horizon, quick = self.lookahead.horizon, self.lookahead.quick
        return {
            handler: int(horizon / max(it.typical_seconds, 1e-6))
            for handler, it in self.by_handler.items()
            if it.typical_seconds < quick
        }

    def copy(self) -> "Estimates":
        """For the thread that runs an exchange, while this one goes on recording."""
        made = Estimates({handler: copy(it) for handler, it in self.by_handler.items()})
        made.lookahead = self.lookahead
        return made

    def _median_per_unit(self) -> Need:
        if not (measured := self.by_handler.values()):
            return _LEAST_PER_UNIT
        seconds = statistics.median(it.seconds / it.cost for it in measured)
        megabytes = statistics.median(it.megabytes / it.cost for it in measured)
        return Need(*map(max, (seconds, megabytes), _LEAST_PER_UNIT))
