"""What else follows if jobs are cancelled or deleted, so that people can be told."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import select

from queuety.model.owners import OF_A_RUN, Owner
from queuety.model.statuses import LIVE, State
from queuety.store import owned
from queuety.store.sql import OneOf
from queuety.store.tables import dependencies, jobs
from queuety.store.transaction import Transaction

_PAGE = 10_000
_OPEN = LIVE | {State.BURIED}

_JOBS = select(jobs.c.id, jobs.c.state, jobs.c.owner_kind, jobs.c.owner_id).where(
    OneOf(jobs.c.id, "ids")
)
_DEPENDENTS = (
    select(jobs.c.id, jobs.c.state)
    .join_from(dependencies, jobs, jobs.c.id == dependencies.c.job_id)
    .where(OneOf(dependencies.c.parent_id, "ids"), jobs.c.waiting_on > 0)
)


class SideEffects(NamedTuple):
    cancelled: int  # other jobs, which wait on these directly or not
    batches: list[int]  # which count one as cancelled
    runs: list[int]  # which take one as failed
    uncompensated: list[int]  # runs that lose a compensation or an `on_cancel` handler


def of_ending(tx: Transaction, ids: Collection[int]) -> SideEffects:
    rows = [row for page in _pages(ids) for row in tx.rows(_JOBS, ids=page) if row[1] in _OPEN]
    reached, level = set(ids), {row[0] for row in rows}
    while level := _dependents(tx, level) - reached:
        reached |= level

    def owners(kinds: Collection[Owner], states: Collection[State] = _OPEN) -> list[int]:
        return sorted({it for _, state, kind, it in rows if kind in kinds and state in states})

    return SideEffects(
        len(reached) - len(ids),
        owners([Owner.BATCH]),
        owners(OF_A_RUN - {Owner.UNDO}, LIVE),
        owners([Owner.UNDO]),
    )


def of_cancelling_batch(tx: Transaction, batch_id: int) -> SideEffects:
    members = owned.open_jobs(tx, frozenset({Owner.BATCH}), batch_id)
    return of_ending(tx, [job.id for job in members if job.state in LIVE])._replace(batches=[])


def _dependents(tx: Transaction, ids: Collection[int]) -> set[int]:
    rows = (row for page in _pages(ids) for row in tx.rows(_DEPENDENTS, ids=page))
    return {job_id for job_id, state in rows if state in _OPEN}


def _pages(ids: Collection[int]) -> list[list[int]]:
    every = list(ids)
    return [every[start : start + _PAGE] for start in range(0, len(every), _PAGE)]
