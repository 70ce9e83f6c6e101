"""Signals: which a run accepts, and which wait each one answers."""

from collections.abc import Iterator

from queuety.model.errors import JobStateError, OptionError
from queuety.model.submission import NewSignal
from queuety.model.workflows import waits
from queuety.model.workflows.books import Books, Runs, innermost, lineage
from queuety.model.workflows.plans import Plan, WaitForSignal
from queuety.model.workflows.runs import KeptSignal, Run, Shelf, WorkflowStatus

MOST_KEPT_SIGNALS = 1000


def send(books: Books, run: Run, new: NewSignal) -> bool:
    """Return false for a repeat, even if the first has ended the run."""
    require_known_name(run.plan, new.name)
    if new.key and not books.add_signal_key(run, new.name, new.key):
        return False
    require_it_can_read(books, run, new)
    # Kept by the run that waits, where no other signal can come before it.
    holder = _waiting_run(books, run, new) if new.wait_id else run
    number = holder.take_numbers(1)
    books.put(holder, Shelf.SIGNAL, number, new.data)
    holder.progress.signals.append(KeptSignal(new.name, number, books.now))
    run.note(books.now, "signalled", detail=new.name)
    return True


def require_known_name(plan: Plan, name: str) -> None:
    if name not in (names := plan.signal_names):
        known = f"its signals are {', '.join(map(repr, names))}" if names else "it has no signals"
        raise OptionError(f"no step of {plan.name} waits for the signal {name!r}; {known}")


def require_it_can_read(runs: Runs, run: Run, new: NewSignal) -> None:
    """A failed run can, for as long as it can be retried."""
    if run.progress.ending in (WorkflowStatus.COMPLETED, WorkflowStatus.CANCELLED):
        raise JobStateError(f"run {run.id} is {run.status}, so it takes no signal")
    if len(run.progress.signals) >= MOST_KEPT_SIGNALS:
        raise JobStateError(f"run {run.id} already keeps {MOST_KEPT_SIGNALS:,} unused signals")
    if reason := waits.why_it_cannot_go_on(runs, run):
        raise JobStateError(f"run {run.id} {reason}, so it takes no signal")
    if not (new.wait_id or waits.unanswered(runs, run, with_gotos=True)[new.name]):
        is_kept = any(it.name == new.name for it in run.progress.signals)
        reason = "already keeps a signal for each wait" if is_kept else "is past its last wait"
        raise JobStateError(f"run {run.id} {reason} for {new.name}, so it would never read this")


def answers(books: Books, run: Run, name: str) -> Iterator[tuple[Run, KeptSignal]]:
    """The kept signals that can end the run's wait, each with the run that keeps it.

    A child also hears what is sent to its parents, whose ids are the ones that people have.
    """
    until = run.progress.visit and run.progress.visit.until
    for holder in lineage(books, run):
        for kept in holder.progress.signals:
            if kept.name == name and kept.at <= (until or kept.at):
                yield holder, kept


def not_waiting(new: NewSignal) -> JobStateError:
    return JobStateError(f"run {new.run_id} is not in the wait {new.wait_id} for {new.name}")


def _waiting_run(books: Books, run: Run, new: NewSignal) -> Run:
    """The run, or its child, whose wait has this id and is still unanswered."""
    run = innermost(books, run)
    node, until = run.node, run.progress.visit and run.progress.visit.until
    is_it = (
        run.wait_id == new.wait_id and isinstance(node, WaitForSignal) and node.signal == new.name
    )
    if not is_it or (until and books.now > until) or any(answers(books, run, new.name)):
        raise not_waiting(new)
    return run
