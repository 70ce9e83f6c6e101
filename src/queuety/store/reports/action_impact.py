"""What else follows if jobs are cancelled, deleted or retried, so that people can be told."""

from collections.abc import Collection
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import select

from queuety.model.jobs.owners import OF_A_STEP, Owner
from queuety.model.jobs.states import LIVE, OPEN, State
from queuety.model.workflows.run_storage import lineage
from queuety.model.workflows.runs import WorkflowStatus
from queuety.store.db.transaction import Transaction
from queuety.store.jobs.cancellations import chains_behind
from queuety.store.owners import owned_jobs
from queuety.store.sql.expressions import OneOf
from queuety.store.sql.tables import dependencies, jobs
from queuety.store.workflows.run_records import RunReader

_PAGE = 10_000

_jobs = select(jobs.c.id, jobs.c.state, jobs.c.owner_kind, jobs.c.owner_id)
_JOBS = _jobs.where(OneOf(jobs.c.id, "ids"))
_DEPENDENTS = (
    _jobs.add_columns(dependencies.c.parent_id)
    .join_from(dependencies, jobs, jobs.c.id == dependencies.c.job_id)
    .where(OneOf(dependencies.c.parent_id, "ids"), jobs.c.waiting_on > 0)
)


class SideEffects(NamedTuple):
    cancelled: int  # other jobs, which wait on these directly or not
    batches: list[int]  # which count one as cancelled
    runs: list[int]  # which take one as failed
    compensating: list[int]  # those runs and their parents, if they undo their steps on failure
    uncompensated: list[int]  # runs that lose a compensation or an `on_cancel` handler


def of_ending(tx: Transaction, ids: Collection[int]) -> SideEffects:
    rows = _open_rows(tx, _JOBS, ids)
    rows += (dependents := _all_behind(tx, {row[0] for row in rows}))
    reader, failing = RunReader(tx), _owners(rows, OF_A_STEP, LIVE)
    above = (it for run in reader.runs(failing) for it in lineage(reader, run))
    return SideEffects(
        len(dependents),
        _owners(rows, [Owner.BATCH]),
        failing,
        sorted({run.id for run in above if run.plan.compensates_on_failure}),
        _owners(rows, [Owner.UNDO]),
    )


def runs_retried_with(tx: Transaction, ids: Collection[int]) -> list[int]:
    """The failed runs that these buried jobs belong to."""
    owners = RunReader(tx).runs(_owners(_open_rows(tx, _JOBS, ids), OF_A_STEP))
    failed = (run for run in owners if run.status is WorkflowStatus.FAILED)
    return [run.id for run in failed if not run.progress.has_undone]


def of_cancelling_batch(tx: Transaction, batch_id: int) -> SideEffects:
    members = owned_jobs.read(tx, frozenset({Owner.BATCH}), batch_id)
    return of_ending(tx, [job.id for job in members if job.state in LIVE])._replace(batches=[])


def _all_behind(tx: Transaction, ids: set[int]) -> list[Any]:
    found, reached, unread = [], set(ids), ids
    while unread:
        asked = unread | {job_id for _, job_id in chains_behind(tx, unread, _PAGE)}
        unread = set()
        # A parent has a lower id than its dependents, so it is reached before them.
        for *row, parent in sorted(_open_rows(tx, _DEPENDENTS, asked), key=itemgetter(-1)):
            if parent in reached and row[0] not in reached:
                found.append(row)
                reached.add(row[0])
                unread.add(row[0])
        unread -= asked
    return found


def _open_rows(tx: Transaction, statement: Any, ids: Collection[int]) -> list[Any]:
    every = list(ids)
    pages = (every[start : start + _PAGE] for start in range(0, len(every), _PAGE))
    return [row for page in pages for row in tx.rows(statement, ids=page) if row[1] in OPEN]


def _owners(
    rows: list[Any], kinds: Collection[Owner], states: Collection[State] = OPEN
) -> list[int]:
    return sorted({it for _, state, kind, it in rows if kind in kinds and state in states})
