"""Which workers are alive: one row for each, renewed by its heartbeat."""

from collections.abc import Sequence

from msgspec import Struct, json
from sqlalchemy import delete, insert, null, select, update

from queuety.model.jobs.attempts import Outcome, Verdict
from queuety.model.jobs.faults import Fault
from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import State
from queuety.model.stored_json import decode_or
from queuety.model.times import SECOND, micros
from queuety.model.version import VERSION
from queuety.model.worker_problems import WorkerProblem
from queuety.store.db.transaction import Transaction
from queuety.store.jobs.claims import claims_of
from queuety.store.jobs.settlement import settle
from queuety.store.queues import is_stale
from queuety.store.sql.expressions import Blob, Param, hot, now
from queuety.store.sql.tables import force_index, in_state, jobs, workers


class Worker(Struct, frozen=True):
    id: int
    host: str
    pid: int
    queues: tuple[str, ...]
    stale_timeout: float


class SilentWorker(Struct, frozen=True, array_like=True):
    """A worker that has gone silent. With no heartbeat, it has claims but has no row."""

    id: int
    heartbeat_at: int | None
    stale_timeout: float | None


_is_it = workers.c.id == Param("id")

_BEAT = update(workers).where(_is_it).values(heartbeat_at=now, problems=Blob("problems"))
_RENEW = update(workers).where(_is_it).values(heartbeat_at=now)
_JOIN = insert(workers).values(
    {name: Param(name) for name in ("id", "host", "pid", "stale_after", "version")}
    | {"queues": Blob("queues"), "started_at": now, "heartbeat_at": now}
)
_LEAVE_UNSETTLED = update(workers).where(_is_it).values(heartbeat_at=0, unsettled=Blob("unsettled"))
_NOTE_UNSETTLED = hot(update(workers).where(_is_it).values(unsettled=Blob("unsettled")))
_LEAVE = delete(workers).where(_is_it)
_STALE = select(workers.c.id, workers.c.heartbeat_at, workers.c.stale_after // SECOND).where(
    is_stale
)
_ROWLESS = force_index(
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


def beat(tx: Transaction, worker: Worker, problems: Sequence[WorkerProblem] = ()) -> bool:
    """Renew the worker's row, or add it. Return whether it was there."""
    stored = json.encode(problems) if problems else None
    if not (was_there := bool(tx.execute(_BEAT, id=worker.id, problems=stored))):
        queues, stale_after = json.encode(worker.queues), micros(worker.stale_timeout)
        place = {"host": worker.host, "pid": worker.pid, "version": VERSION}
        tx.execute(_JOIN, id=worker.id, queues=queues, stale_after=stale_after, **place)
    return was_there


def renew(tx: Transaction, worker_id: int) -> None:
    """Set the time of the worker's heartbeat. Unlike `beat`, this never adds its row."""
    tx.send(_RENEW, id=worker_id)


def leave(
    tx: Transaction, worker_id: int, unsettled: Sequence[Outcome], refused: Sequence[Outcome] = ()
) -> None:
    """Settle these, give back whatever else the worker has claimed, and remove its row.

    The refused ones are kept without another try, for which a stopping worker has no time.
    """
    known = {(outcome.job_id, outcome.claim): outcome for outcome in unsettled}
    kept = {(outcome.job_id, outcome.claim): outcome for outcome in refused}
    claims = claims_of(tx, worker_id)
    outcomes = [known.get(it) or Outcome.given_back(*it) for it in claims if it not in kept]
    _settle_and_remove(tx, worker_id, outcomes, [kept[it] for it in kept if it in claims])


def note_unsettled(tx: Transaction, worker_id: int, outcomes: Sequence[Outcome]) -> None:
    """For whoever recovers the worker, if it dies before it has settled them."""
    if outcomes:
        tx.send(_NOTE_UNSETTLED, id=worker_id, unsettled=json.encode(outcomes))


def clear_unsettled(tx: Transaction, worker_id: int) -> None:
    tx.send(_NOTE_UNSETTLED, id=worker_id, unsettled=None)


def silent_workers(tx: Transaction) -> list[SilentWorker]:
    return tx.structs(SilentWorker, _STALE) + tx.structs(SilentWorker, _ROWLESS)


def recover(tx: Transaction, silent: SilentWorker) -> list[Change]:
    """Fail the attempts of a worker, unless its heartbeat has moved since it was found silent."""
    heartbeat_at, host, pid, unsettled = next(iter(tx.rows(_LOCK, id=silent.id)), [None] * 4)
    if heartbeat_at != silent.heartbeat_at:
        return []
    who = f"its worker (process {pid} on {host})" if host else "its worker"
    fault = Fault.worker_lost(f"{who} stopped sending heartbeats")
    known = {(it.job_id, it.claim): it for it in decode_or(unsettled, list[Outcome], [])}
    outcomes = [
        known.get(claim) or Outcome(*claim, Verdict.FAILED, fault=fault, has_hook=True)
        for claim in claims_of(tx, silent.id)
    ]
    return _settle_and_remove(tx, silent.id, outcomes)


def _settle_and_remove(
    tx: Transaction, worker_id: int, outcomes: Sequence[Outcome], kept: Sequence[Outcome] = ()
) -> list[Change]:
    """What cannot be stored now stays on the worker's row, for whoever recovers it."""
    changes, deferred, refused = settle(tx, outcomes)
    if left := [*deferred, *refused, *kept]:
        tx.execute(_LEAVE_UNSETTLED, id=worker_id, unsettled=json.encode(left))
    else:
        tx.execute(_LEAVE, id=worker_id)
    return changes
