"""Reading how much of each limit is in use, and locking gates so that it stays true."""

from collections.abc import Collection, Iterable

from sqlalchemy import func, select

from queuety.model.limits import (
    SEVERAL_SLOTS,
    Kind,
    budget_holds,
    gate_of,
    slot_of,
    stored_limits,
)
from queuety.model.owners import Owner
from queuety.model.statuses import State
from queuety.model.tally import LimitedJob, Tally
from queuety.store import budgets, holds, marks, queues
from queuety.store.sql import OneOf
from queuety.store.tables import gate_locks, in_state, jobs, through
from queuety.store.transaction import Transaction

# Gates share a fixed set of rows to lock, so that a key for each customer leaves nothing behind.
_LOCK_NAME_LENGTH = 3

_LOCKS = select(gate_locks.c.name).where(OneOf(gate_locks.c.name, "names"))
_TRY_LOCKS = _LOCKS.with_for_update(skip_locked=True)
# Slots are not recorded anywhere but in the running jobs themselves, so none can leak.
_running = select(jobs.c.niceness, jobs.c.id, jobs.c.queue, jobs.c.limits)
_IN_SLOTS = through(
    "held", _running.where(OneOf(jobs.c.held_by, "slots"), jobs.c.held_by.is_not(None))
)
_IN_QUEUES = through(
    "ready",
    _running.where(
        in_state(State.RUNNING),
        OneOf(jobs.c.queue, "queues"),
        func.coalesce(jobs.c.owner_kind, 0) != Owner.BURIAL.value,  # a hook has its job's slot
    ),
)


def busy_gates(tx: Transaction, gates: Collection[str]) -> set[str]:
    """Lock these gates, and return those that another worker has."""
    wanted = {gate[:_LOCK_NAME_LENGTH] for gate in gates}
    busy = wanted and wanted.difference(tx.column(_TRY_LOCKS, names=list(wanted)))
    if new := busy and sorted(busy.difference(tx.column(_LOCKS, names=list(busy)))):
        insert = tx.engine.insert_if_absent(gate_locks, "name")
        tx.execute_many(insert, ({"name": name} for name in new))
        busy.difference_update(tx.column(_TRY_LOCKS, names=new))
    return {gate for gate in gates if gate[:_LOCK_NAME_LENGTH] in busy}


def gates_of(limited: Iterable[LimitedJob]) -> set[str]:
    return {
        gate for stored in {job.limits for job in limited} for gate in stored_limits(stored).gates
    }


def tally(tx: Transaction, limited: Collection[LimitedJob]) -> Tally:
    """All that bears on these jobs. It can only fall while their gates are locked."""
    limits = {it for stored in {job.limits for job in limited} for it in stored_limits(stored).each}
    groups = {limit.gate for limit in limits if limit.kind is Kind.GROUP}
    queue_gates = {gate_of(Kind.QUEUE, job.queue): job.queue for job in limited}
    found = Tally(budgets.of_gates(tx, {*groups, *queue_gates}), windows=marks.windows(tx, limits))
    budgeted = [queue for gate, queue in queue_gates.items() if gate in found.budgets]
    _count_running(tx, found, {limit.gate for limit in limits if not limit.window}, budgeted)
    for limit in (limit for limit in limits if limit.window):
        found.running[limit.gate] = 0  # their starts are in the window already
    found.first_calls = _first_calls(tx, groups & found.budgets.keys())
    return found


def used_budgets(tx: Transaction) -> list[tuple[Kind, str, int, int]]:
    """Every budget's kind, name and units, and how many of those are in use."""
    every, used = budgets.every(tx), Tally({})
    budgeted = [name for kind, name, _ in every if kind is Kind.QUEUE]
    groups = {gate_of(kind, name) for kind, name, _ in every if kind is Kind.GROUP}
    _count_running(tx, used, groups, budgeted)
    return [(kind, name, units, used.cost[gate_of(kind, name)]) for kind, name, units in every]


def _count_running(tx: Transaction, tally: Tally, gates: set[str], in_queues: list[str]) -> None:
    slots = [SEVERAL_SLOTS, *map(slot_of, gates)]
    running = tx.structs(LimitedJob, _IN_SLOTS, slots=slots) if gates else []
    running += tx.structs(LimitedJob, _IN_QUEUES, queues=in_queues) if in_queues else []
    for job in {job.id: job for job in running}.values():
        tally.count(job)


def _first_calls(tx: Transaction, gates: set[str]) -> dict[str, list[LimitedJob]]:
    """Jobs that a group's budget has turned away. Lighter ones must leave room for them."""
    waiting = {gate: holds.fronts(tx, budget_holds(gate)) for gate in gates}
    if not any(waiting.values()):
        return {}
    can_run = queues.served(tx) - queues.paused(tx)
    return {gate: [job for job in line if job.queue in can_run] for gate, line in waiting.items()}
