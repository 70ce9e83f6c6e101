"""The waits for signals that a run still has before it."""

import sys
from collections import Counter
from collections.abc import Sequence

from queuety.model.workflows.books import Runs, child_of, innermost
from queuety.model.workflows.plans import AnyNode, Call, Child, Repeat, WaitForSignal, signal_names
from queuety.model.workflows.runs import Run, WorkflowStatus

_ANY_NUMBER = sys.maxsize


def awaited_signal(runs: Runs, run: Run) -> str | None:
    """The one that it, or its child, is waiting for now."""
    last = innermost(runs, run)
    return last.node.signal if last.wait_id and isinstance(last.node, WaitForSignal) else None


def why_it_cannot_go_on(runs: Runs, run: Run) -> str | None:
    """Not even after a retry."""
    progress = run.progress
    if run.status is not WorkflowStatus.FAILED:
        return None if run.is_live else f"is {run.status}"
    if progress.has_undone or (progress.unwinds and progress.undos):
        return "has failed, and cannot be retried after compensation"
    if run.parent_id:
        parent = runs.run(run.parent_id)
        if parent.child_id != run.id or why_it_cannot_go_on(runs, parent):
            return f"has failed, and its parent, run {parent.id}, cannot go on from it"
    return None


def unanswered(runs: Runs, run: Run, *, with_gotos: bool) -> Counter[str]:
    """How many more signals of each name it and its children can read, the soonest first.

    Any plain step may return a `Goto` to any other, and the plan does not say which do.
    """
    if why_it_cannot_go_on(runs, run):
        return Counter()
    nodes, position = run.plan.nodes, run.progress.position
    child = child_of(runs, run)
    if child and not why_it_cannot_go_on(runs, child):  # or a retry starts it afresh
        waits = unanswered(runs, child, with_gotos=with_gotos)
        waits += _waits(nodes[position + 1 :], with_gotos)
    else:
        waits = _waits(nodes[position:], with_gotos)
    waits += _repeated(nodes, position, with_gotos)
    return waits - Counter(it.name for it in run.progress.signals)


def _waits(nodes: Sequence[AnyNode], with_gotos: bool) -> Counter[str]:
    """In one pass through these steps."""
    waits = Counter[str]()
    for node in nodes:
        if isinstance(node, WaitForSignal):
            waits[node.signal] += 1
        elif isinstance(node, Child):
            waits.update(_waits(node.plan.nodes, with_gotos))
            waits.update(_repeated(node.plan.nodes, 0, with_gotos))
    return waits


def _repeated(nodes: Sequence[AnyNode], position: int, with_gotos: bool) -> Counter[str]:
    """The waits that a run at this position can go back to, again and again."""
    looped, loop_start = list[AnyNode](), len(nodes)
    for at, node in reversed(list(enumerate(nodes))):
        if at < min(position, loop_start):
            break
        if with_gotos and isinstance(node, Call):
            looped = list(nodes)
            break
        if isinstance(node, Repeat):
            loop_start = min(loop_start, node.target)
        if at >= loop_start:
            looped.append(node)
    return Counter(dict.fromkeys(signal_names(looped), _ANY_NUMBER))
