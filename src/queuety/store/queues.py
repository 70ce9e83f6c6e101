"""Queues, which exist only as a name on jobs and, while paused, as a row."""

from sqlalchemy import delete, func, select

from queuety.model.statuses import State
from queuety.store.sql import Param
from queuety.store.tables import in_state, jobs, paused_queues
from queuety.store.transaction import Transaction

_PAUSED = select(paused_queues.c.queue)
_RESUME = delete(paused_queues).where(paused_queues.c.queue == Param("queue"))
_NEXT_READY = select(func.min(jobs.c.queue)).where(
    in_state(State.READY), jobs.c.queue > Param("after")
)
_SCHEDULED = select(jobs.c.queue).where(in_state(State.SCHEDULED)).distinct()


def pause(tx: Transaction, queue: str) -> None:
    tx.execute(tx.engine.insert_if_absent(paused_queues, "queue"), queue=queue)


def resume(tx: Transaction, queue: str) -> None:
    tx.execute(_RESUME, queue=queue)
    tx.has_news = True


def paused(tx: Transaction) -> set[str]:
    return set(tx.column(_PAUSED))


def with_ready_jobs(tx: Transaction) -> list[str]:
    """Hops through the ready index from one queue to the next, however many jobs each has."""
    found: list[str] = []
    while (queue := tx.scalar(_NEXT_READY, after=found[-1] if found else "")) is not None:
        found.append(queue)
    return found


def with_jobs_to_run(tx: Transaction) -> set[str]:
    return {*with_ready_jobs(tx), *tx.column(_SCHEDULED)}
