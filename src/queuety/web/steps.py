"""A run, as the steps that its page draws."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from queuety.model.text import plural, span
from queuety.model.workflows import plans
from queuety.model.workflows.runs import Run, Visit
from queuety.model.workflows.views import WorkflowEvent


class Step(NamedTuple):
    name: str
    status: str  # the run's if it is there, or else completed, skipped or ahead
    about: str
    handlers: list[str]
    times: int  # that it has completed
    compensation: str | None
    is_undone: bool  # or being undone
    branches: Visit | None  # if it is there, and has several


def steps_of(run: Run, timeline: Sequence[WorkflowEvent]) -> list[Step]:
    happened = Counter((it.event, it.step) for it in timeline)
    return [_step(run, position, happened) for position in range(len(run.plan.nodes))]


def awaited_signal(run: Run) -> str | None:
    """The next that it would wait for, perhaps after a jump back."""
    nodes = run.plan.nodes[run.progress.position :] + run.plan.nodes
    return next((it.signal for it in nodes if isinstance(it, plans.WaitForSignal)), None)


def _step(run: Run, position: int, happened: Counter[tuple[str, str | None]]) -> Step:
    node, here = run.plan.nodes[position], run.progress.position
    times = happened["step_completed", node.name]
    passed = "ahead" if position > here else "completed" if times else "skipped"
    has_branches = position == here and isinstance(node, plans.Parallel | plans.ForEach)
    return Step(
        node.name,
        run.status if position == here else passed,
        *_described(run.plan, node),
        times,
        node.compensation.handler if node.compensation else None,
        happened["compensation_started", node.name] > 0,
        run.progress.visit if has_branches else None,
    )


def _described(plan: plans.Plan, node: plans.AnyNode) -> tuple[str, list[str]]:
    match node:
        case plans.Call():
            return "", [node.job.handler]
        case plans.Parallel():
            return "side by side", [job.handler for job in node.jobs]
        case plans.ForEach():
            quorum = f", until {node.needed} succeed{'s' * (node.needed == 1)}" * bool(node.needed)
            return f"for each of {node.key}{quorum}", [node.job.handler]
        case plans.Delay():
            return f"a delay of {span(node.seconds)}", []
        case plans.WaitForSignal():
            limit = f", for up to {span(node.timeout)}" * (node.timeout is not None)
            return f"waits for the signal {node.signal}{limit}", []
        case plans.Repeat():
            until = node.condition if isinstance(node.condition, str) else node.condition.handler
            rounds = plural(node.most, "round")
            return f"back to {plan.nodes[node.target].name} until {until}, in up to {rounds}", []
    return f"runs the workflow {node.plan.name}", []
