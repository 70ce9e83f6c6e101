"""The jobs that must run before a job's `wait` can return."""

from collections.abc import Collection

from sqlalchemy import func, select

from queuety.model.attempts import ClaimedJob
from queuety.model.limits import Limit, blocked_at, stored_limits
from queuety.model.owners import OF_A_RUN
from queuety.model.statuses import State
from queuety.store import holds, owned
from queuety.store.marks import add_mark
from queuety.store.sql import OneOf, Param
from queuety.store.tables import dependencies, in_state, jobs, marks, runs, through
from queuety.store.transaction import Transaction

_MOST_OF_A_RUN = 100

_JOBS = through(
    "PRIMARY",
    select(jobs.c.id, jobs.c.state, jobs.c.limits).where(
        OneOf(jobs.c.id, "ids"), in_state(State.READY, State.HELD, State.WAITING)
    ),
)
_PARENTS = select(dependencies.c.parent_id).where(OneOf(dependencies.c.job_id, "ids"))
_OPEN_CHILD_RUNS = (
    select(runs.c.id)
    .where(runs.c.root_id == Param("id"), runs.c.finished_at.is_(None))
    .order_by(runs.c.id)
    .limit(_MOST_OF_A_RUN)
)
_READY_OF_A_RUN = through(
    "open",
    select(jobs.c.id)
    .where(owned.is_open_job_of(OF_A_RUN, Param("id")), in_state(State.READY, State.HELD))
    .limit(_MOST_OF_A_RUN),
)
_BLOCKED = (
    select(jobs.c.id, jobs.c.started_at, func.max(marks.c.marked_at))
    .join_from(marks, jobs, (jobs.c.id == marks.c.job_id) & (jobs.c.claim == marks.c.claim))
    .where(marks.c.gate == Param("gate"))
    .group_by(jobs.c.id, jobs.c.started_at)
)


def is_deadlocked(tx: Transaction, job: ClaimedJob, limit: Limit) -> bool:
    """Whether every slot's job waits for a job that needs a slot, and this one started last.

    Each waiting job stores a mark. A mark from before the last of them started may be out of date.
    """
    gate = blocked_at(limit.gate)
    rows = tx.rows(_BLOCKED, gate=gate)
    last_start, last = max(((started, job_id) for job_id, started, _ in rows), default=(0, 0))
    blocked = {job_id for job_id, _, marked_at in rows if marked_at >= last_start}
    if job.id not in blocked:
        add_mark(tx, gate, job)
    return job.id == last and len(blocked) >= limit.most


def jobs_of_run(tx: Transaction, run_id: int) -> list[int]:
    """Some of those that it and its children could start."""
    family = {run_id, *tx.column(_OPEN_CHILD_RUNS, id=run_id)}
    return [job_id for each in family for job_id in tx.column(_READY_OF_A_RUN, id=each)]


def first_to_run(tx: Transaction, awaited: Collection[int]) -> tuple[list[int], set[Limit]]:
    """The ready jobs among these and ahead of them, and the limits of those that are held."""
    ids, seen = set(awaited), set(awaited)
    ready: set[int] = set()
    limits: set[Limit] = set()
    while ids:
        waiting = []
        for job_id, state, stored in tx.rows(_JOBS, ids=sorted(ids)):
            if state == State.WAITING:
                waiting.append(job_id)
            elif state == State.HELD:
                limits.update(stored_limits(stored).each)
            else:
                ready.add(job_id)
        ids = set(tx.column(_PARENTS, ids=waiting) if waiting else ()) - seen
        seen |= ids
    for gate in {limit.gate for limit in limits}:
        ready.update(job.id for job in holds.fronts(tx, gate) if job.is_ready)
    return sorted(ready), limits
