"""Runs as the owners of jobs."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import select

from queuety.model.attempts import ClaimedJob
from queuety.model.changes import Change, StoredJob
from queuety.model.owners import Owner
from queuety.model.workflows import jobs
from queuety.store.sql import OneOf
from queuety.store.tables import runs
from queuety.store.transaction import Busy, Transaction
from queuety.store.workflows.books import StoredBooks

_STATES = select(runs.c.id, runs.c.state).where(OneOf(runs.c.id, "ids"))


def lock(tx: Transaction, ids: Collection[int]) -> set[int]:
    return StoredBooks.of(tx).rows.lock(ids)


def hear(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    """Save what steps have made, and dispatch the next."""
    books = StoredBooks.of(tx)
    if books.rows.lock(ids := {change.job.owner_id or 0 for change in changes}):
        raise Busy
    for change in changes:
        if row := books.rows.by_id.get(change.job.owner_id or 0):
            jobs.hear(books, row.run, change)
    return books.react(ids & books.rows.by_id.keys())


def obstacle_to_reviving(tx: Transaction, job: StoredJob) -> str | None:
    if lock(tx, [job.owner_id or 0]):
        raise Busy
    return jobs.obstacle_to_reviving(StoredBooks.of(tx), job)


def failures(tx: Transaction) -> Sequence[str]:
    """Of the runs that have failed in this transaction."""
    return StoredBooks.of(tx).failures if tx.books else ()


def states_for(tx: Transaction, claimed: Iterable[ClaimedJob]) -> dict[int, bytes]:
    """Of the runs whose state these jobs need and do not carry."""
    kinds = (Owner.ITEM, Owner.BURIAL)
    ids = {job.owner_id for job in claimed if job.owner_id and job.owner_kind in kinds}
    return dict(tx.rows(_STATES, ids=list(ids))) if ids else {}
