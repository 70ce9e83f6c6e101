"""Making scheduled jobs ready once their time has come."""

from collections import Counter
from operator import attrgetter
from typing import Any

from sqlalchemy import ColumnElement, Select, case, select

from queuety.model.jobs.states import Priority
from queuety.store.db.transaction import Transaction
from queuety.store.jobs.ready import DueJob, make_ready
from queuety.store.sql.expressions import OneOf, Param
from queuety.store.sql.statement_runner import Answer
from queuety.store.sql.tables import due_at, force_index, is_overdue, job_columns, jobs

PAGE = 2000

# For each search of a backlog, the time up to which the due jobs have been looked through.
SearchedUntil = dict[Priority | None, int]


class _Overdue(DueJob, array_like=True, gc=False):
    priority: int


_overdue = select(*job_columns(_Overdue.__struct_fields__))
_OLDEST = force_index(
    "scheduled",
    _overdue.where(is_overdue).order_by(due_at).limit(PAGE).with_for_update(skip_locked=True),
)
_LOCK = force_index(
    "PRIMARY",
    _overdue.where(OneOf(jobs.c.id, "ids"), is_overdue).with_for_update(skip_locked=True),
)


def _search(condition: ColumnElement[bool]) -> Select[Any, int]:
    found = select(jobs.c.id, due_at).where(is_overdue, due_at >= Param("since"), condition)
    return force_index("scheduled", found.order_by(due_at).limit(PAGE))


_OF_PRIORITY = _search(jobs.c.niceness + 0 == Param("niceness"))  # the sum rules out other indexes
_OF_OTHER_QUEUES = _search(case((OneOf(jobs.c.queue, "queues"), 1), else_=0) == 0)


def promote_due(tx: Transaction, searched_until: SearchedUntil) -> int:
    """Promote some, oldest first, and return how many. A backlog never delays a more urgent job."""
    due = tx.structs(_Overdue, _OLDEST)
    if len(due) < PAGE:
        searched_until.clear()
    elif ids := _behind_the_backlog(tx, due, searched_until) - {job.id for job in due}:
        due += tx.structs(_Overdue, _LOCK, ids=list(ids))
    make_ready(tx, due := tx.allowed("job", due, attrgetter("id")))
    return len(due)


def _behind_the_backlog(
    tx: Transaction, oldest: list[_Overdue], searched_until: SearchedUntil
) -> set[int]:
    """Due jobs of a higher priority or another queue. Each search reads a row only once."""
    usual = Counter(job.priority for job in oldest).most_common(1)[0][0]
    began, queues = tx.now(), list({job.queue for job in oldest})
    searches: dict[Priority | None, Answer] = {
        it: tx.ask(_OF_PRIORITY, since=searched_until.get(it, 0), niceness=-it)
        for it in Priority
        if it > usual
    }
    searches[None] = tx.ask(_OF_OTHER_QUEUES, since=searched_until.get(None, 0), queues=queues)
    found: set[int] = set()
    for key, answer in searches.items():
        rows = answer()
        searched_until[key] = rows[-1][1] if len(rows) == PAGE else began
        found.update(job_id for job_id, _ in rows)
    return found
