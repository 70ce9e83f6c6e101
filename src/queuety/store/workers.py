"""Which workers are alive: one row for each, renewed by its heartbeat."""

from collections.abc import Sequence

from msgspec import Struct, json
from sqlalchemy import delete, insert, null, select, update

from queuety.model.attempts import Outcome, Verdict
from queuety.model.changes import Change
from queuety.model.faults import Fault
from queuety.model.statuses import State
from queuety.model.times import SECOND, micros
from queuety.store.claims import held_by
from queuety.store.queues import is_stale
from queuety.store.settlement import settle
from queuety.store.sql import Blob, Param, now
from queuety.store.tables import in_state, jobs, through, workers
from queuety.store.transaction import Transaction


class Worker(Struct, frozen=True):
    id: int
    host: str
    pid: int
    queues: tuple[str, ...]
    stale_timeout: float


class Suspect(Struct, frozen=True, array_like=True):
    """A worker that has gone silent. With no heartbeat, it holds jobs but has no row."""

    id: int
    heartbeat_at: int | None
    stale_timeout: float | None


_is_it = workers.c.id == Param("id")

_BEAT = update(workers).where(_is_it).values(heartbeat_at=now, unsettled=null())
_JOIN = insert(workers).values(
    {name: Param(name) for name in ("id", "host", "pid", "stale_after")}
    | {"queues": Blob("queues"), "started_at": now, "heartbeat_at": now}
)
_BEQUEATH = update(workers).where(_is_it).values(heartbeat_at=0, unsettled=Blob("unsettled"))
_LEAVE = delete(workers).where(_is_it)
_STALE = select(workers.c.id, workers.c.heartbeat_at, workers.c.stale_after // SECOND).where(
    is_stale
)
_ROWLESS = through(
    "ready",
    select(jobs.c.worker_id, null(), null())
    .where(in_state(State.RUNNING), jobs.c.worker_id.not_in(select(workers.c.id)))
    .distinct(),
)
_LOCK = (
    select(workers.c.heartbeat_at, workers.c.host, workers.c.pid, workers.c.unsettled)
    .where(_is_it)
    .with_for_update()
)


def beat(tx: Transaction, worker: Worker) -> bool:
    """Renew the worker's row, or add it. Return whether it was there."""
    if not (was_there := bool(tx.execute(_BEAT, id=worker.id))):
        queues, stale_after = json.encode(worker.queues), micros(worker.stale_timeout)
        place = {"host": worker.host, "pid": worker.pid}
        tx.execute(_JOIN, id=worker.id, queues=queues, stale_after=stale_after, **place)
    return was_there


def leave(tx: Transaction, worker_id: int, unsettled: Sequence[Outcome]) -> None:
    """Settle these, give back whatever else the worker holds, and remove its row."""
    known = {(outcome.job_id, outcome.claim): outcome for outcome in unsettled}
    _wind_up(
        tx, worker_id, [known.get(it) or Outcome.given_back(*it) for it in held_by(tx, worker_id)]
    )


def suspects(tx: Transaction) -> list[Suspect]:
    return tx.structs(Suspect, _STALE) + tx.structs(Suspect, _ROWLESS)


def recover(tx: Transaction, suspect: Suspect) -> list[Change]:
    """Fail the attempts of a worker, unless its heartbeat has moved since it became a suspect."""
    heartbeat_at, host, pid, unsettled = next(iter(tx.rows(_LOCK, id=suspect.id)), [None] * 4)
    if heartbeat_at != suspect.heartbeat_at:
        return []
    who = f"its worker (process {pid} on {host})" if host else "its worker"
    fault = Fault.worker_lost(f"{who} stopped sending heartbeats")
    known = {(it.job_id, it.claim): it for it in json.decode(unsettled or "[]", type=list[Outcome])}
    outcomes = [
        known.get(claim) or Outcome(*claim, Verdict.FAILED, fault=fault, has_hook=True)
        for claim in held_by(tx, suspect.id)
    ]
    return _wind_up(tx, suspect.id, outcomes)


def _wind_up(tx: Transaction, worker_id: int, outcomes: Sequence[Outcome]) -> list[Change]:
    """What a caller's transaction is in the way of stays on the row, for whoever recovers it."""
    changes, deferred = settle(tx, outcomes)
    if deferred:
        tx.execute(_BEQUEATH, id=worker_id, unsettled=json.encode(deferred))
    else:
        tx.execute(_LEAVE, id=worker_id)
    return changes
