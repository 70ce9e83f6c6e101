"""A run and its jobs: what it makes of news of them, and what it wants done with them."""

from collections.abc import Sequence

from queuety.model.changes import Change, StoredJob
from queuety.model.faults import MAX_MESSAGE
from queuety.model.owners import Owner
from queuety.model.statuses import LIVE, State
from queuety.model.text import storable
from queuety.model.workflows import commands
from queuety.model.workflows.books import Books
from queuety.model.workflows.plans import ForEach
from queuety.model.workflows.runs import Run, Shelf, Visit, WorkflowStatus
from queuety.model.workflows.states import without_given

_MISSING = "a job was deleted or ended with SQL"


def hear(books: Books, run: Run, change: Change) -> None:
    job, progress = change.job, run.progress
    visit = _visit_of(run, job.owner_part)
    opened = (change.state in LIVE) - (job.state in LIVE)
    progress.open_jobs += opened
    if job.owner_kind is Owner.UNDO:
        if opened < 0:
            _hear_of_an_undo(books, run, change)
        return
    if visit:
        visit.open += opened
        if opened < 0:
            _hear_of_an_ending(books, run, visit, change)
        elif (
            opened and run.status is WorkflowStatus.FAILED and not obstacle_to_reviving(books, job)
        ):
            commands.retry(books, run)
    if change.state in LIVE and fate(run, change.state, job.owner_part):
        progress.needs_sweep = True


def recount(books: Books, run: Run, live: Sequence[int | None]) -> None:
    """`live` has the numbers of its live jobs. Any other that it still counts was deleted."""
    progress, visit = run.progress, run.progress.visit
    if progress.open_jobs > len(live) and (progress.has_undone or progress.farewells):
        run.note(books.now, "undo_failed", detail=_MISSING)
        _add_error(run, f"a compensation or an on_cancel handler failed: {_MISSING}")
    progress.open_jobs = len(live)
    if visit and (still_open := sum(map(visit.has, live))) != visit.open:
        visit.open, visit.problem, visit.problem_item = still_open, _MISSING, None


def fate(run: Run, state: State, number: int | None) -> State | None:
    """The state that a step's job must be put in, unless it may stay as it is."""
    is_current = _visit_of(run, number) is not None
    if state is State.BURIED:
        return State.CANCELLED if run.status is WorkflowStatus.CANCELLED else None
    if state is State.RUNNING and is_current:
        # Stopped halfway, a step might have had an effect that nobody knows to undo.
        may_finish = run.is_live or run.progress.lets_jobs_finish or run.node.compensation
        return None if may_finish else State.CANCELLED
    if not (is_current and run.is_live):
        return State.CANCELLED
    if run.progress.is_paused:
        return None if state is State.WAITING else State.WAITING
    return State.SCHEDULED if state is State.WAITING else None


def obstacle_to_reviving(books: Books, job: StoredJob) -> str | None:
    if job.owner_kind is Owner.UNDO:
        return None
    run = books.run(job.owner_id or 0)
    if not run.is_live and (obstacle := commands.obstacle_to_retry(books, run)):
        return f"run {run.id} cannot be retried: {obstacle}"
    return None if _visit_of(run, job.owner_part) else f"run {run.id} has gone on without it"


def _visit_of(run: Run, number: int | None) -> Visit | None:
    visit = run.progress.visit
    return visit if visit and visit.has(number) else None


def _hear_of_an_ending(books: Books, run: Run, visit: Visit, change: Change) -> None:
    job = change.job
    visit.last_job = job.id
    item = (job.owner_part or 0) - visit.first if job.owner_kind is Owner.ITEM else None
    if change.state is State.COMPLETED:
        has_run = job.state is State.RUNNING  # or it was skipped for overlapping another
        result = (has_run and change.result) or b"null"
        if job.owner_kind is Owner.STEP:
            result, given = without_given(result)
            visit.given |= {job.owner_part or 0: given} if given else {}
        if visit.succeeded < visit.needed:
            books.put(run, Shelf.RESULT, job.owner_part or 0, result)
            visit.succeeded += 1
            visit.result_bytes += len(result)
    elif change.state is State.BURIED:
        visit.problem, visit.problem_item, visit.is_mending = _problem(change), item, False
        which = f"{run.node.key}[{item}]: " if isinstance(run.node, ForEach) else ""
        run.note(books.now, "job_buried", run.node.name, job.id, f"{which}{change.error}")
    elif run.is_live and not visit.is_mending:
        visit.problem, visit.problem_item = _problem(change), item


def _hear_of_an_undo(books: Books, run: Run, change: Change) -> None:
    job = change.job
    if change.state is State.COMPLETED:
        run.note(books.now, "undo_completed", job_id=job.id, detail=job.handler)
        return
    reason = change.error or f"it was {change.state.name.lower()}"
    run.note(books.now, "undo_failed", job_id=job.id, detail=f"{job.handler}: {reason}")
    _add_error(run, f"{job.handler} failed: {_problem(change)}")


def _add_error(run: Run, problem: str) -> None:
    problems = filter(None, (run.progress.error, problem))
    run.progress.error = storable("; then ".join(problems), MAX_MESSAGE)


def _problem(change: Change) -> str:
    if change.state is State.BURIED:
        return f"{change.error} (job {change.job.id})"
    return f"job {change.job.id} was {change.state.name.lower()}"
