"""Taking runs as far as they can go, whatever has just happened to them."""

from collections.abc import Iterator

from queuety.model.times import SECOND
from queuety.model.workflows import ending, entering, leaving
from queuety.model.workflows.books import Books, child_of
from queuety.model.workflows.runs import Halt, Run

_MOST_STEPS_AT_ONCE = 100  # a loop with no job in it must not keep the transaction for ever
_TRY_AGAIN = SECOND // 10  # when another transaction had a job that the run must change


def advance(books: Books, run: Run) -> None:
    """With the child that it waits for."""
    _advance(books, run, iter(range(_MOST_STEPS_AT_ONCE, 0, -1)))


def wake_at(run: Run, now: int) -> int | None:
    """When the run must be looked at, even if nothing happens to it."""
    progress, visit = run.progress, run.progress.visit
    times = [
        progress.is_behind and now,
        (progress.needs_sweep or run.is_mending) and now + _TRY_AGAIN,
        run.is_live and progress.deadline,
        run.is_live and visit and visit.until,
    ]
    return min((time for time in times if time), default=None)


def _advance(books: Books, run: Run, allowance: Iterator[int]) -> None:
    run.progress.is_behind = False
    try:
        _go_on(books, run, allowance)
    except Halt as halt:
        if run.is_live:
            ending.fail(books, run, halt)
            _advance_child(books, run, allowance)
    if not run.is_live and run.progress.finished_at is None:
        ending.wind_down(books, run)


def _advance_child(books: Books, run: Run, allowance: Iterator[int]) -> None:
    if child := child_of(books, run):
        _advance(books, child, allowance)


def _go_on(books: Books, run: Run, allowance: Iterator[int]) -> None:
    progress = run.progress
    while _is_between_steps(books, run, allowance) and run.may_go_on:
        if progress.position == len(run.plan.nodes):
            ending.complete(books, run)
        elif next(allowance, 0):
            entering.enter(books, run)
        else:
            progress.is_behind = True
            return


def _is_between_steps(books: Books, run: Run, allowance: Iterator[int]) -> bool:
    """Leave the current step, if it is over."""
    _advance_child(books, run, allowance)
    visit, deadline = run.progress.visit, run.progress.deadline
    is_between = visit is None or leaving.try_to_leave(books, run, visit)
    if run.is_live and deadline and books.now >= deadline:
        raise Halt(f"{run.plan.name} passed its must_complete_within of {run.plan.within:g} s")
    if visit and run.is_mending:
        entering.mend(books, run, visit)
    return is_between
