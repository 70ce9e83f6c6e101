"""Storing a submission: its jobs, their unique keys, and what they wait for."""

from bisect import insort
from collections.abc import Iterable, Sequence
from functools import cache

from sqlalchemy import Insert, delete, select

from queuety.model.jobs.owners import Owner
from queuety.model.jobs.states import State
from queuety.model.jobs.submission import (
    JobSignal,
    JobSpec,
    NewBatch,
    NewRun,
    NewSignal,
    Receipt,
    Submission,
)
from queuety.model.options import dispatched_options
from queuety.store.db.transaction import Transaction
from queuety.store.flow import debounce
from queuety.store.jobs import (
    dependencies,
    stored_keys,
    transitions,
    unique_keys,
    unique_successors,
)
from queuety.store.jobs.insert_and_delete import insert_rows
from queuety.store.owners import batches
from queuety.store.sql.expressions import Blob, Param, hot
from queuety.store.sql.tables import jobs
from queuety.store.steps import calls, signals
from queuety.store.workflows import run_actions


def insert(tx: Transaction, submission: Submission) -> list[int]:
    """Return each job's id or, for a unique job with a live duplicate, the duplicate's."""
    if not submission.edges and not any(spec.unique_key or spec.after for spec in submission.jobs):
        return insert_rows(tx, submission.jobs)
    keys = stored_keys.choose(tx, submission.jobs)
    specs = debounce.with_last_payloads(tx, stored_keys.with_keys(submission.jobs, keys))
    parents = dependencies.lock_parents(tx, specs)
    keyed = {spec.unique_key: spec for spec in specs if spec.unique_key}
    debounced = {key: spec for key, spec in keyed.items() if spec.is_debounced}
    holders = unique_keys.reserve(tx, keyed.keys() - debounced.keys())
    holders |= debounce.replace_twins(tx, debounced)
    fresh = without_duplicates(specs, holders)
    if (position := unique_successors.position_in(specs, holders)) is not None:
        running = holders[specs[position].unique_key or ""]
        specs[position] = unique_successors.take_over(tx, specs[position], running)
        parents[running] = State.RUNNING
        insort(fresh, position)
    waiting_on = _count_waits(specs, submission.edges or (), parents)
    inserted = insert_rows(tx, [specs[at] for at in fresh], [waiting_on[at] for at in fresh])
    id_at = dict(zip(fresh, inserted, strict=True))
    taken = {key: job_id for at, job_id in id_at.items() if (key := specs[at].unique_key)}
    unique_keys.assign(tx, taken)
    keep_keys(tx, (specs[at] for at in fresh))
    edges = [(parent, job_id) for at, job_id in id_at.items() for parent in specs[at].after]
    inner_edges = [(id_at[first], id_at[follower]) for first, follower in submission.edges or ()]
    dependencies.link(tx, edges + inner_edges)
    # As if each had been added a moment before its parent was cancelled.
    behind_cancelled = {
        job_id: parent for parent, job_id in edges if parents[parent] is State.CANCELLED
    }
    transitions.cancel_waiting(tx, behind_cancelled)
    holders |= taken
    return [id_at.get(at) or holders[spec.unique_key or ""] for at, spec in enumerate(specs)]


def prepare_keys(tx: Transaction, submission: Submission) -> None:
    """See `unique_keys.prepare`."""
    keys = stored_keys.choose(tx, submission.jobs)
    unique_keys.prepare(tx, {keys.get(it, it) for it in submission.unique_keys})


def keep_keys(tx: Transaction, holders: Iterable[JobSpec]) -> None:
    """For new jobs that have been given their unique keys, and may have `unique_for`."""
    lengths = (
        (spec.unique_key, dispatched_options(spec.template.options).unique_for) for spec in holders
    )
    unique_keys.keep(tx, {key: length for key, length in lengths if key and length})


def without_duplicates(specs: Sequence[JobSpec], holders: dict[str, int]) -> list[int]:
    """The positions of the jobs whose key neither a stored job nor an earlier one here has."""
    seen = set(holders)
    fresh = []
    for position, spec in enumerate(specs):
        if spec.unique_key not in seen:
            fresh.append(position)
        if spec.unique_key:
            seen.add(spec.unique_key)
    return fresh


def _count_waits(
    specs: Sequence[JobSpec], edges: Sequence[tuple[int, int]], parents: dict[int, State]
) -> list[int]:
    waits = [sum(parents[parent] is not State.COMPLETED for parent in spec.after) for spec in specs]
    for _, follower in edges:
        waits[follower] += 1
    return waits


_has_id = jobs.c.id == Param("id")

_CREATED_AT = hot(select(jobs.c.created_at).where(_has_id))
_REMOVE = delete(jobs).where(_has_id)
_NUMBERS = "niceness max_attempts resolved waiting_on unique_until_start created_at available_at"


def store_once(tx: Transaction, submission: Submission, receipt: Receipt) -> list[int]:
    """A debounced job is stored again, since its twin's row cannot tell which payload it has."""
    if receipt.job_id and not submission.jobs[0].is_debounced and _was_committed(tx, receipt):
        return [receipt.job_id]
    (job_id,) = insert(tx, submission)
    receipt.job_id, receipt.created_at = job_id, creation_time(tx, job_id)
    return [job_id]


def creation_time(tx: Transaction, job_id: int) -> int | None:
    created_at: int | None = tx.scalar(_CREATED_AT, id=job_id)
    return created_at


def _was_committed(tx: Transaction, receipt: Receipt) -> bool:
    # The earlier commit may still be on its way. An insert of the same id waits for its outcome.
    insert = _placeholder(tx.engine.insert_if_absent(jobs, "id"))
    tx.execute(insert, id=receipt.job_id, name="", payload=b"{}")
    if (created_at := tx.scalar(_CREATED_AT, id=receipt.job_id)) == 0:
        tx.execute(_REMOVE, id=receipt.job_id)
    return bool(created_at == receipt.created_at)


@cache
def _placeholder(insert: Insert) -> Insert:
    names = {"queue": Param("name"), "handler": Param("name"), "payload": Blob("payload")}
    return insert.values(
        dict.fromkeys(_NUMBERS.split(), 0) | {"state": State.CANCELLED.value} | names
    )


def store(tx: Transaction, submission: Submission) -> list[int]:
    match new := submission.target:
        case NewRun():
            return [run_actions.start(tx, new)]
        case NewSignal():
            return [new.run_id] if run_actions.signal(tx, new) else []
        case JobSignal():
            return [new.job_id] if signals.send(tx, new) else []
        case NewBatch():
            batch_id = batches.add(tx, new.plan, len(submission.jobs))
            for job in submission.jobs:
                job.owner_kind, job.owner_id = Owner.BATCH, batch_id
            insert(tx, submission)
            return [batch_id]
    if not submission.spawning:
        return insert(tx, submission)
    new_ids = tx.new_job_ids = list[int]()
    ids = insert(tx, submission)
    tx.new_job_ids = None
    calls.adopt(tx, submission.spawning, ids, new_ids)
    return ids
