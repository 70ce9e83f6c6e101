"""Locking limits, so that what is read of their use stays true until the transaction ends."""

import time
from collections.abc import Callable, Collection
from typing import TypeVar

from sqlalchemy import select

from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import OneOf
from queuety.store.sql.tables import limit_locks

T = TypeVar("T")

# Limits share a fixed set of rows to lock, so that a key for each customer leaves nothing behind.
_NAME_LENGTH = 3
_LONGEST_WAIT = 0.05
_MOST_ROUND_TRIPS = 8  # added to it, since the lock's holder is probably as far away
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.008

_EXISTING = select(limit_locks.c.name).where(OneOf(limit_locks.c.name, "names"))
_TRY = _EXISTING.with_for_update(skip_locked=True)


def lock_and_read(
    tx: Transaction,
    limit_ids: Collection[str],
    ask: Callable[[], Callable[[], T]],
    must_wait: Callable[[set[str]], bool] = lambda busy: False,
) -> tuple[set[str], T]:
    """Return the limits that another worker has, and the answer to what `ask` asked.

    The queries travel with the one that locks, so the locks are held for as few round trips as
    possible. While `must_wait` says so of the busy limits, it tries again for a moment.
    """
    began, pause = time.monotonic(), _FIRST_PAUSE
    while True:
        wanted = {limit_id[:_NAME_LENGTH] for limit_id in limit_ids} - tx.limit_locks
        locked = tx.ask(_TRY, names=list(wanted)) if wanted else list
        existing = tx.ask(_EXISTING, names=list(wanted)) if wanted else list
        answer = ask()
        tx.limit_locks.update(name for (name,) in locked())
        if new := sorted(wanted.difference(name for (name,) in existing())):
            insert = tx.engine.insert_if_absent(limit_locks, "name")
            tx.execute_many(insert, ({"name": name} for name in new))
            continue
        busy = {limit_id for limit_id in limit_ids if not has_lock(tx, limit_id)}
        has_waited = time.monotonic() - began > _LONGEST_WAIT + _MOST_ROUND_TRIPS * tx.round_trip
        if not busy or has_waited or not must_wait(busy):
            return busy, answer()
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def has_lock(tx: Transaction, limit_id: str) -> bool:
    return limit_id[:_NAME_LENGTH] in tx.limit_locks
