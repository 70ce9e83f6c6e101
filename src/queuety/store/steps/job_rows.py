"""What a job's own row says about its steps: its flags, and its current wait. It must be locked."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from msgspec import json
from sqlalchemy import func, null, update

from queuety.model.jobs.old_workers import suffixed
from queuety.model.jobs.owners import INTERNAL, Owner
from queuety.model.jobs.state_machine import StoredJob
from queuety.model.jobs.states import State
from queuety.model.steps.waits import JobWait
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import ready
from queuety.store.sql.expressions import Blob, OneOf, Param, hot, now
from queuety.store.sql.tables import jobs

_listed = update(jobs).where(OneOf(jobs.c.id, "ids"))
_ADD_FLAGS = hot(
    _listed.values(
        step_flags=func.coalesce(jobs.c.step_flags, 0).op("|")(Param("flags")),
        handler=func.coalesce(Param("handler"), jobs.c.handler),
    )
)
_RENEW = hot(_listed.values(attempts=1, current_wait=null(), error=null()))
_END_WAIT = _listed.values(current_wait=null())
_SET_WAIT = hot(update(jobs).where(jobs.c.id == Param("id")).values(current_wait=Blob("wait")))
_WAKE = ready.MAKE_READY.values(available_at=now)


class NamedJob(Protocol):
    id: int
    handler: str
    owner_kind: Owner | None


def add_flags(tx: Transaction, ids: Collection[int], flags: int) -> None:
    if ids:
        tx.send(_ADD_FLAGS, ids=list(ids), flags=flags, handler=None)


def keep_from_old_workers(tx: Transaction, locked: Iterable[NamedJob], flags: int) -> None:
    """Add the flags too. A 0.1 worker would run saved steps again, and would tell no parent."""
    by_name: dict[str | None, list[int]] = defaultdict(list)
    for job in locked:
        by_name[None if job.owner_kind in INTERNAL else suffixed(job.handler)].append(job.id)
    each = ({"ids": ids, "flags": flags, "handler": name} for name, ids in by_name.items())
    tx.execute_many(_ADD_FLAGS, each)


def renew(tx: Transaction, ids: list[int]) -> None:
    """For running jobs that have got further."""
    if ids:
        tx.send(_RENEW, ids=ids)


def end_waits(tx: Transaction, ids: list[int]) -> None:
    if ids:
        tx.send(_END_WAIT, ids=ids)


def set_waits(tx: Transaction, by_job: dict[int, JobWait]) -> None:
    rows = [{"id": job_id, "wait": json.encode(wait)} for job_id, wait in by_job.items()]
    if rows:
        tx.engine.update_each(tx, _SET_WAIT, rows)


def update_waits(tx: Transaction, waits: Sequence[tuple[StoredJob, JobWait]]) -> None:
    """Wake the jobs whose waits are over. One that is still running is woken as it is settled."""
    set_waits(tx, {job.id: wait for job, wait in waits})
    over = [job for job, wait in waits if wait.is_over and job.state is State.SCHEDULED]
    ready.make_ready(tx, (ready.DueJob(j.id, j.queue, j.limits, j.options) for j in over), _WAKE)
    tx.wakes_workers |= bool(over)
