"""Answering running jobs' calls. A call counts only if it has its job's current claim."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import case, select

from queuety.model.errors import ClaimLost
from queuety.model.jobs.owners import OF_A_RUN, Owner
from queuety.model.jobs.submission import Spawning
from queuety.model.steps.flags import (
    HAS_CHECKPOINTS,
    HAS_CHILDREN,
    HAS_SAVED,
    HAS_SIGNALS,
    HAS_SPENT,
    IS_AWAITED,
)
from queuety.model.steps.store_calls import RowsOf, StoreAnswer, StoreCall
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.jobs import locks
from queuety.store.jobs.transitions import transition
from queuety.store.output import spending
from queuety.store.output.writes import OutputChanges
from queuety.store.sql.expressions import OneOf, hot, now
from queuety.store.sql.tables import job_columns, jobs
from queuety.store.steps import child_cancellations, children, job_rows, signals, step_rows
from queuety.store.steps.children import Relation
from queuety.store.steps.step_rows import CHECKPOINTS, ENDINGS, SIGNALS


class _Caller(Struct, array_like=True, gc=False):
    id: int
    claim: int | None
    stop_as: int | None
    handler: str
    owner_kind: Owner | None
    owner_id: int | None
    owner_part: int | None
    step_flags: int | None
    is_renewed: int
    now: int

    def lacks(self, flag: int) -> bool:
        return not (self.step_flags or 0) & flag


_is_renewed = (jobs.c.attempts == 1) & jobs.c.current_wait.is_(None)
_LOCK = hot(
    select(
        *job_columns(_Caller.__struct_fields__, is_renewed=case((_is_renewed, 1), else_=0), now=now)
    )
    .where(OneOf(jobs.c.id, "ids"))
    .with_for_update(skip_locked=True)
)

_Served = tuple[StoreCall, _Caller, StoreAnswer]


def serve(tx: Transaction, calls: Sequence[StoreCall]) -> list[StoreAnswer | None]:
    """None for a call that must be brought again, since another transaction is in its way."""
    ids = {it.job_id for it in tx.allowed("step", list(calls), attrgetter("job_id"))}
    callers = {it.id: it for it in (tx.structs(_Caller, _LOCK, ids=list(ids)) if ids else ())}
    busy = locks.existing_rows(tx, jobs, ids - callers.keys())
    # Also of a job that is being stopped: what it has spent stays spent.
    claimed = [
        (it, job) for it in calls if (job := callers.get(it.job_id)) and job.claim == it.claim
    ]
    output = OutputChanges(tx, claimed)
    answers: list[StoreAnswer | None] = []
    served: list[_Served] = []
    for call in calls:
        job = callers.get(call.job_id)
        if call.job_id in output.busy:
            answers.append(None)
        elif job is None or not _may_save(job, call):
            is_refused = call.job_id not in ids
            lost = StoreAnswer(is_lost=not is_refused, is_refused=is_refused)
            answers.append(None if call.job_id in busy else lost)
        elif call.children and not _has_its_children(tx, job, call):
            answers.append(None)
        else:
            answers.append(answer := StoreAnswer(job.now))
            served.append((call, job, answer))
            output.keep(call)
    output.save()
    if served:
        _save(tx, served)
        _act_on_children(tx, served)
        _begin_waits(tx, served)
        _read(tx, served)
        _note_overspending(tx, served)
        _read_output(output, [it for it in served if it[0].begins_attempt])
    return answers


def serve_all(tx: Transaction, calls: Sequence[StoreCall]) -> list[StoreAnswer]:
    if len(answers := [it for it in serve(tx, calls) if it]) < len(calls):
        raise Busy
    return answers


def serve_or_undo(tx: Transaction, call: StoreCall) -> None:
    """The last thing in a transaction whose other writes must not be kept without it."""
    if serve_all(tx, [call])[0].is_lost:
        raise ClaimLost(f"job {call.job_id} is being stopped, or another worker has it")


def adopt(tx: Transaction, spawning: Spawning, ids: list[int], new_ids: list[int]) -> None:
    """`ids` may also have live duplicates, which are not the parent's to cancel."""
    serve_or_undo(tx, call := spawning.call_for(ids))
    _prepare_for_children(tx, tx.structs(_Caller, _LOCK, ids=[call.job_id])[0])
    job_rows.keep_from_old_workers(tx, locks.lock_jobs(tx, new_ids), IS_AWAITED)
    relation = Relation.DETACHED if spawning.is_detached else Relation.ATTACHED
    children.link(tx, call.job_id, new_ids, relation)


def _may_save(job: _Caller, call: StoreCall) -> bool:
    return job.claim == call.claim and job.stop_as is None


def _prepare_for_children(tx: Transaction, job: _Caller) -> None:
    if job.lacks(HAS_CHILDREN):
        job.step_flags = (job.step_flags or 0) | HAS_CHILDREN
        children.forget_any(tx, job.id)
        job_rows.add_flags(tx, [job.id], HAS_CHILDREN)


def _has_its_children(tx: Transaction, job: _Caller, call: StoreCall) -> bool:
    _prepare_for_children(tx, job)
    return children.link_others(tx, job.id, call.children)


def _save(tx: Transaction, served: Sequence[_Served]) -> None:
    saving = {job.id: job for call, job, _ in served if call.checkpoints}
    CHECKPOINTS.remove_any(tx, [it.id for it in saving.values() if it.lacks(HAS_CHECKPOINTS)])
    first = (job for job in saving.values() if job.lacks(HAS_SAVED))
    job_rows.keep_from_old_workers(tx, first, HAS_CHECKPOINTS | HAS_SAVED)
    new = ((call.job_id, it) for call, _, _ in served for it in call.checkpoints)
    step_rows.add_checkpoints(tx, new, served[0][1].now)
    renewed = [job for call, job, _ in served if call.renews and not job.is_renewed]
    job_rows.renew(tx, [job.id for job in renewed])
    children.stop_awaiting(tx, [job.id for job in renewed if not job.lacks(HAS_CHILDREN)])
    signals.mark_used(tx, [call.used_signal for call, _, _ in served if call.used_signal])


def _act_on_children(tx: Transaction, served: Sequence[_Served]) -> None:
    for call, job, answer in served:
        if call.to_cancel:
            transition(tx, child_cancellations.cancel_some(tx, job.id, call.to_cancel))
        if call.children and not call.wait:
            ended = children.ended(tx, job.id, call.children)
            answer.ending_ids = {job_id: it.ending_id for job_id, it in ended.items()}
            answer.spent_by_children = spending.add_spent_by_children(tx, job.id, call.children)


def _begin_waits(tx: Transaction, served: Sequence[_Served]) -> None:
    # Copies, since a transaction that is rolled back is run again.
    waits = [(call, replace(call.wait)) for call, _, _ in served if call.wait]
    for_signals = {call.job_id: (it, call.last_signal) for call, it in waits if it.signals}
    signalled = signals.with_newer_signal(tx, for_signals)
    for call, wait in waits:
        wait.is_over = call.job_id in signalled
        if wait.children:
            wait.children = replace(wait.children)
            children.begin_waiting(tx, call.job_id, call.children, call.buried_children, wait)
    job_rows.set_waits(tx, {call.job_id: wait for call, wait in waits})


def _read(tx: Transaction, served: Sequence[_Served]) -> None:
    alike: dict[tuple[RowsOf, int], list[_Served]] = defaultdict(list)
    for each in served:
        if each[0].read:
            alike[each[0].read].append(each)
    for (kind, after), readers in alike.items():
        # Without the flag, any signals are those of an earlier job that had this id.
        readers = [it for it in readers if kind != RowsOf.SIGNALS or not it[1].lacks(HAS_SIGNALS)]
        rows, field = _READS[kind]
        pages = rows.pages(tx, {job.id for _, job, _ in readers}, after) if readers else {}
        for _, job, answer in readers:
            setattr(answer, field, pages[job.id].rows)
            answer.has_more = pages[job.id].has_more


def _note_overspending(tx: Transaction, served: Sequence[_Served]) -> None:
    """Only to the jobs that spend, so that no other step of a run pays for a statement."""
    spenders = [it for it in served if it[1].owner_kind in OF_A_RUN and not it[1].lacks(HAS_SPENT)]
    reasons = spending.overspent_runs(tx, {job.owner_id or 0 for _, job, _ in spenders})
    for _, job, answer in spenders:
        answer.overspending = reasons.get(job.owner_id or 0)


def _read_output(output: OutputChanges, readers: Sequence[_Served]) -> None:
    found = output.earlier_output({job.id for _, job, _ in readers})
    for _, job, answer in readers:
        answer.earlier_output, answer.spent_by_children = found[job.id]


_READS: dict[RowsOf, tuple[step_rows.Rows[Any], str]] = {
    RowsOf.CHECKPOINTS: (CHECKPOINTS, "checkpoints"),
    RowsOf.SIGNALS: (SIGNALS, "signals"),
    RowsOf.ENDINGS: (ENDINGS, "endings"),
}
