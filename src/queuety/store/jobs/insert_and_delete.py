"""The rows of the jobs table: adding and removing them."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

from msgspec.structs import asdict, replace
from sqlalchemy import delete

from queuety.model.flow.rules import Flow, flow_of
from queuety.model.jobs.encrypted_options import encrypted_template
from queuety.model.jobs.old_workers import as_stored
from queuety.model.jobs.owners import INTERNAL
from queuety.model.jobs.states import State
from queuety.model.jobs.submission import JobSpec
from queuety.model.times import micros, to_stored
from queuety.store.db.transaction import Transaction
from queuety.store.flow import job_events
from queuety.store.jobs.ready import BEHIND, IN_A_LINE, StateColumns, ready_columns
from queuety.store.sql.expressions import OneOf
from queuety.store.sql.insert_format import FIELDS, JobRow, job_row
from queuety.store.sql.tables import dependencies, failures, jobs

_SCHEDULED, _WAITING = State.SCHEDULED.value, State.WAITING.value

_IN_THE_ROW = (
    *("template", "owner_kind", "owner_id", "owner_part"),
    *("delay", "at", "unique_key", "unique_until_start"),
)
_values_in_the_row = attrgetter(*_IN_THE_ROW)
_state_of = itemgetter(*map(FIELDS.index, StateColumns._fields))

_REMOVE = delete(jobs).where(OneOf(jobs.c.id, "ids"))
_REMOVE_HISTORY = (
    delete(failures).where(OneOf(failures.c.job_id, "ids")),
    delete(dependencies).where(OneOf(dependencies.c.job_id, "ids")),
)


def insert_rows(
    tx: Transaction, specs: Sequence[JobSpec], waiting_on: Sequence[int] = ()
) -> list[int]:
    """`waiting_on` has the number of each job's unfinished parents, unless none has any."""
    specs = encrypted(tx, specs)
    flows = {
        at: flow
        for at, spec in enumerate(specs)
        if spec.template.options and (flow := flow_of(spec.template.options))
    }
    rows = _rows_of(tx, specs, waiting_on, _behind_in_sequence(flows))
    if not flows:
        return _insert(tx, rows, specs)
    in_line = [at for at in flows if _state_of(rows[at]) == IN_A_LINE]
    add_flows = job_events.ask_to_add(tx, specs, flows, in_line)
    add_flows(ids := _insert(tx, rows, specs))
    return ids


def send_rows(tx: Transaction, specs: Sequence[JobSpec]) -> None:
    """Insert jobs whose ids are not needed."""
    if len(specs) == 1 and not flow_of(specs[0].template.options):
        specs = encrypted(tx, specs)
        tx.engine.send_job(tx, _rows_of(tx, specs)[0], specs[0].payload)
    elif specs:
        insert_rows(tx, specs)


def encrypted(tx: Transaction, specs: Sequence[JobSpec]) -> Sequence[JobSpec]:
    """A hook's copies are encrypted one by one, and a delivery's payload has no users' data."""
    if not (keyring := tx.keyring):
        return specs
    return [
        replace(
            it,
            template=encrypted_template(it.template, keyring),
            payload=it.payload if it.owner_kind in INTERNAL else keyring.encrypt(it.payload),
        )
        for it in specs
    ]


def remove_jobs(tx: Transaction, ids: list[int]) -> None:
    """Other jobs keep these in their `depends_on`, as a record of what they waited for."""
    if ids:
        remove_history(tx, ids)
        tx.execute(_REMOVE, ids=ids)


def remove_history(tx: Transaction, ids: list[int]) -> None:
    """Their failures, and what they waited for."""
    for statement in _REMOVE_HISTORY if ids else ():
        tx.execute(statement, ids=ids)


def _insert(tx: Transaction, rows: Sequence[JobRow], specs: Sequence[JobSpec]) -> list[int]:
    if len(specs) == 1:
        ids = [tx.engine.insert_job(tx, rows[0], specs[0].payload)]
    else:
        ids = tx.engine.insert_jobs(tx, rows, [spec.payload for spec in specs])
    if tx.new_job_ids is not None:
        tx.new_job_ids += ids
    return ids


def _behind_in_sequence(flows: Mapping[int, Flow]) -> set[int]:
    """All but the first of each sequence. They are stored blocked, which saves a claim the work."""
    members = {at: flow.sequence_id for at, flow in flows.items() if flow.sequence_id}
    return members.keys() - {it: at for at, it in reversed(members.items())}.values()


def _rows_of(
    tx: Transaction,
    specs: Sequence[JobSpec],
    waiting_on: Sequence[int] = (),
    behind: Collection[int] = (),
) -> list[JobRow]:
    """Worked out once for each run of jobs that differ only in their payloads."""
    specs = [
        spec
        if (it := as_stored(spec.template, spec.payload)) is spec.template
        or spec.owner_kind in INTERNAL  # which a worker knows by their owner, not their name
        else replace(spec, template=it)
        for spec in specs
    ]
    if len(specs) == 1 and not waiting_on:
        runs = [(specs[0], 0, 1)]
    elif waiting_on or behind:
        runs = [(spec, n, 1) for spec, n in zip(specs, waiting_on or [0] * len(specs), strict=True)]
    else:
        alike = (list(run) for _, run in groupby(specs, _values_in_the_row))
        runs = [(run[0], 0, len(run)) for run in alike]
    tx.wakes_workers |= not tx.uncommitted
    rows: list[JobRow] = []
    for spec, parents, count in runs:
        if tx.uncommitted:
            # The transaction counts as one more parent, or the last real one would free the job.
            parents, state = parents + bool(parents), StateColumns(_WAITING, tx.uncommitted)
        elif parents or spec.delay or spec.at:
            state = StateColumns(_WAITING if parents else _SCHEDULED, None)
        elif len(rows) in behind:
            state = BEHIND
        else:
            state = ready_columns(spec.template.queue, spec.template.limits, spec.template.options)
        rows += [_row(_values_in_the_row(spec), parents, state)] * count
    return rows


@lru_cache(maxsize=4096)
def _row(values: tuple[Any, ...], waiting_on: int, state: StateColumns) -> JobRow:
    spec = dict(zip(_IN_THE_ROW, values, strict=True))
    template, at = spec["template"], spec["at"]
    converted = {
        "niceness": -template.priority,
        "resolved": int(template.resolved),
        "waiting_on": waiting_on,
        "unique_until_start": int(spec["unique_until_start"]),
        "owner_kind": spec["owner_kind"] and spec["owner_kind"].value,
        "at": at and to_stored(at),
        "delay": micros(spec["delay"]),
    }
    return job_row(asdict(template) | spec | state._asdict() | converted)
