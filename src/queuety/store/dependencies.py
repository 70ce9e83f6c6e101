"""Jobs that wait for other jobs. Each counts its unfinished parents in `waiting_on`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import case, insert, select, update

from queuety.model.changes import Change, on_request
from queuety.model.errors import JobNotFound
from queuety.model.statuses import State
from queuety.model.submission import JobSpec
from queuety.store.rows import lock_jobs
from queuety.store.sql import OneOf, Param, now
from queuety.store.tables import dependencies, in_state, jobs
from queuety.store.transaction import Transaction

_PARENTS = (
    select(jobs.c.id, jobs.c.state)
    .where(OneOf(jobs.c.id, "ids"))
    .order_by(jobs.c.id)
    .with_for_update(read=True)
)
_LINK = insert(dependencies).values(parent_id=Param("parent_id"), job_id=Param("job_id"))
_DEPENDENTS = select(dependencies.c.job_id).where(OneOf(dependencies.c.parent_id, "ids"))
_is_freed = in_state(State.WAITING) & (jobs.c.waiting_on == Param("completed"))
_freed_state = case((jobs.c.available_at > now, State.SCHEDULED.value), else_=State.READY.value)
_COUNT_DOWN = (
    update(jobs)
    .where(OneOf(jobs.c.id, "ids"))
    .ordered_values(
        ("state", case((_is_freed, _freed_state), else_=jobs.c.state)),
        ("waiting_on", jobs.c.waiting_on - Param("completed")),
    )
)


def lock_parents(tx: Transaction, specs: Sequence[JobSpec]) -> dict[int, State]:
    """The states of the jobs to be waited for. None can end before the new edges are visible."""
    wanted = sorted({parent for spec in specs for parent in spec.after})
    found = tx.rows(_PARENTS, ids=wanted) if wanted else []
    parents = {parent: State(state) for parent, state in found}
    for parent in wanted:
        if parent not in parents:
            raise JobNotFound(parent)
    return parents


def link(tx: Transaction, edges: Iterable[tuple[int, int]]) -> None:
    unique_edges = sorted(set(edges))
    tx.execute_many(_LINK, ({"parent_id": one, "job_id": other} for one, other in unique_edges))


def release_dependents(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    completed = [change.job.id for change in changes if change.state is State.COMPLETED]
    by_count: dict[int, list[int]] = defaultdict(list)
    for job_id, count in Counter(_dependents_of(tx, completed)).items():
        by_count[count].append(job_id)
    tx.execute_many(_COUNT_DOWN, ({"ids": ids, "completed": n} for n, ids in by_count.items()))
    return ()


def cancel_dependents(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    never_to_complete = [
        change.job.id
        for change in changes
        if change.state in (State.CANCELLED, State.DELETED)
        and change.job.state is not State.COMPLETED
    ]
    return cancellations(tx, _dependents_of(tx, never_to_complete))


def cancellations(tx: Transaction, waiting: list[int]) -> list[Change]:
    stranded = [job for job in lock_jobs(tx, waiting) if job.state is not State.CANCELLED]
    return [on_request(job, State.CANCELLED) for job in stranded]


def _dependents_of(tx: Transaction, parents: list[int]) -> list[int]:
    return tx.column(_DEPENDENTS, ids=parents) if parents else []
