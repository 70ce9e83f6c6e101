"""Reading runs for people, without locks. Each is read once, and many share a statement."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import select

from queuety.model.errors import NotFound, UnreadableRow
from queuety.model.jobs.owners import OF_A_RUN
from queuety.model.jobs.records import JobRecord
from queuety.model.jobs.states import LIVE, JobStatus, State
from queuety.model.stored_json import decode_or
from queuety.model.workflows import compensation_status, signals
from queuety.model.workflows.compensation_status import Compensation, UndoStatus
from queuety.model.workflows.end_run import has_half_done_step
from queuety.model.workflows.run_records import RunRecord, WorkflowEvent, event_record, run_record
from queuety.model.workflows.run_storage import lineage
from queuety.model.workflows.runs import (
    Event,
    PartKind,
    Run,
    WorkflowStatus,
    stored_run,
    unreadable_run,
)
from queuety.store.db.transaction import Transaction
from queuety.store.owners import owned_jobs
from queuety.store.reports import job_records, worker_records
from queuety.store.sql.expressions import OneOf, Param
from queuety.store.sql.tables import force_index, in_state, jobs, run_parts, runs
from queuety.store.workflows.large_values import PLAN_COLUMNS, with_plans
from queuety.store.workflows.run_rows import STATUS_NUMBERS, is_over

_FOR_ANY = ("created_at", "status", "finished_at")  # even if it cannot be read
ROWS = select(*PLAN_COLUMNS, *(runs.c[name] for name in ("parent_id", *_FOR_ANY)))

_STATUSES = {number: status for status, number in STATUS_NUMBERS.items()}
_BY_IDS = ROWS.where(OneOf(runs.c.id, "ids"))
_BY_ROOT = ROWS.where(runs.c.root_id == Param("id"))
_TIMELINE_PAGES = (
    select(run_parts.c.run_id, run_parts.c.data)
    .where(OneOf(run_parts.c.run_id, "ids"), run_parts.c.part_kind == PartKind.TIMELINE.value)
    .order_by(run_parts.c.run_id, run_parts.c.number)
)


class RunReader:
    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.created_at: dict[int, int] = {}
        self._by_id: dict[int, Run] = {}

    def run(self, run_id: int) -> Run:
        self._read([run_id])
        if run_id not in self._by_id:
            raise NotFound(f"there is no workflow run {run_id}")
        return self._by_id[run_id]

    def runs(self, ids: Collection[int]) -> list[Run]:
        """Those of them that exist."""
        self._read(ids)
        return [self._by_id[it] for it in ids if it in self._by_id]

    def add(self, rows: Sequence[Any]) -> list[Run]:
        """Each row has the columns of `ROWS`."""
        added = []
        for row in with_plans(self.tx, rows):
            run_id, plan, progress, parent_id, created_at, number, finished_at = row
            try:
                run = stored_run(run_id, parent_id, plan.data, progress)
            except UnreadableRow as error:
                status = _STATUSES.get(number, WorkflowStatus.RUNNING)
                run = unreadable_run(run_id, plan.data, status, finished_at, str(error))
            added.append(run)
            self._by_id[run_id], self.created_at[run_id] = run, created_at
        return added

    def keep_only(self, kept: Iterable[Run]) -> None:
        """So that a long search does not fill the memory."""
        self._by_id = {run.id: run for run in self.with_children(list(kept))}
        self.created_at = {it: self.created_at[it] for it in self._by_id}

    def with_children(self, parents: Collection[Run]) -> list[Run]:
        """These, and the children that they wait for at any depth. Each depth is one statement."""
        ids = {run.child_id for run in parents if run.child_id}
        children = self.runs(ids)
        for run in parents:
            if run.child_id and run.child_id not in self._by_id:
                run.progress.error = f"run {run.id}: run {run.child_id} is missing"
                run.progress.active_step = None
        return [*parents, *self.with_children(children)] if ids else [*parents]

    def family(self, root: Run) -> list[Run]:
        """With every child that it or they have ever started."""
        return [root, *self.add(self.tx.rows(_BY_ROOT, id=root.id))]

    def timelines(self, of: Collection[Run]) -> dict[int, list[Event]]:
        earlier = defaultdict[int, list[Event]](list)
        if ids := list({run.id for run in of if run.progress.pages}):
            for run_id, page in self.tx.rows(_TIMELINE_PAGES, ids=ids):
                earlier[run_id] += decode_or(page, list[Event], [])
        return {run.id: earlier[run.id] + run.progress.events for run in of}

    def _read(self, ids: Iterable[int]) -> None:
        if missing := [it for it in ids if it not in self._by_id]:
            self.add(self.tx.rows(_BY_IDS, ids=missing))


_LARGEST_FAMILY = 1000

_wanted = OneOf(runs.c.id, "ids")
_an_open_job = force_index("open", select(jobs.c.id).limit(1))

_STATUS = select(runs.c.status, runs.c.finished_at).where(runs.c.id == Param("id"))
_STATES = select(runs.c.id, runs.c.state).where(_wanted)
_AN_OPEN_JOB_OF_EACH = select(
    _an_open_job.where(owned_jobs.is_open_job_of(OF_A_RUN, runs.c.id)).scalar_subquery(), runs.c.id
).where(_wanted)
_RUNNING_STEP = _an_open_job.where(
    owned_jobs.is_open_job_of(OF_A_RUN, Param("id")),
    in_state(State.RUNNING),
    jobs.c.owner_part >= Param("first"),
)
_UNFINISHED = (
    select(runs.c.id, runs.c.parent_id, runs.c.plan, runs.c.progress)
    .where(runs.c.id > Param("after"), runs.c.finished_at.is_(None))
    .order_by(runs.c.id)
    .limit(1000)
)
_JOB_STATES = select(jobs.c.id, jobs.c.state).where(OneOf(jobs.c.id, "ids"))


def get_run(tx: Transaction, run_id: int) -> RunRecord:
    reader = RunReader(tx)
    return records_of(reader, [reader.run(run_id)], with_states=True)[0]


def get_bare_run(tx: Transaction, run_id: int) -> Run:
    """Its plan, and how far it has come."""
    return RunReader(tx).run(run_id)


def records_of(
    reader: RunReader, found: Sequence[Run], *, with_states: bool = False
) -> list[RunRecord]:
    """The number of statements does not depend on how many they are."""
    tx, ids = reader.tx, [run.id for run in found]
    states = dict(tx.rows(_STATES, ids=ids)) if with_states and ids else {}
    obstacles = _what_jobs_wait_for(tx, reader.with_children(found))
    timelines = reader.timelines([run for run in found if _may_have_failed_undos(run)])

    def record_of(run: Run) -> RunRecord:
        child = record_of(reader.run(run.child_id)) if run.child_id else None
        state = states.get(run.id, b"{}")
        record = run_record(run, reader.created_at[run.id], state, tx.keyring, child)
        error = compensation_status.current_error(run, timelines.get(run.id, ()))
        error = error if run.progress.error else record.error
        return replace(record, error=error, waiting_for=obstacles.get(run.id, record.waiting_for))

    return [*map(record_of, found)]


def unreadable(tx: Transaction) -> Iterator[tuple[int, str]]:
    """Those that have not finished, each with the reason."""
    after = 0
    while rows := tx.rows(_UNFINISHED, after=after):
        for after, *stored in rows:
            try:
                tx.keyring.require(stored_run(after, *stored).progress.key_ids, f"run {after}: ")
            except UnreadableRow as error:
                yield after, str(error)


def get_if_over(tx: Transaction, run_id: int) -> RunRecord | None:
    """If it has completed, or has ended and wound down. Cheap enough to poll."""
    for status, finished_at in tx.rows(_STATUS, id=run_id):
        return get_run(tx, run_id) if is_over(status, finished_at) else None
    raise NotFound(f"there is no workflow run {run_id}")


def timeline(tx: Transaction, run_id: int) -> list[WorkflowEvent]:
    reader = RunReader(tx)
    return [*map(event_record, reader.timelines([reader.run(run_id)])[run_id])]


def some_open_jobs(tx: Transaction, run_id: int, limit: int) -> list[JobRecord]:
    """Some of its live and buried jobs, in short."""
    return job_records.summaries(tx, owned_jobs.some_open_ids(tx, OF_A_RUN, run_id, limit))


def has_running_step(tx: Transaction, run: Run) -> bool:
    """Whether a worker has a job of its current step now."""
    active_step = run.progress.active_step
    return bool(
        active_step
        and active_step.open
        and tx.rows(_RUNNING_STEP, id=run.id, first=active_step.first)
    )


def expected_signals(tx: Transaction, run_id: int) -> list[str]:
    """Those that it needs no `Goto` to read, the soonest first."""
    reader = RunReader(tx)
    return list(signals.unanswered(reader, reader.run(run_id), with_gotos=False))


def compensations_around(
    reader: RunReader, run: Run, timeline: Sequence[Event], *, is_bounded: bool
) -> list[Compensation] | None:
    """Of its whole family, if any that can concern this run have been called for.

    None if the family is too large for a bounded read.
    """
    line = list(lineage(reader, run))
    is_undoing = any(each.progress.unwinds for each in line + reader.with_children([run]))
    # A retry replaces a child that has undone its steps.
    if not (is_undoing or any(it.event == "retried" for it in timeline)):
        return []
    if is_bounded and line[-1].progress.used.get("started_workflows", 0) > _LARGEST_FAMILY:
        return None
    timelines = reader.timelines(reader.family(line[-1]))
    found = compensation_status.of_family(reader, timelines, line[-1])
    # The timeline does not say that a buried one was retried until it ends again.
    failed = [it.job_id for it in found if it.job_id and it.status is UndoStatus.FAILED]
    states = dict(reader.tx.rows(_JOB_STATES, ids=failed)) if failed else {}
    return [
        it._replace(status=UndoStatus.RUNNING) if states.get(it.job_id) in LIVE else it
        for it in found
    ]


def compensations_if_cancelled(tx: Transaction, run_id: int) -> int:
    """How many would then run. A step that is running is expected to complete."""
    reader = RunReader(tx)
    if (run := reader.run(run_id)).status in (WorkflowStatus.COMPLETED, WorkflowStatus.CANCELLED):
        return 0
    count = 0
    for each in reader.with_children([run]):
        if each.status is not WorkflowStatus.COMPLETED:
            count += each.progress.undos
        if each.node.compensation:
            count += has_half_done_step(reader, each) or has_running_step(tx, each)
    return count


def unserved_queue(tx: Transaction, run_id: int) -> str | None:
    pending = {
        job.queue for job in some_open_jobs(tx, run_id, 10) if job.status is JobStatus.PENDING
    }
    return min(worker_records.unserved(tx, pending), default=None)


def _what_jobs_wait_for(tx: Transaction, of: Sequence[Run]) -> dict[int, str | None]:
    """For each that is running, by one of its jobs."""
    ids = list({run.id for run in of if run.status is WorkflowStatus.RUNNING})
    run_ids = dict(tx.rows(_AN_OPEN_JOB_OF_EACH, ids=ids)) if ids else {}
    found = job_records.summaries(tx, [job_id for job_id in run_ids if job_id])
    return {run_ids[job.id]: job.waiting_for for job in found}


def _may_have_failed_undos(run: Run) -> bool:
    return bool(
        run.progress.error and (run.progress.has_undone or run.progress.cancel_handlers_sent)
    )
