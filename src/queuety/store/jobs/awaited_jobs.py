"""The jobs that must run before a job's `wait` can return."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import func, select

from queuety.model.flow.rules import BEHIND_IN_SEQUENCE, flow_of
from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.jobs.owners import OF_A_RUN
from queuety.model.jobs.states import State
from queuety.model.limits.limit import Limit, deadlock_id_of, stored_limits
from queuety.store.db.transaction import Transaction
from queuety.store.flow import sequence_members
from queuety.store.flow.lines import OF_QUEUES
from queuety.store.limits import wait_lists
from queuety.store.limits.rate_events import add
from queuety.store.owners import owned_jobs
from queuety.store.sql.expressions import OneOf, Param
from queuety.store.sql.tables import dependencies, force_index, in_state, jobs, rate_events, runs
from queuety.store.steps import children

_MOST_OF_A_RUN = 100

_JOBS = force_index(
    "PRIMARY",
    select(jobs.c.id, jobs.c.state, jobs.c.limits, jobs.c.wait_list, jobs.c.options).where(
        OneOf(jobs.c.id, "ids"),
        in_state(State.READY, State.BLOCKED, State.WAITING, State.SCHEDULED),
    ),
)
_PARENTS = select(dependencies.c.parent_id).where(OneOf(dependencies.c.job_id, "ids"))
_OPEN_CHILD_RUNS = (
    select(runs.c.id)
    .where(runs.c.root_id == Param("id"), runs.c.finished_at.is_(None))
    .order_by(runs.c.id)
    .limit(_MOST_OF_A_RUN)
)
_READY_OF_A_RUN = force_index(
    "open",
    select(jobs.c.id)
    .where(owned_jobs.is_open_job_of(OF_A_RUN, Param("id")), in_state(State.READY, State.BLOCKED))
    .limit(_MOST_OF_A_RUN),
)
_IN_A_WAIT = (
    select(jobs.c.id, jobs.c.started_at, func.max(rate_events.c.happened_at))
    .join_from(
        rate_events,
        jobs,
        (jobs.c.id == rate_events.c.job_id) & (jobs.c.claim == rate_events.c.claim),
    )
    .where(rate_events.c.limit_id == Param("limit_id"))
    .group_by(jobs.c.id, jobs.c.started_at)
)


def is_deadlocked(tx: Transaction, job: ClaimedJob, limit: Limit) -> bool:
    """Whether every slot's job waits for a job that needs a slot, and this one started last.

    Each waiting job stores an event. One from before the last of them started may be out of date.
    """
    limit_id = deadlock_id_of(limit.limit_id)
    rows = tx.rows(_IN_A_WAIT, limit_id=limit_id)
    last_start, last = max(((started, job_id) for job_id, started, _ in rows), default=(0, 0))
    blocked = {job_id for job_id, _, happened_at in rows if happened_at >= last_start}
    if job.id not in blocked:
        add(tx, limit_id, job)
    return job.id == last and len(blocked) >= limit.most


def jobs_of_run(tx: Transaction, run_id: int) -> list[int]:
    """Some of those that it and its children could start."""
    family = {run_id, *tx.column(_OPEN_CHILD_RUNS, id=run_id)}
    return [job_id for each in family for job_id in tx.column(_READY_OF_A_RUN, id=each)]


class Ahead(NamedTuple):
    ready: list[int]
    limits: set[Limit]  # of those that are blocked
    heads: set[int]  # of the sequences in which any must wait


def first_to_run(tx: Transaction, awaited: Collection[int]) -> Ahead:
    """Among these jobs, and those that they wait for."""
    ids, seen = set(awaited), set(awaited)
    ready: set[int] = set()
    limits: set[Limit] = set()
    heads: set[int] = set()
    while ids:
        waiting, parents, sequence_ids, rows = [], [], set(), tx.rows(_JOBS, ids=sorted(ids))
        fair = [row[0] for row in rows if row[1] == State.BLOCKED and row[3] is None]
        has_a_turn = set(OF_QUEUES.having(tx, fair))
        for job_id, state, stored, wait_list, options in rows:
            if state == State.WAITING:
                waiting.append(job_id)
            elif state == State.SCHEDULED:
                parents.append(job_id)  # if it is in a `gather`
            elif state == State.READY or job_id in has_a_turn:
                ready.add(job_id)
            elif wait_list == BEHIND_IN_SEQUENCE and (flow := flow_of(options)):
                sequence_ids.add(flow.sequence_id or "")
            else:
                limits.update(stored_limits(stored).each)
        heads.update(sequence_members.head_ids(tx, sequence_ids).values())
        ids = heads.union(tx.column(_PARENTS, ids=waiting) if waiting else ())
        ids = ids.union(children.awaited_by(tx, parents)) - seen
        seen |= ids
    ahead = wait_lists.first_jobs(tx, {limit.limit_id for limit in limits})
    ready.update(job.id for job in ahead if job.is_ready)
    return Ahead(sorted(ready), limits, heads)
