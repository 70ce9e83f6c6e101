"""One look at all that may bear on a claim. Mostly nothing does, which saves a query for each."""

import math
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select

from queuety.model.times import SECOND
from queuety.store.sql import hot, now
from queuety.store.tables import (
    batches,
    budgets,
    due_at,
    is_scheduled,
    nudges,
    paused_queues,
    runs,
    through,
)
from queuety.store.transaction import Transaction


def _soonest(time: ColumnElement[int]) -> ColumnElement[int]:
    return select(func.min(time)).where(time.is_not(None)).scalar_subquery()


_next_due = through("scheduled", select(due_at).where(is_scheduled).order_by(due_at).limit(1))
_OUTLOOK = hot(
    select(
        _next_due.scalar_subquery() + 1 - now,  # it is due once its time has passed
        _soonest(nudges.c.due_at) - now,
        *(_soonest(each.c.wake_at) - now for each in (runs, batches)),
        select(paused_queues.c.queue).exists() | select(budgets.c.gate).exists(),
    )
)


class Outlook(NamedTuple):
    next_due: float  # the seconds until a scheduled job's time comes
    next_review: float  # and until held jobs are to be reviewed
    next_waking: float  # and until a run or a batch must be looked at
    has_rules: bool  # whether any queue is paused, or any budget is set


def look(tx: Transaction) -> Outlook:
    ((*waits, has_rules),) = tx.rows(_OUTLOOK)
    until_due, until_review, *until_waking = map(_seconds, waits)
    return Outlook(until_due, until_review, min(until_waking), bool(has_rules))


def _seconds(micros: int | None) -> float:
    return math.inf if micros is None else max(int(micros), 0) / SECOND
