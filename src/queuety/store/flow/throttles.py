"""The throttles that jobs have asked for. They are only ever added, so no worker waits for one.

A throttle makes a limit full: the rate with its key, or the group of its handler.
"""

from collections.abc import Callable, Collection, Sequence

from sqlalchemy import delete, func, insert, select

from queuety.model.flow.throttles import throttle_ids_for
from queuety.model.jobs.state_machine import Change
from queuety.model.limits.usage import Window
from queuety.model.times import SECOND, micros
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import OneOf, Param, greatest, now
from queuety.store.sql.statement_runner import Answer
from queuety.store.sql.tables import throttles

PAGE = 1000

_RECENT = 10 * SECOND  # no job that is still to start was claimed before an older one

_row = throttles.c
_ADD = insert(throttles).values(
    throttle_id=Param("throttle_id"), started_at=now, ends_at=now + Param("length")
)
_in_force = (
    select(_row.throttle_id, func.max(_row.ends_at), now)
    .where(_row.ends_at > now)
    .group_by(_row.throttle_id)
)
_AMONG = _in_force.where(OneOf(_row.throttle_id, "ids"))
_RECENTLY_STARTED = _in_force.where(_row.started_at > now - _RECENT)
_STORED = select(_row.throttle_id).where(OneOf(_row.throttle_id, "ids")).distinct()
_ENDED = select(_row.id).where(_row.ends_at < now - _RECENT).order_by(_row.ends_at).limit(PAGE)
_REMOVE = delete(throttles).where(OneOf(_row.id, "ids"))

ANY_STORED = greatest(_row.ends_at).is_not(None)


def record(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    longest: dict[str, float] = {}
    for change in [change for change in changes if change.throttle]:
        for it in throttle_ids_for(change.job.handler, change.job.limits):
            longest[it] = max(change.throttle, longest.get(it, 0.0))
    tx.execute_many(_ADD, ({"throttle_id": it, "length": micros(n)} for it, n in longest.items()))
    return ()


def ask(tx: Transaction, ids: Collection[str]) -> Callable[[], dict[str, Window]]:
    """For those that are in force."""
    return _by_id(tx.ask(_AMONG, ids=list(ids)) if ids and tx.may_have_throttles else list)


def stored(tx: Transaction, ids: Collection[str]) -> list[str]:
    """Those that are in force, or ended only a moment ago."""
    return tx.column(_STORED, ids=list(ids)) if ids else []


def recent(tx: Transaction) -> dict[str, float]:
    """Those that may have come since a worker's claims, each with the seconds that it has left."""
    found = _by_id(tx.ask(_RECENTLY_STARTED))() if tx.may_have_throttles else {}
    return {throttle_id: it.frees_in or 0.0 for throttle_id, it in found.items()}


def purge_page(tx: Transaction) -> int:
    return tx.execute(_REMOVE, ids=ids) if (ids := tx.column(_ENDED)) else 0


def _by_id(rows: Answer) -> Callable[[], dict[str, Window]]:
    return lambda: {
        it: Window(0, (int(end) - int(clock)) / SECOND, int(end)) for it, end, clock in rows()
    }
