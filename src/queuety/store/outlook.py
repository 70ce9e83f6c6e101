"""One look at all that may bear on a claim. Mostly nothing does, which saves a query for each."""

import math
from typing import NamedTuple

from sqlalchemy import func, select

from queuety.store.sql import SECOND, hot, now
from queuety.store.tables import budgets, due_at, is_scheduled, nudges, paused_queues, through
from queuety.store.transaction import Transaction

_next_due = through("scheduled", select(due_at).where(is_scheduled).order_by(due_at).limit(1))
_OUTLOOK = hot(
    select(
        _next_due.scalar_subquery() + 1 - now,  # it is due once its time has passed
        select(func.min(nudges.c.due_at)).scalar_subquery() - now,
        select(paused_queues.c.queue).exists() | select(budgets.c.gate).exists(),
    )
)


class Outlook(NamedTuple):
    next_due: float  # the seconds until a scheduled job's time comes
    next_review: float  # and until held jobs are to be reviewed
    has_rules: bool  # whether any queue is paused, or any budget is set


def look(tx: Transaction) -> Outlook:
    ((until_due, until_review, has_rules),) = tx.rows(_OUTLOOK)
    return Outlook(_seconds(until_due), _seconds(until_review), bool(has_rules))


def _seconds(micros: int | None) -> float:
    return math.inf if micros is None else max(int(micros), 0) / SECOND
