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
    child_id: int | None  # the latest that it started


def steps_of(run: Run, timeline: Sequence[WorkflowEvent]) -> list[Step]:
    happened = Counter((it.event, it.step) for it in timeline)
    began = {it.step: it.detail for it in timeline if it.event == "step_started"}
    return [
        _step(run, position, happened, began.get(node.name))
        for position, node in enumerate(run.plan.nodes)
    ]


def awaited_signal(run: Run) -> str | None:
    """The next that it or a child would wait for, perhaps after a jump back."""
    for node in run.plan.nodes[run.progress.position :] + run.plan.nodes:
        if isinstance(node, plans.WaitForSignal):
            return node.signal
        if isinstance(node, plans.Child) and (names := node.plan.signal_names):
            return names[0]
    return None


def _step(
    run: Run, position: int, happened: Counter[tuple[str, str | None]], began: str | None
) -> Step:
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
        int(began.removeprefix("run ")) if began and isinstance(node, plans.Child) else None,
    )


def _described(plan: plans.Plan, node: plans.AnyNode) -> tuple[str, list[str]]:
    match node:
        case plans.Call():
            return "", [node.job.handler]
        case plans.Parallel():
            return "side by side", [job.handler for job in node.jobs]
        case plans.ForEach():
            quorum = f", until it has {plural(node.needed, 'result')}" if node.needed else ""
            return f"for each of {node.key}{quorum}", [node.job.handler]
        case plans.Delay():
            return f"a delay of {span(node.seconds)}", []
        case plans.WaitForSignal():
            limit = "" if node.timeout is None else f", for up to {span(node.timeout)}"
            return f"waits for the signal {node.signal}{limit}", []
        case plans.Repeat():
            until = node.condition if isinstance(node.condition, str) else node.condition.handler
            rounds = plural(node.most, "round")
            return f"back to {plan.nodes[node.target].name} until {until}, in up to {rounds}", []
    return f"runs the workflow {node.plan.name}", []
