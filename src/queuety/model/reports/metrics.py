"""What is remembered of jobs once they are gone: sums that can be added together."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Self

from msgspec import Struct, field

from queuety.model.jobs.old_workers import without_suffix
from queuety.model.jobs.records import HandlerMetrics
from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import COMPLETED, State
from queuety.model.output.spending import ZERO, as_number, plus
from queuety.model.times import SECOND

# Each bound is at most 14% above the last. A position in this list is stored, so it never changes.
_DECADE = "1 1.12 1.25 1.4 1.6 1.8 2 2.24 2.5 2.8 3.15 3.55 4 4.5 5 5.6 6.3 7.1 8 9"
BOUNDS = [float(f"{digits}e{power}") for power in range(-6, 10) for digits in _DECADE.split()]


class Histogram(Struct, array_like=True):
    """A histogram of seconds."""

    total: float = 0.0
    most: float = 0.0
    buckets: dict[int, int] = {}  # by the position of the first bound that is not below them

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        """Sorted, they take a search for each bucket rather than for each value."""
        ranked, buckets, start = sorted(seconds), {}, 0
        while start < len(ranked):
            position = bisect_left(BOUNDS, ranked[start])
            end = bisect_right(ranked, BOUNDS[position]) if position < len(BOUNDS) else len(ranked)
            buckets[position], start = end - start, end
        return cls(sum(ranked), ranked[-1] if ranked else 0.0, buckets)

    @property
    def count(self) -> int:
        return sum(self.buckets.values())

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.buckets else None

    @property
    def p95(self) -> float | None:
        left = 0.95 * self.count
        for position in sorted(self.buckets):
            if (left := left - self.buckets[position]) <= 0:
                return min([*BOUNDS[position : position + 1], self.most])
        return None

    def count_within(self, bound: float) -> int:
        last = bisect_left(BOUNDS, bound)
        return sum(count for position, count in self.buckets.items() if position <= last)

    def add(self, other: Self) -> None:
        self.total += other.total
        self.most = max(self.most, other.most)
        for position, count in other.buckets.items():
            self.buckets[position] = self.buckets.get(position, 0) + count


class HandlerTotals(Struct, array_like=True):
    """Of one handler."""

    completed: int = 0
    failed: int = 0  # attempts, so a job may count more than once
    buried: int = 0
    durations: Histogram = field(default_factory=Histogram)
    waits: Histogram = field(default_factory=Histogram)

    def add(self, other: Self) -> None:
        self.completed += other.completed
        self.failed += other.failed
        self.buried += other.buried
        self.durations.add(other.durations)
        self.waits.add(other.waits)

    def record(self, handler: str, expired: int = 0, spent: Decimal = ZERO) -> HandlerMetrics:
        error_rate = self.failed / max(self.completed + self.failed, 1)
        times = (self.durations.mean, self.durations.p95, self.waits.mean, self.waits.p95)
        counts = (self.completed, self.failed, self.buried)
        return HandlerMetrics(handler, *counts, error_rate, *times, expired, as_number(spent))


class Rollup(Struct, omit_defaults=True):
    handlers: dict[str, HandlerTotals] = {}
    # By queue, the change in the number of completed jobs that are stored. Unlike those in other
    # states they have no index to be counted by, since every job would pay for it.
    kept: dict[str, int] = {}
    expired: dict[str, int] = {}  # by handler
    spent: dict[str, Decimal] = {}  # likewise

    @classmethod
    def of_spending(cls, by_handler: Mapping[str, Decimal]) -> Self:
        return cls({it: HandlerTotals() for it in by_handler}, spent=dict(by_handler))

    @classmethod
    def of(cls, changes: Sequence[Change]) -> Self:
        by_handler: dict[str, list[Change]] = defaultdict(list)
        for change in changes:
            by_handler[change.job.handler].append(change)
        figures = {handler: _totals(theirs) for handler, theirs in by_handler.items()}
        expired = Counter([it.job.handler for it in changes if it.has_expired])
        counted = {name: it for name, it in figures.items() if it != _NOTHING or name in expired}
        kept = Counter([it.job.queue for it in changes if it.state is COMPLETED])
        kept.subtract([it.job.queue for it in changes if it.job.state is COMPLETED])
        return cls(counted, dict(kept), dict(expired))

    @classmethod
    def sum_of(cls, parts: Iterable[Self]) -> Self:
        whole = cls()
        for part in parts:
            whole.add(part)
        return whole

    def add(self, other: Self) -> None:
        for name, figures in other.handlers.items():
            handler = without_suffix(name)  # under which a 0.1 worker may have counted it
            if handler not in self.handlers:
                self.handlers[handler] = HandlerTotals()
            self.handlers[handler].add(figures)
        for handler, count in other.expired.items():
            self.expired[handler] = self.expired.get(handler, 0) + count
        for handler, units in other.spent.items():
            self.spent[handler] = plus(self.spent.get(handler, ZERO), units)
        self.keep(other.kept)

    def records(self) -> dict[str, HandlerMetrics]:
        return {
            name: it.record(name, self.expired.get(name, 0), self.spent.get(name, ZERO))
            for name, it in sorted(self.handlers.items())
        }

    def keep(self, changes: Mapping[str, int]) -> None:
        for queue, change in changes.items():
            if number := self.kept.pop(queue, 0) + change:
                self.kept[queue] = number


_NOTHING = HandlerTotals()


def _totals(changes: Sequence[Change]) -> HandlerTotals:
    timed = [it for it in changes if it.seconds is not None]
    others = [it for it in changes if it.state is not COMPLETED]  # usually none
    # A hook that completes is deleted instead. No other deletion has a duration.
    hooks_run = sum(it.state is State.DELETED and it.seconds is not None for it in others)
    return HandlerTotals(
        completed=len(changes) - len(others) + hooks_run,
        failed=sum(it.fault is not None for it in others),
        buried=sum(it.state is State.BURIED for it in others),
        durations=Histogram.of([it.seconds or 0.0 for it in timed]),
        waits=Histogram.of([(it.job.waited or 0) / SECOND for it in timed]),
    )
