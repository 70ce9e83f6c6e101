"""The workers, as people read them, and what each is running."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from msgspec import json
from sqlalchemy import select

from queuety.model.statuses import State
from queuety.model.times import SECOND, from_stored
from queuety.store.queues import is_stale
from queuety.store.sql import now
from queuety.store.tables import in_state, jobs, through, workers
from queuety.store.transaction import Transaction

_WORKERS = select(
    *(workers.c[name] for name in ("id", "host", "pid", "queues", "started_at", "heartbeat_at")),
    is_stale,
)
_RUNNING = through(
    "ready",
    select(jobs.c.worker_id, jobs.c.id, jobs.c.handler, now - jobs.c.started_at).where(
        in_state(State.RUNNING)
    ),
)


class RunningJob(NamedTuple):
    id: int
    handler: str
    seconds: float  # since it was claimed


@dataclass(frozen=True)
class WorkerRecord:
    host: str
    pid: int
    is_alive: bool
    queues: list[str]  # none for a `drain()` of every queue
    started_at: datetime
    heartbeat_at: datetime
    jobs: list[RunningJob]  # the longest running first


def every(tx: Transaction) -> list[WorkerRecord]:
    held: dict[int, list[RunningJob]] = defaultdict(list)
    for worker_id, job_id, handler, age in sorted(tx.rows(_RUNNING), key=lambda it: -it[3]):
        held[worker_id].append(RunningJob(job_id, handler, int(age) / SECOND))
    found = [
        WorkerRecord(
            host,
            pid,
            not stale,
            json.decode(queues),
            from_stored(started_at),
            from_stored(heartbeat_at),
            held[it],
        )
        for it, host, pid, queues, started_at, heartbeat_at, stale in tx.rows(_WORKERS)
    ]
    return sorted(found, key=lambda worker: (worker.host, worker.pid))
