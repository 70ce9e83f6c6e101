"""Counting the starts and failures that are in each sliding window."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import ColumnElement, case, func, select

from queuety.model.limits.limit import Limit, LimitKind
from queuety.model.limits.usage import Window
from queuety.model.times import SECOND, micros
from queuety.store.db.transaction import Transaction
from queuety.store.engines.base import Engine
from queuety.store.limits import limit_locks
from queuety.store.sql.expressions import OneOf, Param, greatest, least, now
from queuety.store.sql.tables import rate_events

WindowKey = tuple[str, float]  # a limit id, and the window's length

# A rate this large is not counted afresh for each claim. See `_Count`.
_MOST_COUNTED_AFRESH = 1000
_SHORTEST_REMEMBERED_WINDOW = 30.0  # in a shorter one, a start may leave before it is reported
_RECOUNT_AFTER = 3600 * SECOND
_CLOCK_GRAIN = SECOND // 50
_MOST_REMEMBERED = 10_000

_at = rate_events.c.happened_at
_of_limit = rate_events.c.limit_id == Param("limit_id")
_window_start = now - Param("window")


def _frees_at(oldest: ColumnElement[int]) -> ColumnElement[int]:
    """At the earliest. A start is in the future until it is reported, or if the clock went back."""
    return case((oldest > now, now), else_=oldest) + Param("window")


def _count_of(*conditions: ColumnElement[bool]) -> ColumnElement[int]:
    return select(func.count()).where(_of_limit, *conditions).scalar_subquery()


_WINDOWS = (
    select(rate_events.c.limit_id, func.count(), _frees_at(func.min(_at)), now)
    .where(OneOf(rate_events.c.limit_id, "limit_ids"), _at > _window_start)
    .group_by(rate_events.c.limit_id)
)
_oldest = least(_at, _of_limit, _at > _window_start)
_always = (now, func.coalesce(greatest(rate_events.c.id), 0), _oldest)
_WHOLE_WINDOW = select(*_always, _count_of(_at > _window_start))
_CHANGES = select(
    *_always,
    # The sum keeps the planner from reading every later row of every limit by the primary key.
    _count_of(_at > Param("since"), rate_events.c.id + 0 > Param("last_id")),
    _count_of(_at > Param("last_start"), _at <= _window_start),
)


class _Count(NamedTuple):
    """What this process last found in a large window. Later it reads only what came and went.

    It does not see the starts that are refunded, so it can be too high, but never too low.
    """

    events: int
    at: int
    last_id: int  # of any limit. Starts are added under the limit's lock, so later ones are higher
    exact_at: int
    added: int = 0  # since it was exact


_counts: WeakKeyDictionary[Engine, dict[WindowKey, _Count]] = WeakKeyDictionary()


def ask(tx: Transaction, limits: Collection[Limit]) -> Callable[[], dict[WindowKey, Window]]:
    most: dict[WindowKey, int] = {}
    for limit in limits:
        if _is_large(limit) and not tx.is_borrowed:
            key = (limit.limit_id, limit.window)
            most[key] = min(limit.most, most.get(key, limit.most))
    by_length: dict[float, set[str]] = defaultdict(set)
    for limit in limits:
        if limit.window and (limit.limit_id, limit.window) not in most:
            by_length[limit.window].add(limit.limit_id)
    small = {
        length: tx.ask(_WINDOWS, limit_ids=list(limit_ids), window=micros(length))
        for length, limit_ids in by_length.items()
    }
    large = {key: _ask_large(tx, key, it) for key, it in most.items()}
    return lambda: (
        {key: answer() for key, answer in large.items()}
        | {
            (limit_id, length): _window(count, frees_at, at)
            for length, answer in small.items()
            for limit_id, count, frees_at, at in answer()
        }
    )


def _is_large(limit: Limit) -> bool:
    is_long = limit.window >= _SHORTEST_REMEMBERED_WINDOW
    return limit.kind is LimitKind.RATE and limit.most > _MOST_COUNTED_AFRESH and is_long


def _ask_large(
    tx: Transaction, key: WindowKey, most: int, afresh: bool = False
) -> Callable[[], Window]:
    limit_id, length = key
    counts, window = _counts.setdefault(tx.engine, {}), micros(length)
    last = None if afresh else counts.get(key)
    if last:
        since = {"since": last.at - _CLOCK_GRAIN, "last_id": last.last_id}
        rows = tx.ask(
            _CHANGES, limit_id=limit_id, window=window, last_start=last.at - window, **since
        )
    else:
        rows = tx.ask(_WHOLE_WINDOW, limit_id=limit_id, window=window)

    def answer() -> Window:
        ((at, last_id, oldest, added, *gone),) = rows()
        count = _Count(added, at, last_id, exact_at=at)
        if last:
            count = _Count(
                last.events + added - gone[0], at, last_id, last.exact_at, last.added + added
            )
            if not _can_be_trusted(count, last, most):
                return _ask_large(tx, key, most, afresh=True)()
        # Without the lock, a start with a lower id may yet commit. Our own may be rolled back.
        if limit_locks.has_lock(tx, limit_id) and not tx.has_counted_starts:
            if len(counts) >= _MOST_REMEMBERED:
                counts.clear()
            counts[key] = count
        return _window(count.events, min(oldest or at, at) + window, at)

    return answer


def _can_be_trusted(count: _Count, last: _Count, most: int) -> bool:
    """A full window is counted again once refunds could have made it a hundredth too high."""
    may_have_room = count.events >= most and count.added >= most // 100
    is_continuous = last.at <= count.at < last.exact_at + _RECOUNT_AFTER
    return is_continuous and count.last_id >= last.last_id and not may_have_room


def _window(events: int, frees_at: int, at: int) -> Window:
    return Window(events, (int(frees_at) - int(at)) / SECOND, int(frees_at))
