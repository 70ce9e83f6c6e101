"""Queues, which exist only as a name on jobs and, while paused, as a row."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Select, delete, func, select

from queuety.model.jobs.states import State
from queuety.model.stored_json import decode_or
from queuety.store.db.transaction import Transaction
from queuety.store.flow import fair_queues
from queuety.store.sql.expressions import OneOf, Param, least, now
from queuety.store.sql.tables import (
    force_index,
    in_state,
    is_inactive,
    jobs,
    paused_queues,
    workers,
)

_FEW = 3  # queues, for which counting would save no round trip

is_stale = workers.c.heartbeat_at < now - workers.c.stale_after

_SERVED = select(workers.c.queues).where(~is_stale)
_PAUSED = select(paused_queues.c.queue)
_RESUME = delete(paused_queues).where(paused_queues.c.queue == Param("queue"))
_NEXT_READY = select(least(jobs.c.queue, in_state(State.READY), jobs.c.queue > Param("after")))
_NEXT_BLOCKED = force_index(
    "ready",
    select(jobs.c.queue)
    .where(in_state(State.BLOCKED), *is_inactive, jobs.c.queue > Param("after"))
    .order_by(jobs.c.queue)
    .limit(1),
)
_some_ready = force_index(
    "ready",
    select(jobs.c.queue)
    .where(in_state(State.READY), OneOf(jobs.c.queue, "queues"))
    .limit(Param("limit")),
).subquery()
_READY_COUNTS = select(_some_ready.c.queue, func.count()).group_by(_some_ready.c.queue)
_SCHEDULED = select(jobs.c.queue).where(in_state(State.SCHEDULED)).distinct()


def pause(tx: Transaction, queue: str) -> None:
    tx.execute(tx.engine.insert_if_absent(paused_queues, "queue"), queue=queue)


def resume(tx: Transaction, queue: str) -> None:
    tx.execute(_RESUME, queue=queue)
    tx.wakes_workers = True


def paused(tx: Transaction) -> set[str]:
    return set(tx.column(_PAUSED))


def served(tx: Transaction) -> set[str]:
    """The queues that workers name, unless those workers are taken for dead."""
    return {queue for queues in tx.column(_SERVED) for queue in decode_or(queues, list[str], [])}


def with_ready_jobs(tx: Transaction) -> list[str]:
    """Hops through the ready index from one queue to the next, however many jobs each has."""
    fair = fair_queues.with_jobs(tx, _hop(tx, _NEXT_BLOCKED)) if tx.may_have_fair_jobs else ()
    return sorted({*_hop(tx, _NEXT_READY), *fair})


def _hop(tx: Transaction, next_queue: Select[Any]) -> list[str]:
    found: list[str] = []
    while (queue := tx.scalar(next_queue, after=found[-1] if found else "")) is not None:
        found.append(queue)
    return found


def ready_counts(tx: Transaction, queues: Sequence[str], most: int) -> Iterator[tuple[str, int]]:
    """In order, the queues that may have ready jobs. Each has how many, or else `most`."""
    if len(queues) <= _FEW:
        yield from ((queue, most) for queue in queues)
        return
    # A count that reaches `most` may have missed any queue of its group, so groups are kept small.
    size = math.isqrt(len(queues))
    groups = [list(queues[at : at + size]) for at in range(0, len(queues), size)]
    for group, counts in zip(groups, _count_each(tx, groups, most), strict=True):
        if sum(counts.values()) >= most and len(group) > 1:
            singly = _count_each(tx, [[queue] for queue in group], most)
            counts = {queue: count for each in singly for queue, count in each.items()}
        yield from ((queue, counts[queue]) for queue in group if queue in counts)


def _count_each(tx: Transaction, groups: list[list[str]], most: int) -> list[dict[str, int]]:
    asked = [tx.ask(_READY_COUNTS, queues=group, limit=most) for group in groups]
    return [dict(answer()) for answer in asked]


def with_jobs_to_run(tx: Transaction) -> set[str]:
    return {*_hop(tx, _NEXT_READY), *_hop(tx, _NEXT_BLOCKED), *tx.column(_SCHEDULED)}
