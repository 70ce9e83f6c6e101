"""Signals to jobs. Whoever sends or reads one has the job locked, so their ids are in order.

A signal is removed when it is read, unless its key must be remembered.
"""

from collections.abc import Mapping

from msgspec import json
from sqlalchemy import delete, func, insert, null, select, update

from queuety.model.errors import JobNotFound, JobStateError
from queuety.model.hashing import hex_digest
from queuety.model.jobs.state_machine import StoredJob
from queuety.model.jobs.states import OPEN
from queuety.model.jobs.submission import JobSignal
from queuety.model.steps.flags import HAS_SIGNALS
from queuety.model.steps.waits import JobWait, stored_wait
from queuety.model.workflows.signals import MOST_KEPT_SIGNALS
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks
from queuety.store.sql.expressions import Blob, OneOfWhere, Param, now
from queuety.store.sql.tables import signals
from queuety.store.steps import job_rows
from queuety.store.steps.step_rows import SIGNALS

_row = signals.c
_is_unread = _row.is_unread == 1

_FIND_KEY = select(_row.id).where(_row.job_id == Param("id"), _row.key_id == Param("key_id"))
_UNREAD = select(func.count()).select_from(signals).where(_row.job_id == Param("id"), _is_unread)
# On MySQL, a caller's snapshot may lack the key's row, and a locking read would lock the gap.
_ADD = (
    insert(signals)
    .values({name: Param(name) for name in ("job_id", "key_id", "name", "wait_id")})
    .values(sent_at=now, is_unread=1, data=Blob("data"))
    .prefix_with("IGNORE", dialect="mysql")
)
_NEWEST = (
    select(_row.job_id, _row.name, func.max(_row.id))
    .where(OneOfWhere(_row.job_id, "ids", _is_unread))
    .group_by(_row.job_id, _row.name)
)
_REMOVE = delete(signals).where(OneOfWhere(_row.id, "ids", _row.key_id.is_(None)))
_KEEP_KEY = (
    update(signals).where(OneOfWhere(_row.id, "ids", _is_unread)).values(is_unread=0, data=null())
)


def send(tx: Transaction, new: JobSignal) -> bool:
    """Return false for a repeat, even if the first has ended the job."""
    if (job := receiver(tx, new)) is None:
        return False
    if not job.has(HAS_SIGNALS):
        SIGNALS.remove_any(tx, [job.id])
        job_rows.add_flags(tx, [job.id], HAS_SIGNALS)
    row = {"job_id": job.id, "key_id": _key_id(new), "name": new.name, "wait_id": new.wait_id}
    if not tx.execute(_ADD, data=tx.keyring.encrypt(new.data), **row):
        return False
    if job.current_wait and new.name in (wait := stored_wait(job.current_wait)).signal_names:
        wait.is_over = True
        job_rows.update_waits(tx, [(job, wait)])
    return True


def receiver(tx: Transaction, new: JobSignal) -> StoredJob | None:
    """Lock the job, and raise if it would never read the signal. None for a repeat."""
    if not (found := locks.lock_jobs(tx, [new.job_id])):
        raise JobNotFound(new.job_id)
    job = found[0]
    if new.key and job.has(HAS_SIGNALS) and tx.rows(_FIND_KEY, id=job.id, key_id=_key_id(new)):
        return None
    if (state := job.stop_as or job.state) not in OPEN:
        raise JobStateError(f"job {job.id} is {state.name.lower()}, so it takes no signal")
    if job.has(HAS_SIGNALS) and tx.scalar(_UNREAD, id=job.id) >= MOST_KEPT_SIGNALS:
        raise JobStateError(f"job {job.id} already keeps {MOST_KEPT_SIGNALS:,} unread signals")
    if new.wait_id and not _answers_its_wait(job, new, tx.now()):
        raise JobStateError(f"job {job.id} is not in the wait {new.wait_id} for {new.name}")
    return job


def mark_used(tx: Transaction, ids: list[int]) -> None:
    for statement in (_REMOVE, _KEEP_KEY) if ids else ():
        tx.send(statement, ids=ids)


def with_newer_signal(tx: Transaction, waits: Mapping[int, tuple[JobWait, int]]) -> set[int]:
    """The jobs that have a signal for their wait which is newer than the one with that id."""
    rows = tx.rows(_NEWEST, ids=list(waits)) if waits else []
    return {
        it for it, name, last in rows if last > waits[it][1] and name in waits[it][0].signal_names
    }


def _answers_its_wait(job: StoredJob, new: JobSignal, clock: int) -> bool:
    wait = stored_wait(job.current_wait) if job.current_wait else JobWait()
    return clock <= wait.until and any(
        it.wait_id == new.wait_id and new.name in it.names and (it.has_match or not wait.is_over)
        for it in wait.signals
    )


def _key_id(new: JobSignal) -> str | None:
    return new.key and hex_digest(json.encode([new.name, new.key]), 16)
