"""Telling schedules, batches and runs what has become of their jobs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Protocol

from queuety.model.errors import UnreadableRow
from queuety.model.jobs.owners import OF_A_RUN, Owner
from queuety.model.jobs.state_machine import Change, StoredJob, why_unstartable
from queuety.model.jobs.states import COMPLETED
from queuety.store.db.transaction import Transaction
from queuety.store.owners import batches, schedule_rows
from queuety.store.workflows import job_events


class Owners(Protocol):
    def lock(self, tx: Transaction, ids: Collection[int]) -> set[int]:
        """Lock all that `on_job_changes` will write, and return the owners that are busy."""

    def on_job_changes(self, tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]: ...

    def obstacle_to_reviving(self, tx: Transaction, job: StoredJob) -> str | None: ...


_OWNERS: dict[Owner | None, Owners] = {
    Owner.SCHEDULE: schedule_rows,
    Owner.BATCH: batches,
    **dict.fromkeys(OF_A_RUN, job_events),
}
_UNKNOWN = Owner.UNKNOWN


def lock_owners(tx: Transaction, changes: Sequence[Change]) -> set[int]:
    busy: set[int] = set()
    for owners, theirs in _by_owners(changes).items():
        ids = owners.lock(tx, {change.job.owner_id or 0 for change in theirs})
        busy.update(change.job.id for change in theirs if change.job.owner_id in ids)
    return busy


def notify_owners(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    """An owner that cannot be read is not told, as if the job had been changed with SQL.

    But it may need a result, so a job's completion has to wait for a worker that can read it.
    """
    if any(it.job.owner_kind is _UNKNOWN and it.state is COMPLETED for it in changes):
        raise UnreadableRow(why_unstartable(_UNKNOWN, None, None))
    return [
        it
        for owners, theirs in _by_owners(changes).items()
        for it in owners.on_job_changes(tx, theirs)
    ]


def obstacle_to_reviving(tx: Transaction, job: StoredJob) -> str | None:
    owners = _OWNERS.get(job.owner_kind)
    return owners.obstacle_to_reviving(tx, job) if owners else None


def revivable(tx: Transaction, jobs: Sequence[StoredJob]) -> list[StoredJob]:
    """A batch has the same answer for all its jobs, so it is asked once."""
    one_of_each = {it.owner_id: it for it in jobs if it.owner_kind is Owner.BATCH}
    of_batch = {batch_id: obstacle_to_reviving(tx, it) for batch_id, it in one_of_each.items()}
    return [
        it
        for it in jobs
        if not (
            of_batch[it.owner_id] if it.owner_kind is Owner.BATCH else obstacle_to_reviving(tx, it)
        )
    ]


def _by_owners(changes: Sequence[Change]) -> dict[Owners, list[Change]]:
    found: dict[Owners, list[Change]] = defaultdict(list)
    for change in [change for change in changes if change.job.owner_id]:
        if owners := _OWNERS.get(change.job.owner_kind):
            found[owners].append(change)
    return found
