"""The limits and budgets that jobs are using, and which of them keep a job waiting."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from sqlalchemy import select

from queuety.model.limits import SEVERAL_SLOTS, Kind, Limit, budget_holds, gate_of, stored_limits
from queuety.model.statuses import State
from queuety.model.tally import LimitedJob
from queuety.store import holds, usage
from queuety.store.sql import OneOf, Param
from queuety.store.tables import in_state, jobs, through
from queuety.store.transaction import Transaction

_MOST_HOLDS_SHOWN = 20

_jobs = select(jobs.c.niceness, jobs.c.id, jobs.c.queue, jobs.c.limits)
_BY_ID = _jobs.where(OneOf(jobs.c.id, "ids"))
_RUNNING = through("ready", _jobs.where(in_state(State.RUNNING), jobs.c.limits.is_not(None)))
_NEXT_HOLD = through(
    "held",
    _jobs.add_columns(jobs.c.held_by)
    .where(jobs.c.held_by > Param("after"), jobs.c.held_by < SEVERAL_SLOTS)
    .order_by(jobs.c.held_by)
    .limit(1),
)


class UsedLimit(NamedTuple):
    limit: Limit
    used: int
    is_in_the_way: bool
    full_until: int | None  # at least, if it has a window


class UsedBudget(NamedTuple):
    kind: Kind
    name: str
    units: int
    used: int
    is_in_the_way: bool


def read(tx: Transaction, next_ids: Sequence[int]) -> tuple[list[UsedLimit], list[UsedBudget]]:
    """Every budget, and the limits of the running jobs, of these and of the first few holds.

    Limits that are in the way come first, and then the fullest.
    """
    waiting = list(islice(_first_of_each_hold(tx), _MOST_HOLDS_SHOWN))
    waiting += tx.structs(LimitedJob, _BY_ID, ids=list(next_ids)) if next_ids else []
    budgets = usage.used_budgets(tx)
    for kind, name, _, used in budgets:
        if used and kind is Kind.GROUP:  # so there are no more of these than running jobs
            waiting += holds.fronts(tx, budget_holds(gate_of(kind, name)))
    limited = [*tx.structs(LimitedJob, _RUNNING), *waiting]
    tally = usage.tally(tx, limited)
    obstacles = [it for job in waiting for it in tally.obstacles(job)]
    full = {it.limit for it in obstacles}
    spent = {it.gate for it in obstacles if it.limit is None}
    spent |= {gate_of(Kind.QUEUE, job.queue) for job in waiting if tally.queue_budget(job)}
    every = {it for job in limited for it in stored_limits(job.limits).each if it.most}
    limits = [UsedLimit(it, tally.used(it), it in full, tally.full_until(it)) for it in every]
    limits.sort(key=lambda it: (not it.is_in_the_way, -it.used / it.limit.most, it.limit))
    return limits, [
        UsedBudget(kind, name, units, used, gate_of(kind, name) in spent)
        for kind, name, units, used in budgets
    ]


def _first_of_each_hold(tx: Transaction) -> Iterator[LimitedJob]:
    after = ""
    while found := tx.structs(LimitedJob, _NEXT_HOLD, after=after):
        yield found[0]
        after = found[0].held_by
