"""Replacing a debounced job that has not started, its *twin*, with a later dispatch.

The twin holds a unique key until a claim takes it. A dispatch locks that key and then the twin, so
either the claim comes first and the dispatch makes a follow-up, or the claim finds the new payload.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import asdict, replace
from sqlalchemy import select, update

from queuety.model.flow.rules import flow_of
from queuety.model.jobs.old_workers import as_stored
from queuety.model.jobs.state_machine import Change, StoredJob
from queuety.model.jobs.states import LIVE, State
from queuety.model.jobs.submission import JobSpec
from queuety.model.options import dispatched_options
from queuety.model.times import SECOND, to_stored
from queuety.store.db.transaction import Transaction
from queuety.store.flow import deadlines
from queuety.store.jobs import locks, unique_keys
from queuety.store.jobs.insert_and_delete import encrypted
from queuety.store.jobs.transitions import transition
from queuety.store.sql.expressions import Blob, OneOf, Param, now
from queuety.store.sql.tables import TEMPLATE_COLUMNS, jobs

_BYTES = ("options", "limits", "payload")

# A locking read, since the snapshot of a caller's transaction may not have them.
_AGES = (
    select(jobs.c.id, now - jobs.c.created_at, jobs.c.niceness)
    .where(OneOf(jobs.c.id, "ids"))
    .with_for_update()
)
_REPLACE = (
    update(jobs)
    .where(jobs.c.id == Param("id"))
    .values({it: Blob(it) if it in _BYTES else Param(it) for it in (*TEMPLATE_COLUMNS, "payload")})
)


def with_last_payloads(tx: Transaction, specs: Sequence[JobSpec]) -> list[JobSpec]:
    """Of several with one key, each becomes the last. None starts before its debounce is over."""
    last = {spec.unique_key: spec for spec in specs if spec.is_debounced}
    for key, spec in last.items():
        if spec.at:
            delay = max(spec.delay, (to_stored(spec.at) - tx.now()) / SECOND)
            last[key] = replace(spec, at=None, delay=delay)
    return [last.get(spec.unique_key, spec) for spec in specs]


def replace_twins(tx: Transaction, by_key: Mapping[str, JobSpec]) -> dict[str, int]:
    """Return the twins' ids. The other keys are taken, to be `assign`ed to new jobs."""
    if not by_key:
        return {}
    holders = unique_keys.lock_all(tx, by_key)
    found = [job for job in locks.wait_for_jobs(tx, holders.values()) if job.state in LIVE]
    found = [job for job in found if holders.get(job.unique_key or "") == job.id]
    # A runner is only checking the options of such a job, but it may be that of the old payload.
    unique_keys.forget(tx, [job.id for job in found if job.state is State.RUNNING])
    twins = {job.unique_key or "": job for job in found if job.state is not State.RUNNING}
    if twins:
        _replace(tx, [(job, by_key[key]) for key, job in twins.items()])
    return {key: job.id for key, job in twins.items()}


def _replace(tx: Transaction, pairs: Sequence[tuple[StoredJob, JobSpec]]) -> None:
    rows = tx.rows(_AGES, ids=[job.id for job, _ in pairs])
    stored = {job_id: (age / SECOND, -niceness) for job_id, age, niceness in rows}
    changes = []
    for job, spec in pairs:
        (age, priority), new = stored[job.id], spec.template
        wait = _wait(spec, age)
        is_alike = (job.queue, priority, job.limits) == (new.queue, new.priority, new.limits)
        is_alike &= flow_of(job.options) == flow_of(new.options)
        if wait or not is_alike or job.state is State.SCHEDULED:  # or else it keeps its place
            state = State.WAITING if job.state is State.WAITING else State.SCHEDULED
            changes.append(Change(job, state, wait=wait))
    transition(tx, changes)
    specs = zip(pairs, encrypted(tx, [spec for _, spec in pairs]), strict=True)
    tx.execute_many(_REPLACE, (_columns(spec) | {"id": job.id} for (job, _), spec in specs))
    expiring = (job for job, spec in pairs if dispatched_options(spec.template.options).expires)
    if ids := [job.id for job in expiring]:
        deadlines.restart(tx, ids, no_sooner_than=tx.now())


def _wait(spec: JobSpec, age: float) -> float:
    options = dispatched_options(spec.template.options)
    has_own_delay = spec.delay > (options.debounce or 0.0)
    if has_own_delay or options.debounce_max_wait is None:
        return spec.delay
    return max(min(spec.delay, options.debounce_max_wait - age), 0.0)


def _columns(spec: JobSpec) -> dict[str, object]:
    template = as_stored(spec.template, spec.payload)
    converted = {"niceness": -template.priority, "resolved": int(template.resolved)}
    return asdict(template) | converted | {"payload": spec.payload}
