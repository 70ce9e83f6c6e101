"""Caps on the cost of what is running in a queue or a group."""

from collections.abc import Collection

from sqlalchemy import delete, select, update

from queuety.model.limits import Kind, gate_of
from queuety.store import nudges
from queuety.store.sql import OneOf, Param
from queuety.store.tables import budgets
from queuety.store.transaction import Transaction

_is_it = budgets.c.gate == Param("gate")

_SET = update(budgets).where(_is_it).values({it: Param(it) for it in ("kind", "name", "units")})
_LIFT = delete(budgets).where(_is_it)
_OF_GATES = select(budgets.c.gate, budgets.c.units).where(OneOf(budgets.c.gate, "gates"))
_ALL = select(budgets.c.kind, budgets.c.name, budgets.c.units).order_by(
    budgets.c.kind, budgets.c.name
)


def put(tx: Transaction, kind: Kind, name: str, units: int | None) -> None:
    gate = gate_of(kind, name)
    if units is None:
        tx.execute(_LIFT, gate=gate)
    else:
        tx.execute(tx.engine.insert_if_absent(budgets, "gate"), gate=gate)
        tx.execute(_SET, gate=gate, kind=kind.value, name=name, units=units)
    nudges.add_now(tx, [gate])


def of_gates(tx: Transaction, gates: Collection[str]) -> dict[str, int]:
    return dict(tx.rows(_OF_GATES, gates=list(gates))) if gates else {}


def every(tx: Transaction) -> list[tuple[Kind, str, int]]:
    return [(Kind(kind), name, units) for kind, name, units in tx.rows(_ALL)]
