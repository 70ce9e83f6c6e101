"""What is left waiting, or counted, when jobs are deleted or ended with SQL.

`doctor` names it and `recover` repairs it. Each kind is found in one snapshot, by queries that may
read many jobs, and then looked at again under its locks. A stale unique key is freed on use.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, literal, select

from queuety.model.flow.rules import BEHIND_IN_SEQUENCE
from queuety.model.jobs.owners import OF_A_RUN, Owner
from queuety.model.jobs.state_machine import Change, cancelled_because
from queuety.model.jobs.states import LIVE, OPEN, State
from queuety.model.limits.limit import ID_LENGTH, stored_limits
from queuety.model.stored_json import decode_or
from queuety.model.text import plural
from queuety.model.workflows.job_events import recount
from queuety.model.workflows.runs import RunProgress
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.flow import sequence_order
from queuety.store.flow.deadlines import DEADLINES
from queuety.store.flow.lines import OF_QUEUES, OF_WAIT_LISTS
from queuety.store.jobs import dependencies, locks
from queuety.store.jobs.insert_and_delete import remove_history
from queuety.store.jobs.transitions import transition
from queuety.store.limits import rechecks, wait_list_review
from queuety.store.output import removal
from queuety.store.owners import batches, owned_jobs, schedule_rows
from queuety.store.reports import metrics
from queuety.store.sql import tables
from queuety.store.sql.expressions import Param
from queuety.store.sql.tables import cancellations, failures, force_index, in_state, jobs, runs
from queuety.store.steps import step_rows
from queuety.store.uncommitted_jobs import WAITS
from queuety.store.workflows.run_storage import DatabaseRunStorage

PAGE = 200

_MOST_NAMED = 10


class Repair(NamedTuple):
    kind: str
    noun: str  # of what is found
    problem: str
    remedy: str
    find: Callable[[Transaction], Sequence[Any]]
    apply: Callable[[Transaction, Sequence[Any]], None]
    name: Callable[[Any], object] = str

    def describe(self, found: Sequence[Any]) -> str:
        names = [*dict.fromkeys(str(self.name(each)) for each in found)]
        listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if names[_MOST_NAMED:] else "")
        return f"{self.problem} ({plural(len(names), self.noun)}: {listed})"


# Jobs that wait for others

_edges, _parents = tables.dependencies, jobs.alias("parents")
_open_parents = (
    select(func.count())
    .join_from(_edges, _parents, _parents.c.id == _edges.c.parent_id)
    .where(_edges.c.job_id == jobs.c.id, in_state(*sorted(OPEN), of=_parents))
    .scalar_subquery()
)
# Left out are jobs whose `waiting_on` also counts a caller's transaction.
_waits_for_jobs = jobs.c.wait_list.is_(None) | (
    func.substr(jobs.c.wait_list, 1, len(WAITS)) != WAITS
)
_is_being_cancelled = (
    select(_edges.c.job_id)
    .where(_edges.c.job_id == jobs.c.id, _edges.c.parent_id.in_(select(cancellations.c.parent_id)))
    .exists()
)
_LACKING_PARENTS = (
    select(jobs.c.id)
    .where(in_state(State.WAITING), _waits_for_jobs, jobs.c.waiting_on > _open_parents)
    .where(~_is_being_cancelled)
    .order_by(jobs.c.id)
)
_PARENT_STATES = (
    select(_parents.c.state)
    .join_from(_edges, _parents, _parents.c.id == _edges.c.parent_id, isouter=True)
    .where(_edges.c.job_id == Param("id"))
)


def _release_or_cancel(tx: Transaction, ids: Sequence[int]) -> None:
    """Release a job whose parents were only completed with SQL, and cancel the others."""
    for job_id in ids:
        for job in locks.lock_jobs(tx, [job_id]):  # one at a time: the last may have cancelled it
            states = tx.column(_PARENT_STATES, id=job_id)
            lost = job.waiting_on - sum(state in OPEN for state in states)
            if job.state is not State.WAITING or lost <= 0:
                continue
            if len(states) < job.waiting_on or {None, State.CANCELLED} & set(states):
                error = cancelled_because("a job ahead of it was deleted or cancelled with SQL")
                transition(tx, [Change(job, State.CANCELLED, error=error)])
            else:
                dependencies.count_down(tx, {job_id: lost})


# Batches, runs and schedules


def _count_of(kinds: Collection[Owner], owner_id: Any, *states: State) -> ColumnElement[int]:
    theirs = owned_jobs.is_open_job_of(kinds, owner_id) & in_state(*states)
    return force_index(
        "open", select(func.count()).select_from(jobs).where(theirs)
    ).scalar_subquery()


_batch = tables.batches.c
_SHORT_BATCHES = (
    select(_batch.id)
    .where(
        (_batch.pending > 0) | (_batch.failed > 0),
        (_batch.pending > _count_of([Owner.BATCH], _batch.id, *sorted(LIVE)))
        | (_batch.failed > _count_of([Owner.BATCH], _batch.id, State.BURIED)),
    )
    .order_by(_batch.id)
)
_UNFINISHED_RUNS = (
    select(runs.c.id, runs.c.progress, _count_of(OF_A_RUN, runs.c.id, *sorted(LIVE)))
    .where(runs.c.finished_at.is_(None))
    .order_by(runs.c.id)
)


def _recount_batches(tx: Transaction, ids: Sequence[int]) -> None:
    for batch_id in ids:
        batches.recount(tx, batch_id)


def _short_runs(tx: Transaction) -> list[int]:
    found = tx.rows(_UNFINISHED_RUNS)
    counted = (
        (it, decode_or(progress, RunProgress, RunProgress()), live) for it, progress, live in found
    )
    return [run_id for run_id, progress, live in counted if progress.open_jobs > live]


def _recount_runs(tx: Transaction, ids: Sequence[int]) -> None:
    storage = DatabaseRunStorage.of(tx)
    if storage.rows.lock(ids):
        raise Busy
    for run_id in (locked := storage.rows.by_id.keys() & ids):
        live = [job for job in owned_jobs.read(tx, OF_A_RUN, run_id) if job.state in LIVE]
        recount(storage, storage.run(run_id), [job.owner_part for job in live])
    transition(tx, storage.advance(locked))


def _stuck_schedules(tx: Transaction) -> list[schedule_rows.ScheduleRow]:
    buffering = [row for row in schedule_rows.read_all(tx) if row.schedule.overlap == "buffer"]
    live = schedule_rows.live_jobs(tx, buffering)
    return [row for row in buffering if schedule_rows.is_stuck(live[row.id])]


def _release_buffered(tx: Transaction, found: Sequence[schedule_rows.ScheduleRow]) -> None:
    rows = schedule_rows.wait_for(tx, [row.id for row in found]).values()
    transition(tx, schedule_rows.release_first(tx, {row.id: row.state for row in rows}))


# Limits

_WAIT_LISTS = (
    select(jobs.c.wait_list)
    .where(in_state(State.BLOCKED), jobs.c.wait_list != literal(BEHIND_IN_SEQUENCE))
    .union(select(tables.blocked_turns.c.line))
)
_LIMITS_IN_USE = select(jobs.c.limits).where(
    jobs.c.wait_list.is_not(None), in_state(State.READY, State.RUNNING)
)
_LIMITS_OF_RELEASED = select(jobs.c.limits).where(
    jobs.c.id.in_(select(tables.blocked_turns.c.job_id)),
    jobs.c.id.in_(select(tables.turns.c.job_id)),
)
_TO_BE_RECHECKED = select(tables.rechecks.c.limit_id).distinct()


def _needlessly_blocked(tx: Transaction) -> list[tuple[int, str]]:
    """The blocked jobs that a review would release, though none is due. Each with its limit id."""
    coming, found = set(tx.column(_TO_BE_RECHECKED)), []
    # Such a job adds rechecks as it starts or ends.
    for limits in tx.column(_LIMITS_IN_USE) + tx.column(_LIMITS_OF_RELEASED):
        coming |= stored_limits(limits).limit_ids
    for limit_id in {wait_list[:ID_LENGTH] for wait_list in tx.column(_WAIT_LISTS)} - coming:
        found += [(it, limit_id) for it in wait_list_review.would_release(tx, limit_id, coming)]
    return sorted(found)


def _stuck_sequences(tx: Transaction) -> list[tuple[int, str]]:
    """The head of each, with its sequence's id."""
    coming, found = set(tx.column(_TO_BE_RECHECKED)), []
    after: str | None = ""
    while after is not None:
        stuck, after = sequence_order.stuck_after(tx, after)
        found += [(job_id, it) for it, job_id in stuck.items() if it not in coming]
    return sorted(found)


# Rows that block nothing, but make counts wrong, or would attach to a new job with the same id

_SIDE_TABLES = (DEADLINES, OF_QUEUES, OF_WAIT_LISTS)
_JOB_ID_COLUMNS: list[Any] = [
    *(it.c.job_id for it in (failures, _edges, tables.checkpoints, tables.signals)),
    *(it.table.c.job_id for it in _SIDE_TABLES),
    *(it.c.parent_id for it in (tables.children, tables.child_endings)),
]
_OF_NO_JOB = [
    select(job_id)
    .join_from(job_id.table, jobs, jobs.c.id == job_id, isouter=True)
    .where(jobs.c.id.is_(None))
    .distinct()
    for job_id in _JOB_ID_COLUMNS
]
_output_owner = tables.outputs.c.owner_id
_OUTPUT_OF_NO_OWNER = select(_output_owner).where(
    _output_owner.is_not(None),
    ~select(jobs.c.id).where(jobs.c.id == _output_owner).exists(),
    ~select(runs.c.id).where(runs.c.id == -_output_owner).exists(),
)
_COMPLETED = (
    select(jobs.c.queue, func.count()).where(in_state(State.COMPLETED)).group_by(jobs.c.queue)
)


def _leftovers(tx: Transaction) -> list[int]:
    return sorted({job_id for statement in _OF_NO_JOB for job_id in tx.column(statement)})


def _remove_leftovers(tx: Transaction, ids: Sequence[int]) -> None:
    remove_history(tx, gone := list(set(ids) - locks.existing_rows(tx, jobs, set(ids))))
    for table in _SIDE_TABLES:
        table.remove(tx, gone)
    step_rows.remove_all(tx, dict.fromkeys(gone, ~0))


def _miscounted_queues(tx: Transaction) -> list[tuple[str, int]]:
    """Each with what must be added to its number of completed jobs."""
    missing = Counter(dict(tx.rows(_COMPLETED)))
    missing.subtract(metrics.of_all_time(tx).kept)
    return sorted((queue, number) for queue, number in missing.items() if number)


REPAIRS = (
    Repair(
        "waiting_on_missing",
        "job",
        "a job waits for another that was deleted or ended with SQL",
        "cancels it, unless the other has completed",
        lambda tx: tx.column(_LACKING_PARENTS),
        _release_or_cancel,
    ),
    Repair(
        "batch_lacks_jobs",
        "id",
        "a batch counts jobs that were deleted or ended with SQL",
        "counts them as cancelled",
        lambda tx: tx.column(_SHORT_BATCHES),
        _recount_batches,
    ),
    Repair(
        "run_lacks_jobs",
        "run",
        "a workflow's run waits for a job that was deleted or ended with SQL",
        "takes that job as failed, so that the run can be retried",
        _short_runs,
        _recount_runs,
    ),
    Repair(
        "buffered_behind_missing",
        "schedule",
        "a schedule's buffered job waits for one that was deleted or ended with SQL",
        "lets it start before the next tick",
        _stuck_schedules,
        _release_buffered,
        lambda row: row.schedule.name,
    ),
    Repair(
        "blocked_behind_missing",
        "job",
        "a job is blocked though its limits have room, as when the job ahead is deleted with SQL",
        "lets it start",
        _needlessly_blocked,
        lambda tx, found: rechecks.add_now(tx, [limit_id for _, limit_id in found]),
        itemgetter(0),
    ),
    Repair(
        "sequence_behind_missing",
        "job",
        "a sequence is stuck at a job, as when that or the one before is deleted with SQL",
        "lets it go on",
        _stuck_sequences,
        lambda tx, found: rechecks.add_now(tx, [sequence_id for _, sequence_id in found]),
        itemgetter(0),
    ),
    Repair(
        "rows_of_missing",
        "job",
        "failures, steps or other rows are stored for a job that was deleted with SQL",
        "removes them",
        _leftovers,
        _remove_leftovers,
    ),
    Repair(
        "output_of_missing",
        "id",
        "a stream or artifacts are stored for a job or a run that was deleted with SQL",
        "removes them",
        lambda tx: tx.column(_OUTPUT_OF_NO_OWNER),
        removal.remove,
        abs,
    ),
    Repair(
        "completed_miscounted",
        "queue",
        "the number of completed jobs is wrong, as when some are deleted with SQL",
        "counts them again",
        _miscounted_queues,
        lambda tx, found: metrics.correct_kept(tx, dict(found)),
        itemgetter(0),
    ),
)
