"""Reminders to review the holds of a gate, now or at some time.

They are only ever added, never updated, so a dispatch or a settlement leaves one without a lock.
"""

from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import delete, insert, select

from queuety.model.limits import GATE_LENGTH
from queuety.model.times import micros
from queuety.store.sql import OneOf, Param, now
from queuety.store.tables import nudges
from queuety.store.transaction import Transaction

MANY = 25  # gates that are due together
_REMOVED_AT_ONCE = 2000

_ADD = insert(nudges).values(gate=Param("gate"), due_at=Param("due_at"))
_NOW = select(now)
_due = select(nudges.c.gate).where(nudges.c.due_at <= now).limit(MANY)
_OLDEST, _NEWEST = _due.order_by(nudges.c.due_at), _due.order_by(nudges.c.due_at.desc())
_OF_GATES = select(nudges.c.id).where(OneOf(nudges.c.gate, "gates")).limit(_REMOVED_AT_ONCE)
_REMOVE = delete(nudges).where(OneOf(nudges.c.id, "ids"))


def add(tx: Transaction, waits: Mapping[str, float]) -> None:
    """Each gate comes with the seconds until its review."""
    if waits:
        start = int(tx.scalar(_NOW))
        due = ({"gate": gate, "due_at": start + micros(wait)} for gate, wait in waits.items())
        tx.execute_many(_ADD, due)
        tx.has_news = True


def add_now(tx: Transaction, holds: Iterable[str]) -> None:
    add(tx, {hold[:GATE_LENGTH]: 0.0 for hold in holds})


def due_gates(tx: Transaction) -> set[str]:
    """Some from each end, so that a freed slot does not wait behind a big batch's many gates."""
    oldest = tx.column(_OLDEST)
    return {*oldest, *(tx.column(_NEWEST) if len(oldest) == MANY else ())}


def clear(tx: Transaction, gates: Collection[str]) -> None:
    """The gates must be locked, and reviewed after this. That renews any that is not yet due."""
    if ids := tx.column(_OF_GATES, gates=list(gates)):
        tx.send(_REMOVE, ids=ids)
