"""Ending a run, and winding it down: its child, its jobs, its compensations, then `on_cancel`."""

from queuety.model.faults import MAX_MESSAGE
from queuety.model.owners import Owner, Template
from queuety.model.submission import JobSpec
from queuety.model.text import storable
from queuety.model.workflows import undos
from queuety.model.workflows.books import Books, Runs, child_of
from queuety.model.workflows.leaving import made_so_far
from queuety.model.workflows.plans import Repeat
from queuety.model.workflows.runs import Halt, Run, WorkflowStatus
from queuety.model.workflows.states import with_state


def complete(books: Books, run: Run) -> None:
    run.progress.ending = WorkflowStatus.COMPLETED
    run.note(books.now, "completed")


def fail(books: Books, run: Run, halt: Halt) -> None:
    progress = run.progress
    progress.error = storable(str(halt), MAX_MESSAGE)
    progress.lets_jobs_finish = halt.lets_jobs_finish
    progress.unwinds = run.plan.compensates_on_failure
    _end(run, WorkflowStatus.FAILED)
    run.note(books.now, "failed", run.node.name, detail=progress.error)
    books.announce_failure(run)
    if (child := child_of(books, run)) and child.is_live:
        cancel(books, child)
    elif progress.unwinds:
        _unwind_children(books, run)


def cancel(books: Books, run: Run) -> bool:
    if run.progress.ending in (WorkflowStatus.COMPLETED, WorkflowStatus.CANCELLED):
        return False
    run.progress.lets_jobs_finish, run.progress.unwinds = False, True
    _end(run, WorkflowStatus.CANCELLED)
    run.note(books.now, "cancelled", run.node.name)
    if child := child_of(books, run):
        cancel(books, child)
    return True


def wind_down(books: Books, run: Run) -> None:
    """Nothing is undone while anything may still be being done."""
    child = child_of(books, run)
    if run.progress.open_jobs or (child and child.progress.finished_at is None):
        return
    if not (run.progress.unwinds and _undo_more(books, run)):
        run.progress.finished_at = books.now


def _end(run: Run, ending: WorkflowStatus) -> None:
    progress = run.progress
    progress.ending, progress.finished_at = ending, None
    progress.is_paused, progress.needs_sweep = False, True


def _unwind_children(books: Books, run: Run) -> None:
    if (child := child_of(books, run)) and child.progress.ending is WorkflowStatus.FAILED:
        child.progress.unwinds, child.progress.finished_at = True, None
        _unwind_children(books, child)


def _undo_more(books: Books, run: Run) -> bool:
    progress = run.progress
    own_up_to_a_half_done_step(books, run)
    if progress.undos:
        undo = undos.pop(books, run)
        progress.has_undone = True
        run.note(books.now, "compensation_started", undo.step)
        _dispatch(books, run, undo.job, bytes(undo.state))
    elif progress.ending is WorkflowStatus.CANCELLED and run.plan.on_cancel[progress.farewells :]:
        _dispatch(books, run, run.plan.on_cancel[progress.farewells], books.state(run))
        progress.farewells += 1
    return progress.open_jobs > 0


def has_half_done_step(runs: Runs, run: Run) -> bool:
    """Whether its current step, although unfinished, has done something to compensate."""
    visit, child = run.progress.visit, child_of(runs, run)
    has_acted = child.status is WorkflowStatus.COMPLETED if child else visit and visit.succeeded
    return bool(has_acted) and not isinstance(run.node, Repeat)


def own_up_to_a_half_done_step(books: Books, run: Run) -> None:
    if run.node.compensation and has_half_done_step(books, run):
        undos.push(books, run, run.node.compensation, made_so_far(books, run))
        books.drop_results(run)
        run.progress.visit = None


def _dispatch(books: Books, run: Run, job: Template, state: bytes) -> None:
    books.dispatch(JobSpec.of(job, with_state(state), Owner.UNDO, run.id))
    run.progress.open_jobs += 1
