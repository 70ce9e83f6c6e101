"""Ending, reviving and removing jobs because someone asked."""

from collections.abc import Sequence
from operator import itemgetter

from msgspec import json
from msgspec.structs import replace
from sqlalchemy import select, update

from queuety.model.errors import JobNotFound, JobStateError
from queuety.model.jobs.state_machine import Change, StoredJob, on_request, on_retry
from queuety.model.jobs.states import LIVE, OPEN, State
from queuety.model.steps.flags import HAS_OUTPUT
from queuety.model.stored_json import raw_fields
from queuety.model.times import micros
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.jobs import unique_keys
from queuety.store.jobs.insert_and_delete import remove_jobs
from queuety.store.jobs.locks import lock_jobs
from queuety.store.jobs.transitions import transition
from queuety.store.output import removal
from queuety.store.owners import job_events
from queuety.store.reports import metrics
from queuety.store.sql.expressions import OneOf, Param, now
from queuety.store.sql.tables import ended_at, force_index, in_state, is_purgeable, jobs
from queuety.store.steps import step_rows

PAGE = 1000

_ENDS_FROM = {
    State.BURIED: LIVE,
    State.CANCELLED: OPEN,
    State.DELETED: frozenset(State),
}

_ASK_TO_STOP = update(jobs).where(OneOf(jobs.c.id, "ids")).values(stop_as=Param("state"))
_BURIED = (
    select(jobs.c.id)
    .where(in_state(State.BURIED), jobs.c.id > Param("after"))
    .order_by(jobs.c.id)
    .limit(PAGE)
)
_EXPIRED = force_index(
    "finished",
    select(jobs.c.id, jobs.c.state, jobs.c.queue, jobs.c.step_flags)
    .where(is_purgeable, ended_at <= now - Param("age"))
    .order_by(ended_at)
    .limit(PAGE)
    .with_for_update(skip_locked=True),
)


def end(tx: Transaction, job_id: int, state: State) -> bool:
    """Cancel, bury or delete a job, unless it is past that. A running job ends once it stops."""
    job = _lock(tx, job_id)
    if (job.stop_as or job.state) not in _ENDS_FROM[state]:
        return job.stop_as is state
    if job.state is State.RUNNING:
        tx.execute(_ASK_TO_STOP, ids=[job_id], state=state.value)
    else:
        _end_all(tx, [on_request(job, state)])
    return True


def cancel_all(tx: Transaction, ids: Sequence[int]) -> None:
    found = [job for job in lock_jobs(tx, ids) if job.state in _ENDS_FROM[State.CANCELLED]]
    if running := [job.id for job in found if job.state is State.RUNNING and not job.stop_as]:
        tx.send(_ASK_TO_STOP, ids=running, state=State.CANCELLED.value)
    _end_all(tx, [on_request(it, State.CANCELLED) for it in found if it.state is not State.RUNNING])


def retry(tx: Transaction, job_id: int, max_spend: float | None = None) -> int:
    """Return the id of the job that will run: this one, or its live duplicate."""
    job = _lock(tx, job_id)
    if job.state is not State.BURIED:
        raise JobStateError(f"job {job_id} is {job.state.status}; only a buried job is retried")
    if obstacle := job_events.obstacle_to_reviving(tx, job):
        raise JobStateError(f"job {job_id} was not retried: {obstacle}")
    if max_spend is None:
        return _revive(tx, [job])[0]
    return _revive(tx, [job], json.encode({**raw_fields(job.options), "max_spend": max_spend}))[0]


def retry_page(tx: Transaction, after: int) -> tuple[int, int | None]:
    """Retry the next buried jobs. Return how many, and the id to go on from if there are more."""
    ids = tx.column(_BURIED, after=after)
    return retry_all(tx, ids), ids[-1] if len(ids) == PAGE else None


def retry_all(tx: Transaction, ids: Sequence[int]) -> int:
    """Retry those of the jobs that can be, and return how many."""
    buried = job_events.revivable(tx, _lock_buried(tx, ids))
    return sum(job.id == live for job, live in zip(buried, _revive(tx, buried), strict=True))


def delete_all(tx: Transaction, ids: Sequence[int]) -> int:
    """Delete those of the jobs that are still buried, and return how many."""
    _end_all(tx, changes := [on_request(job, State.DELETED) for job in _lock_buried(tx, ids)])
    return len(changes)


def purge_page(tx: Transaction, older_than: float) -> tuple[int, bool]:
    """Return how many jobs were removed, and whether there may be more."""
    expired = tx.allowed("job", tx.rows(_EXPIRED, age=micros(older_than)), itemgetter(0))
    flags = {job_id: int(it) for job_id, _, _, it in expired if it}
    left = step_rows.too_many_to_remove(tx, flags)
    removed = [row for row in expired if row[0] not in left]
    step_rows.remove_all(tx, {job_id: it for job_id, it in flags.items() if job_id not in left})
    removal.remove(tx, [it for it in flags.keys() - left if flags[it] & HAS_OUTPUT])
    remove_jobs(tx, [row[0] for row in removed])
    metrics.count_purged(tx, (queue for _, state, queue, _ in removed if state == State.COMPLETED))
    return len(removed), bool(left) or len(expired) == PAGE


def _end_all(tx: Transaction, changes: Sequence[Change]) -> None:
    transition(tx, changes)
    if tx.has_left_a_locked_dependent:  # whoever asks can wait for it, unlike a worker
        raise Busy


def _lock(tx: Transaction, job_id: int) -> StoredJob:
    for job in lock_jobs(tx, [job_id]):
        return job
    raise JobNotFound(job_id)


def _lock_buried(tx: Transaction, ids: Sequence[int]) -> list[StoredJob]:
    buried = [job for job in lock_jobs(tx, ids) if job.state is State.BURIED]
    return sorted(buried, key=lambda job: job.id)


def _revive(
    tx: Transaction, buried: Sequence[StoredJob], options: bytes | None = None
) -> list[int]:
    holders = unique_keys.reserve(tx, [job.unique_key for job in buried if job.unique_key])
    live = [holders.setdefault(j.unique_key, j.id) if j.unique_key else j.id for j in buried]
    revived = [job for job, live_id in zip(buried, live, strict=True) if job.id == live_id]
    unique_keys.assign(tx, {job.unique_key: job.id for job in revived if job.unique_key})
    transition(tx, [replace(on_retry(job), options=options) for job in revived])
    return live
