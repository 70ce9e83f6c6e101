"""When scheduled jobs, wait lists, runs and batches next need attention, in one statement."""

import math
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select

from queuety.model.times import SECOND
from queuety.store.db.transaction import Transaction
from queuety.store.flow.throttles import ANY_STORED
from queuety.store.limits.wait_lists import ANY_BLOCKED
from queuety.store.sql.expressions import greatest, hot, least, now
from queuety.store.sql.tables import (
    batches,
    blocked_turns,
    budgets,
    cancellations,
    child_endings,
    children,
    deadlines,
    due_at,
    force_index,
    is_scheduled,
    paused_queues,
    rechecks,
    runs,
    turns,
)


def _soonest(time: ColumnElement[int]) -> ColumnElement[int]:
    return least(time, time.is_not(None))


_next_due = force_index("scheduled", select(due_at).where(is_scheduled).order_by(due_at).limit(1))
_NEXT_DUE = hot(
    select(
        _next_due.scalar_subquery() - now + 1,  # it is due once its time has passed
        _soonest(rechecks.c.due_at) - now,
        *(_soonest(each.c.wake_at) - now for each in (runs, batches, cancellations, child_endings)),
        _soonest(children.c.cancel_at) - now,
        select(paused_queues.c.queue).exists() | select(budgets.c.limit_id).exists(),
        ANY_BLOCKED.scalar_subquery(),
        func.coalesce(greatest(turns.c.job_id), greatest(blocked_turns.c.job_id)),
        ANY_STORED,
        _soonest(deadlines.c.wake_at) - now,
    )
)


class NextDue(NamedTuple):
    next_due: float  # the seconds until a scheduled job's time comes
    next_review: float  # and until blocked jobs are to be reviewed
    next_waking: float  # and until a run, a batch, a parent or a cancellation must be looked at
    has_pauses_or_budgets: bool  # whether any queue is paused, or any budget is set
    has_blocked_jobs: bool
    has_fair_jobs: bool
    has_throttles: bool
    next_expiry: float


def read(tx: Transaction) -> NextDue:
    return ask(tx)()


def ask(tx: Transaction) -> Callable[[], NextDue]:
    rows = tx.ask(_NEXT_DUE)

    def answer() -> NextDue:
        ((*waits, has_pauses_or_budgets, blocked, fair, has_throttles, expiry),) = rows()
        until_due, until_review, *until_waking = map(_seconds, waits)
        flags = (bool(has_pauses_or_budgets), blocked is not None, fair is not None)
        rest = (*flags, bool(has_throttles), _seconds(expiry))
        return NextDue(until_due, until_review, min(until_waking), *rest)

    return answer


def _seconds(micros: int | None) -> float:
    return math.inf if micros is None else max(int(micros), 0) / SECOND
