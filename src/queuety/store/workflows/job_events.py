"""Runs as the owners of jobs."""

from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct
from sqlalchemy import select

from queuety.model.errors import UnreadableRow
from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.jobs.owners import Owner
from queuety.model.jobs.state_machine import Change, StoredJob
from queuety.model.jobs.states import COMPLETED, LIVE
from queuety.model.workflows import job_events
from queuety.model.workflows.digests import Digested
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.sql.expressions import OneOf
from queuety.store.sql.tables import runs
from queuety.store.workflows.large_values import digests_in, states
from queuety.store.workflows.run_rows import unreadable_among
from queuety.store.workflows.run_storage import DatabaseRunStorage

_STATES = select(runs.c.id, states.if_small, runs.c.progress).where(OneOf(runs.c.id, "ids"))


class _State(Struct, array_like=True):
    run_id: int
    small_state: bytes | None
    progress: bytes


def lock(tx: Transaction, ids: Collection[int]) -> set[int]:
    return DatabaseRunStorage.of(tx).rows.lock(ids)


def on_job_changes(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    """Save what steps have made, and dispatch the next."""
    storage = DatabaseRunStorage.of(tx)
    if storage.rows.lock(ids := {change.job.owner_id or 0 for change in changes}):
        raise Busy
    for change in changes:
        if row := storage.rows.by_id.get(change.job.owner_id or 0):
            job_events.on_job_change(storage, row.run, change)
        elif why := storage.rows.unreadable.get(change.job.owner_id or 0):
            must_be_told = (change.state in LIVE) != (change.job.state in LIVE)
            if change.state is COMPLETED or (must_be_told and storage.rows.lacks_a_key):
                raise UnreadableRow(why)
    return storage.react(ids & storage.rows.by_id.keys())


def obstacle_to_reviving(tx: Transaction, job: StoredJob) -> str | None:
    if lock(tx, [job.owner_id or 0]):
        raise Busy
    if job.owner_id not in (storage := DatabaseRunStorage.of(tx)).rows.by_id:
        return storage.rows.unreadable.get(job.owner_id or 0, "its run no longer exists")
    return job_events.obstacle_to_reviving(storage, job)


def unreadable_runs(tx: Transaction, ids: set[int]) -> dict[int, str]:
    """Each with the reason. Most steps are claimed in the transaction that has read their run."""
    if not ids:
        return {}
    rows = DatabaseRunStorage.of(tx).rows
    unread = ids - rows.by_id.keys() - rows.unreadable.keys()
    return rows.unreadable | (unreadable_among(tx, unread) if unread else {})


def failures(tx: Transaction) -> Sequence[str]:
    """Of the runs that have failed in this transaction."""
    return DatabaseRunStorage.of(tx).failures if tx.run_storage else ()


def states_for(tx: Transaction, claimed: Iterable[ClaimedJob]) -> dict[int, Digested]:
    """Of the runs whose state these jobs need and do not carry."""
    kinds = (Owner.ITEM, Owner.BURIAL)
    ids = {job.owner_id for job in claimed if job.owner_id and job.owner_kind in kinds}
    rows = tx.structs(_State, _STATES, ids=list(ids)) if ids else []
    small = {it.run_id: Digested(it.small_state) for it in rows if it.small_state is not None}
    large = {
        it.run_id: digests_in(it.progress).state_digest for it in rows if it.small_state is None
    }
    return small | states.values(tx, large)
