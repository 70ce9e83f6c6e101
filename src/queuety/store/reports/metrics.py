"""The stored metrics.

A transaction that ends jobs adds one row about them, so the figures are exact and no two workers
want the same row. Those rows are soon folded into one for each minute, and one for all time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import IntEnum
from typing import Any

from msgspec import json
from sqlalchemy import delete, insert, select

from queuety.model.jobs.old_workers import SUFFIX
from queuety.model.jobs.records import HandlerMetrics
from queuety.model.jobs.state_machine import Change
from queuety.model.reports.metrics import Rollup
from queuety.model.stored_json import decode_or
from queuety.model.times import MINUTE, micros
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import Blob, OneOf, Param, hot, now
from queuety.store.sql.tables import rollups

PAGE = 1000
_READ_AT_ONCE = 100  # rows of a window. A minute of 100 busy handlers takes about 50 kB


class _Level(IntEnum):
    """The numbers are stored."""

    FRESH = 0
    MINUTE = 1
    TOTAL = 2


_at = rollups.c.counted_at
_fresh, _minutes, _totals = (
    select(rollups.c.id, _at, rollups.c.data).where(rollups.c.level == it.value) for it in _Level
)

_ADD_FRESH = hot(
    insert(rollups).values(level=_Level.FRESH.value, counted_at=now, data=Blob("data"))
)
_ADD = insert(rollups).values(level=Param("level"), counted_at=Param("at"), data=Blob("data"))
_REMOVE = delete(rollups).where(OneOf(rollups.c.id, "ids"))
# Two workers that fold together may leave two rows for one time. They add up all the same.
_LOCK_FRESH, _LOCK_MINUTES, _LOCK_TOTALS, _LOCK_EXPIRED = (
    statement.with_for_update(skip_locked=True)
    for statement in (
        _fresh.order_by(_at).limit(PAGE),
        _minutes.where(OneOf(_at, "minutes")),
        _totals,
        _minutes.where(_at < now - Param("age")).order_by(_at).limit(PAGE),
    )
)
_is_after = (_at >= Param("at")) & ((_at > Param("at")) | (rollups.c.id > Param("id")))
_NEXT_PAGES = tuple(
    it.where(_is_after).order_by(_at, rollups.c.id).limit(_READ_AT_ONCE)
    for it in (_fresh, _minutes)
)


def count_endings(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    _add_fresh(tx, Rollup.of(changes))
    return ()


def count_spending(tx: Transaction, by_handler: Mapping[str, Decimal]) -> None:
    _add_fresh(tx, Rollup.of_spending(by_handler))


def count_purged(tx: Transaction, queues: Iterable[str]) -> None:
    """One for each completed job that was removed."""
    correct_kept(tx, {queue: -count for queue, count in Counter(queues).items()})


def correct_kept(tx: Transaction, by_queue: dict[str, int]) -> None:
    """Add these to the numbers of completed jobs that are stored."""
    _add_fresh(tx, Rollup(kept=by_queue))


def fold_page(tx: Transaction, keep: float) -> bool:
    """Return whether there may be more. Minutes older than `keep` go, unless that is 0."""
    if not (fresh := _fully_known(tx.rows(_LOCK_FRESH))):
        return False
    fresh_by_minute = _by_minute(fresh)
    minutes = _fully_known(tx.rows(_LOCK_MINUTES, minutes=list(fresh_by_minute)))
    totals = _fully_known(tx.rows(_LOCK_TOTALS))
    expired = tx.rows(_LOCK_EXPIRED, age=micros(keep)) if keep else []
    tx.send(_REMOVE, ids=[row[0] for row in (*fresh, *minutes, *totals, *expired)])
    before = _by_minute(minutes)
    for at, new in fresh_by_minute.items():
        if (minute := Rollup.sum_of([new, before.get(at, Rollup())])).handlers:
            minute.kept = {}
            tx.send(_ADD, level=_Level.MINUTE.value, at=at, data=json.encode(minute))
    total = Rollup.sum_of([*fresh_by_minute.values(), _sum(totals)])
    tx.send(_ADD, level=_Level.TOTAL.value, at=0, data=json.encode(total))
    return len(fresh) == PAGE


def minutes_in(tx: Transaction, window: float) -> range:
    """All of those that the window touches."""
    clock = tx.now()
    return range(_minute_of(max(clock - micros(window), 0)), clock + 1, MINUTE)


def read_since(tx: Transaction, since: int) -> Iterator[tuple[int, Rollup]]:
    """Each stored rollup with its minute, a page at a time. A minute may have several."""
    for statement in _NEXT_PAGES:
        row_id, at, has_more = 0, since, True
        while has_more:
            rows = tx.rows(statement, at=at, id=row_id)
            for row in rows:
                row_id, at, data = row
                yield _minute_of(at), decode_or(data, Rollup, Rollup())
            has_more = len(rows) == _READ_AT_ONCE


def metrics(tx: Transaction, window: float) -> dict[str, HandlerMetrics]:
    parts = read_since(tx, minutes_in(tx, window).start)
    return Rollup.sum_of(rollup for _, rollup in parts).records()


def of_all_time(tx: Transaction) -> Rollup:
    return _sum([*tx.rows(_totals), *tx.rows(_fresh)])


def _add_fresh(tx: Transaction, rollup: Rollup) -> None:
    if rollup.handlers or rollup.kept:
        tx.send(_ADD_FRESH, data=json.encode(rollup))


def _fully_known(rows: Iterable[Any]) -> list[Any]:
    """Folding any other would erase what this code cannot read in it."""
    return [row for row in rows if json.encode(decode_or(row[2], Rollup, Rollup())) == row[2]]


def _by_minute(rows: Iterable[Any]) -> dict[int, Rollup]:
    grouped: dict[int, list[Any]] = defaultdict(list)
    for row in rows:
        grouped[_minute_of(row[1])].append(row)
    return {minute: _sum(theirs) for minute, theirs in grouped.items()}


def _sum(rows: Sequence[Any]) -> Rollup:
    parts = [decode_or(data, Rollup, Rollup()) for _, _, data in rows]
    is_its_own_sum = len(parts) == 1 and not any(it.endswith(SUFFIX) for it in parts[0].handlers)
    return parts[0] if is_its_own_sum else Rollup.sum_of(parts)


def _minute_of(at: int) -> int:
    return at - at % MINUTE
