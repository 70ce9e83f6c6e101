"""Where a job's or a run's output is kept, and which of it is theirs."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import select

from queuety.model.jobs.owners import OF_A_RUN
from queuety.model.jobs.states import LIVE
from queuety.model.output.owners import OutputOwner
from queuety.model.steps.flags import HAS_OUTPUT
from queuety.store.db.transaction import Transaction
from queuety.store.output.run_chunks import with_descendants
from queuety.store.sql.expressions import OneOf
from queuety.store.sql.tables import job_state, jobs, outputs, runs
from queuety.store.workflows.run_rows import is_over

_JOBS = select(jobs.c.id, job_state, jobs.c.step_flags, jobs.c.owner_kind, jobs.c.owner_id).where(
    OneOf(jobs.c.id, "ids")
)
_RUNS = select(runs.c.id, runs.c.root_id, runs.c.status, runs.c.finished_at).where(
    OneOf(runs.c.id, "ids")
)
_OUTPUTS = select(outputs.c.owner_id, outputs.c.id, outputs.c.last_number)
_OUTPUTS = _OUTPUTS.where(OneOf(outputs.c.owner_id, "ids"))


class Head(Struct, array_like=True):
    owner_id: int
    output_id: int
    last_number: int


class Scope(NamedTuple):
    has_ended: bool
    head: Head | None  # None until there is any output
    job_id: int | None = None
    run_ids: Collection[int] | None = None  # of a child run, and of its own children

    def includes(self, job_id: int, run_id: int | None) -> bool:
        return self.job_id in (None, job_id) and (self.run_ids is None or run_id in self.run_ids)


def of_one(tx: Transaction, owner: OutputOwner) -> Scope:
    if scope := of_all(tx, [owner]).get(owner):
        return scope
    raise owner.not_found()


def of_all(tx: Transaction, owners: Collection[OutputOwner]) -> dict[OutputOwner, Scope]:
    """Those that exist. For jobs that are no part of a run, this takes one round trip."""
    job_ids = [it.id for it in owners if it.kind == "job"]
    found_jobs = tx.ask(_JOBS, ids=job_ids) if job_ids else None
    heads = _heads(tx, job_ids)
    scopes, parts_of_runs = {}, {}
    for job_id, state, flags, kind, owner_id in found_jobs() if found_jobs else ():
        has_output = isinstance(flags, int) and flags & HAS_OUTPUT
        head = heads.get(job_id) if has_output else None
        scopes[OutputOwner("job", job_id)] = Scope(state not in LIVE, head, job_id)
        if has_output and kind in OF_A_RUN:
            parts_of_runs[OutputOwner("job", job_id)] = owner_id
    asked = {it.id for it in owners if it.kind == "run"}
    of_runs = _of_runs(tx, asked, {*parts_of_runs.values()})
    for job, run_id in parts_of_runs.items():
        if run_id in of_runs:
            scopes[job] = scopes[job]._replace(head=of_runs[run_id].head)
    return scopes | {OutputOwner("run", it): of_runs[it] for it in asked & of_runs.keys()}


def _of_runs(tx: Transaction, asked: set[int], of_jobs: set[int]) -> dict[int, Scope]:
    rows = tx.rows(_RUNS, ids=list(asked | of_jobs)) if asked or of_jobs else []
    owners = {it: OutputOwner("run", root_id or it).stored_id for it, root_id, _, _ in rows}
    heads = _heads(tx, list({*owners.values()}))
    return {
        run_id: Scope(
            is_over(status, finished_at),
            heads.get(owners[run_id]),
            run_ids=with_descendants(tx, run_id, root_id) if root_id and run_id in asked else None,
        )
        for run_id, root_id, status, finished_at in rows
    }


def _heads(tx: Transaction, owner_ids: list[int]) -> dict[int, Head]:
    rows = tx.structs(Head, _OUTPUTS, ids=owner_ids) if owner_ids else []
    return {it.owner_id: it for it in rows}
