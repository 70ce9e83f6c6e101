"""The row that a stream's chunks and the artifacts belong to, whose lock orders the chunks.

Each job with output has one. The jobs of a workflow run keep only their own state there, and put
their chunks and artifacts under another, which belongs to the run that heads their family.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct
from sqlalchemy import select, update

from queuety.model.jobs.owners import OF_A_RUN, Owner
from queuety.model.output.owners import OutputOwner
from queuety.model.steps.flags import HAS_OUTPUT
from queuety.model.stored_json import decode_or, encode_over
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.output import removal
from queuety.store.sql.expressions import Blob, OneOf, Param, hot
from queuety.store.sql.tables import outputs
from queuety.store.steps import job_rows
from queuety.store.workflows.run_rows import ROOT_IDS

_of_owners = OneOf(outputs.c.owner_id, "ids")
_LOCK = hot(select(*outputs.c).where(_of_owners).with_for_update(skip_locked=True))
_EXISTING = select(outputs.c.owner_id).where(_of_owners)
_SAVE = hot(
    update(outputs)
    .where(outputs.c.id == Param("id"))
    .values(last_number=Param("last_number"), state=Blob("state"))
)


class LockedJob(Protocol):
    id: int
    handler: str
    owner_kind: Owner | None
    owner_id: int | None
    owner_part: int | None
    step_flags: int | None


class OutputState(Struct, omit_defaults=True):
    """Of one job. The names of these fields are stored."""

    claim: int = 0
    last_write: int = 0  # under that claim
    open_sources: dict[int, int] = {}  # each with a number that none of its chunks is below
    chunks: int = 0
    size: int = 0  # of those
    root_run: int | None = None


class OutputRow(Struct, array_like=True):
    id: int
    owner_id: int
    last_number: int
    stored_state: bytes | None


class LockedOutput(NamedTuple):
    job: LockedJob
    own: OutputRow
    stream: OutputRow  # the same, unless the job is part of a run
    state: OutputState

    @property
    def run_id(self) -> int | None:
        return _run_of(self.job)


def lock(tx: Transaction, jobs: Sequence[LockedJob]) -> dict[int, LockedOutput]:
    """By job, adding any that is missing. One is left out if another transaction is in its way."""
    if new := [it for it in jobs if not (it.step_flags or 0) & HAS_OUTPUT]:
        removal.detach(tx, [it.id for it in new])  # after a TRUNCATE, a new job may have an old id
        _add(tx, [it.id for it in new])
        job_rows.keep_from_old_workers(tx, new, HAS_OUTPUT)
        for job in new:
            job.step_flags = (job.step_flags or 0) | HAS_OUTPUT
    own = _lock_or_add(tx, {it.id for it in jobs})
    states = {
        it: decode_or(row.stored_state, OutputState, OutputState()) for it, row in own.items()
    }
    _find_root_runs(tx, [(it, states[it.id]) for it in jobs if it.id in states])
    owners = {it: _stream_owner(it, state) for it, state in states.items()}
    rows = own | _lock_or_add(tx, {*owners.values()} - own.keys())
    return {
        job.id: LockedOutput(job, own[job.id], rows[owners[job.id]], states[job.id])
        for job in jobs
        if owners.get(job.id) in rows
    }


def lock_of_run(tx: Transaction, root_id: int) -> OutputRow | None:
    """None if its family has no output."""
    owner_id = OutputOwner("run", root_id).stored_id
    if not tx.rows(_EXISTING, ids=[owner_id]):
        return None
    if not (row := _lock(tx, {owner_id}).get(owner_id)):
        raise Busy
    return row


def save(tx: Transaction, changed: Collection[LockedOutput]) -> None:
    for it in changed:
        it.own.stored_state = encode_over(it.state, it.own.stored_state)
    save_rows(tx, {row.id: row for it in changed for row in (it.own, it.stream)}.values())


def save_rows(tx: Transaction, rows: Iterable[OutputRow]) -> None:
    each = [{"id": it.id, "state": it.stored_state, "last_number": it.last_number} for it in rows]
    if each:
        tx.engine.update_each(tx, _SAVE, each)


def _run_of(job: LockedJob) -> int | None:
    return job.owner_id if job.owner_kind in OF_A_RUN else None


def _stream_owner(job_id: int, state: OutputState) -> int:
    return OutputOwner("run", state.root_run).stored_id if state.root_run else job_id


def _find_root_runs(tx: Transaction, jobs: Sequence[tuple[LockedJob, OutputState]]) -> None:
    unknown = [(it, state) for job, state in jobs if not state.root_run and (it := _run_of(job))]
    if unknown:
        roots = dict(tx.rows(ROOT_IDS, ids=list({run_id for run_id, _ in unknown})))
        for run_id, state in unknown:
            state.root_run = roots.get(run_id)
        # Before any lock: in a caller's transaction on MySQL, a miss would lock out other rows.
        _add_missing(tx, {OutputOwner("run", it).stored_id for it in roots.values()})


def _lock_or_add(tx: Transaction, owners: set[int]) -> dict[int, OutputRow]:
    found = _lock(tx, owners)
    return found | _lock(tx, _add_missing(tx, owners - found.keys()))


def _lock(tx: Transaction, owners: set[int]) -> dict[int, OutputRow]:
    rows = tx.structs(OutputRow, _LOCK, ids=list(owners)) if owners else []
    return {it.owner_id: it for it in rows}


def _add_missing(tx: Transaction, owners: set[int]) -> set[int]:
    missing = owners and owners.difference(tx.column(_EXISTING, ids=list(owners)))
    _add(tx, missing)
    return missing


def _add(tx: Transaction, owners: Iterable[int]) -> None:
    add = tx.engine.insert_if_absent(outputs, "owner_id")
    tx.execute_many(add, ({"owner_id": it} for it in sorted(owners)))
