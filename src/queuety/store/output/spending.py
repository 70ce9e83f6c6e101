"""What a job has spent, which is kept in its row. The job must be locked."""

from collections.abc import Collection, Mapping
from decimal import Decimal
from functools import reduce

from msgspec import json
from sqlalchemy import select, update

from queuety.model.output.spending import Spending, minus, plus, stored_spending
from queuety.model.steps.flags import HAS_SPENT
from queuety.model.workflows import budgets
from queuety.model.workflows.run_storage import lineage
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import Blob, OneOf, OneOfWhere, Param, hot
from queuety.store.sql.tables import child_endings, children, jobs
from queuety.store.steps import job_rows
from queuety.store.steps.step_rows import in_pages
from queuety.store.workflows.run_records import RunReader

_link, _ending = children.c, child_endings.c

# It locks, or on MySQL it would read from the caller's snapshot.
_READ = hot(select(jobs.c.id, jobs.c.spending).where(OneOf(jobs.c.id, "ids")).with_for_update())
_SAVE = hot(update(jobs).where(jobs.c.id == Param("id")).values(spending=Blob("spending")))
_OF_JOBS = select(jobs.c.id, jobs.c.spending).where(
    OneOfWhere(jobs.c.id, "ids", jobs.c.spending.is_not(None))
)
_OF_ENDINGS = (
    select(_ending.job_id, _ending.spending)
    .where(_ending.parent_id == Param("parent_id"), _ending.spending.is_not(None))
    .order_by(_ending.id)
)
_of_parent = _link.parent_id == Param("parent_id")
_COUNTED = select(_link.job_id, _link.spending).where(_of_parent, _link.spending.is_not(None))
_COUNT = (
    update(children)
    .where(_of_parent, _link.job_id == Param("job_id"))
    .values(spending=Blob("spending"))
)


def read(tx: Transaction, ids: Collection[int]) -> dict[int, Spending]:
    rows = tx.rows(_READ, ids=list(ids)) if ids else []
    return {job_id: stored_spending(stored) for job_id, stored in rows}


def add_own(tx: Transaction, by_job: Mapping[int, Decimal]) -> None:
    found = read(tx, by_job)
    for job_id, it in found.items():
        it.own = plus(it.own, by_job[job_id])
    _save(tx, found)


def add_spent_by_children(tx: Transaction, parent_id: int, ids: Collection[int]) -> Decimal | None:
    """Count what these have spent since they were last counted, and return all children's sum.

    None if they have spent nothing.
    """
    asked = [tx.ask(_OF_JOBS, ids=page) for page in in_pages(list(ids))]
    ended, wanted = tx.rows(_OF_ENDINGS, parent_id=parent_id), set(ids)
    # An ending's copy serves for a child that has been purged.
    latest = {it: stored for it, stored in ended if it in wanted}
    latest |= {it: stored for rows in asked for it, stored in rows()}
    if not latest:
        return None
    counted = dict(tx.rows(_COUNTED, parent_id=parent_id))
    more = {
        it: minus(stored_spending(stored).total, stored_spending(counted.get(it)).total)
        for it, stored in latest.items()
    }
    more = {it: units for it, units in more.items() if units > 0}
    each = ({"parent_id": parent_id, "job_id": it, "spending": bytes(latest[it])} for it in more)
    tx.execute_many(_COUNT, each)
    parent = read(tx, [parent_id])[parent_id]
    parent.of_children = reduce(plus, more.values(), parent.of_children)
    _save(tx, {parent_id: parent} if more else {})
    return parent.of_children


def overspent_runs(tx: Transaction, ids: Collection[int]) -> dict[int, str]:
    """Each with the reason why it may start nothing more. This locks none of them."""
    reader = RunReader(tx)
    found = {run.id: budgets.overspending(lineage(reader, run)) for run in reader.runs(ids)}
    return {run_id: reason for run_id, reason in found.items() if reason}


def _save(tx: Transaction, by_job: Mapping[int, Spending]) -> None:
    if by_job:
        rows = [{"id": job_id, "spending": json.encode(it)} for job_id, it in by_job.items()]
        tx.engine.update_each(tx, _SAVE, rows)
        job_rows.add_flags(tx, by_job, HAS_SPENT)
