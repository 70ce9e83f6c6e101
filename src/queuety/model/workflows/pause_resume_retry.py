"""What people ask of a run. Each only records its part, and `advance` does the rest."""

from queuety.model.errors import JobStateError
from queuety.model.workflows.end_run import stack_half_done_step
from queuety.model.workflows.run_storage import RunStorage, child_of, lineage
from queuety.model.workflows.runs import Run, WorkflowStatus
from queuety.model.workflows.start_step import start_clock


def pause(storage: RunStorage, run: Run) -> bool:
    if run.may_go_on:
        _set_paused(storage, run, True)
    return run.is_live


def resume(storage: RunStorage, run: Run) -> bool:
    if run.progress.is_paused:
        _set_paused(storage, run, False)
    return run.is_live


def retry(storage: RunStorage, run: Run) -> None:
    """A child's failure was its parents' too, so they are retried with it."""
    if obstacle := obstacle_to_retry(storage, run):
        raise JobStateError(f"run {run.id} cannot be retried: {obstacle}")
    _reopen(storage, [each for each in lineage(storage, run) if not each.is_live][-1])


def obstacle_to_retry(storage: RunStorage, run: Run) -> str | None:
    if run.progress.ending is not WorkflowStatus.FAILED:
        return f"it is {run.status}, and only a failed run is"
    if run.progress.has_undone:
        return "its steps were compensated, so dispatch the workflow again"
    if (child := child_of(storage, run)) and _is_being_undone(storage, child):
        return "its child is still being stopped or compensated"
    if run.parent_id is None:
        return None
    parent = storage.run(run.parent_id)
    is_wanted = parent.child_id == run.id and (
        parent.is_live or not obstacle_to_retry(storage, parent)
    )
    return None if is_wanted else f"its parent, run {parent.id}, cannot go on from it"


def _is_being_undone(storage: RunStorage, run: Run) -> bool:
    is_unwinding = run.progress.has_undone or run.status is WorkflowStatus.CANCELLED
    if is_unwinding and run.progress.finished_at is None:
        return True
    return (child := child_of(storage, run)) is not None and _is_being_undone(storage, child)


def _set_paused(storage: RunStorage, run: Run, is_paused: bool) -> None:
    if run.is_live and run.progress.is_paused != is_paused:
        run.progress.is_paused, run.progress.needs_sweep = is_paused, True
        run.note(storage.now, "paused" if is_paused else "resumed", run.node.name)
    if child := child_of(storage, run):
        _set_paused(storage, child, is_paused)


def _reopen(storage: RunStorage, run: Run) -> None:
    progress, active_step, child = run.progress, run.progress.active_step, child_of(storage, run)
    progress.ending = progress.error = progress.finished_at = None
    progress.unwinds = progress.lets_jobs_finish = False
    progress.rounds.pop(progress.position, None)
    start_clock(storage, run)
    run.note(storage.now, "retried", run.node.name)
    if child and child.status is WorkflowStatus.FAILED and not child.progress.has_undone:
        _reopen(storage, child)
    elif active_step and active_step.succeeded < active_step.needed:
        active_step.needs_jobs = True
    else:  # it was a wait, or what the step made was refused
        stack_half_done_step(storage, run)
        storage.drop_results(run)
        if child:
            storage.discard_chunks_of_child(run, child)
        elif active_step:
            storage.discard_chunks(run, active_step.numbers)
        progress.active_step = None
