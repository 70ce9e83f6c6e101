"""What people ask of a run. Each only records its part, and `advance` does the rest."""

from queuety.model.errors import JobStateError
from queuety.model.workflows.books import Books, child_of, lineage
from queuety.model.workflows.ending import own_up_to_a_half_done_step
from queuety.model.workflows.entering import start_clock
from queuety.model.workflows.runs import Run, WorkflowStatus


def pause(books: Books, run: Run) -> bool:
    if run.may_go_on:
        _set_paused(books, run, True)
    return run.is_live


def resume(books: Books, run: Run) -> bool:
    if run.progress.is_paused:
        _set_paused(books, run, False)
    return run.is_live


def retry(books: Books, run: Run) -> None:
    """A child's failure was its parents' too, so they are retried with it."""
    if obstacle := obstacle_to_retry(books, run):
        raise JobStateError(f"run {run.id} cannot be retried: {obstacle}")
    _reopen(books, [each for each in lineage(books, run) if not each.is_live][-1])


def obstacle_to_retry(books: Books, run: Run) -> str | None:
    if run.progress.ending is not WorkflowStatus.FAILED:
        return f"it is {run.status}, and only a failed run is"
    if run.progress.has_undone:
        return "its steps were compensated, so dispatch the workflow again"
    if (child := child_of(books, run)) and _is_being_undone(books, child):
        return "its child is still being stopped or compensated"
    if run.parent_id is None:
        return None
    parent = books.run(run.parent_id)
    is_wanted = parent.child_id == run.id and (
        parent.is_live or not obstacle_to_retry(books, parent)
    )
    return None if is_wanted else f"its parent, run {parent.id}, cannot go on from it"


def _is_being_undone(books: Books, run: Run) -> bool:
    is_unwinding = run.progress.has_undone or run.status is WorkflowStatus.CANCELLED
    if is_unwinding and run.progress.finished_at is None:
        return True
    return (child := child_of(books, run)) is not None and _is_being_undone(books, child)


def _set_paused(books: Books, run: Run, is_paused: bool) -> None:
    if run.is_live and run.progress.is_paused != is_paused:
        run.progress.is_paused, run.progress.needs_sweep = is_paused, True
        run.note(books.now, "paused" if is_paused else "resumed", run.node.name)
    if child := child_of(books, run):
        _set_paused(books, child, is_paused)


def _reopen(books: Books, run: Run) -> None:
    progress, visit, child = run.progress, run.progress.visit, child_of(books, run)
    progress.ending = progress.error = progress.finished_at = None
    progress.unwinds = progress.lets_jobs_finish = False
    progress.rounds.pop(progress.position, None)
    start_clock(books, run)
    run.note(books.now, "retried", run.node.name)
    if child and child.status is WorkflowStatus.FAILED and not child.progress.has_undone:
        _reopen(books, child)
    elif visit and visit.succeeded < visit.needed:
        visit.is_mending = True
    else:  # it was a wait, or what the step made was refused
        own_up_to_a_half_done_step(books, run)
        books.drop_results(run)
        progress.visit = None
