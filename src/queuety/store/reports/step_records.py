"""Reading a job's steps, its parent and its children for people."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast

from msgspec import Struct
from sqlalchemy import case, func, select

from queuety.model.errors import JobNotFound, UnreadableRow
from queuety.model.jobs.shown_values import shown_value
from queuety.model.jobs.states import OPEN, State
from queuety.model.steps.entries import Entry, Kind, Stage, wait_id_of
from queuety.model.steps.flags import HAS_CHECKPOINTS
from queuety.model.steps.records import StepRecord
from queuety.model.steps.waits import stored_wait
from queuety.model.stored_json import decode
from queuety.model.times import from_stored, if_stored
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import Param, now
from queuety.store.sql.tables import LAST_ID, checkpoints, children, has_flag, job_state, jobs
from queuety.store.steps.children import Relation
from queuety.store.steps.step_rows import ENDINGS

_row, _link = checkpoints.c, children.c
_fits = func.length(_row.result) <= Param("most_bytes")

_JOB = select(job_state, has_flag(HAS_CHECKPOINTS), now).where(jobs.c.id == Param("id"))
_WAIT = select(jobs.c.current_wait).where(jobs.c.id == Param("id"))
_of_job = select(
    _row.id,
    _row.started_at,
    _row.finished_at,
    _row.entry,
    func.length(_row.result),
    case((_fits, _row.result)),
).where(_row.job_id == Param("id"))
_NEWEST = _of_job.order_by(_row.id.desc()).limit(Param("limit"))
_FIRST = _of_job.order_by(_row.id).limit(1)
_PARENT = select(_link.parent_id).where(
    _link.job_id == Param("id"), _link.relation != Relation.GATHERED.value
)
_CHILDREN = (
    select(_link.job_id)
    .where(_link.parent_id == Param("id"))
    .order_by(_link.job_id)
    .limit(Param("limit"))
)


class _Row(Struct, array_like=True):
    id: int
    started_at: int
    finished_at: int
    entry: bytes
    size: int | None
    result: bytes | None


class Step(NamedTuple):
    first: _Row
    last: _Row
    entry: Entry


class Steps(NamedTuple):
    records: list[StepRecord]
    has_earlier: bool


def steps_of(tx: Transaction, job_id: int) -> list[StepRecord]:
    return latest_steps(tx, job_id, LAST_ID - 1, None).records


def latest_steps(tx: Transaction, job_id: int, limit: int, most_bytes: int | None) -> Steps:
    """From so many checkpoints. With `most_bytes`, without larger results or those of children."""
    if not (found := tx.rows(_JOB, id=job_id)):
        raise JobNotFound(job_id)
    ((state, has_any, clock),) = found
    asked = {"id": job_id, "most_bytes": LAST_ID if most_bytes is None else most_bytes}
    rows = tx.structs(_Row, _NEWEST, limit=limit + 1, **asked) if has_any else []
    first = tx.structs(_Row, _FIRST, **asked) if len(rows) > limit else rows[-1:]
    restarts = sum(entry_of(tx, it).restarts for it in first)
    steps = by_name(tx, rows[:limit][::-1])
    has_results = most_bytes is None and any(it.entry.answers for it in steps.values())
    results = _results_of_children(tx, job_id) if has_results else None
    records = [_record(tx, it, State(state), clock, restarts, results) for it in steps.values()]
    return Steps(records, len(rows) > limit)


def awaited_signals(tx: Transaction, job_id: int) -> dict[str, str]:
    """By name, each with the id of its wait."""
    stored = tx.scalar(_WAIT, id=job_id)
    waits = stored_wait(stored).signals if stored else []
    return {name: it.wait_id for it in waits for name in it.names}


def parent_of(tx: Transaction, job_id: int) -> int | None:
    parent: int | None = tx.scalar(_PARENT, id=job_id)
    return parent


def children_of(tx: Transaction, job_id: int, limit: int) -> list[int]:
    return tx.column(_CHILDREN, id=job_id, limit=limit)


def entry_of(tx: Transaction, row: _Row) -> Entry:
    """One that cannot be read says why."""
    try:
        return decode(tx.keyring.decrypt(row.entry), Entry, "it")
    except UnreadableRow as error:
        return Entry(Kind.STEP, f"({error})", f"#{row.id}", stage=Stage.FAILED)


def by_name(tx: Transaction, rows: Sequence[_Row]) -> dict[str, Step]:
    steps: dict[str, Step] = {}
    for row in rows:
        if (entry := entry_of(tx, row)).kind not in (Kind.DISPATCHES, Kind.WRITES, Kind.RESTART):
            earlier = steps.get(entry.name)
            steps[entry.name] = Step(earlier.first if earlier else row, row, entry)
    return steps


def _results_of_children(tx: Transaction, job_id: int) -> dict[int, Any]:
    """By the ids of their endings."""
    results: dict[int, Any] = {}
    while True:
        page = ENDINGS.pages(tx, [job_id], max(results, default=0))[job_id]
        results |= {it.id: shown_value(it.result, tx.keyring) for it in page.rows}
        if not page.has_more:
            return results


def _record(
    tx: Transaction,
    step: Step,
    state: State,
    clock: int,
    restarts: int,
    results: dict[int, Any] | None,
) -> StepRecord:
    first, last, entry = step
    finished_at: int | None = last.finished_at
    status: Literal["completed", "failed", "waiting"] = "failed" if entry.error else "completed"
    if entry.kind is Kind.SLEEP and (entry.until or 0) <= clock:
        finished_at = entry.until
    elif entry.stage is Stage.WAITING:
        status, finished_at = "waiting", None
    elif entry.stage is Stage.FAILED:
        status = "failed"
    result = shown_value(last.result, tx.keyring)
    if last.size and last.result is None:
        result = f"({last.size:,} bytes)"
    elif entry.kind is Kind.GATHER and results is not None and status == "completed":
        result = [results.get(it) for _, it in entry.answers]
    elif entry.signal:
        result = {"name": entry.signal[0], "data": result}
    takes_signal = entry.kind is Kind.SIGNAL and status == "waiting" and state in OPEN
    return StepRecord(
        name=entry.name,
        kind=cast(Any, entry.kind.value),
        status=status,
        started_at=from_stored(first.started_at),
        finished_at=if_stored(finished_at),
        result=result,
        error=entry.error.text if entry.error else None,
        until=if_stored(entry.until),
        wait_id=wait_id_of(entry.name, restarts) if takes_signal else None,
        job_ids=entry.job_ids,
    )
