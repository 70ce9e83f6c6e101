"""Telling when a step is over, and saving what it has made."""

from types import MappingProxyType
from typing import NamedTuple

from msgspec import Raw, json

from queuety.model import validators
from queuety.model.stored_json import split_fields
from queuety.model.text import plural, shortened
from queuety.model.workflows import budgets, compensation_stack, signals
from queuety.model.workflows.branch_merging import Branch, merge_branches
from queuety.model.workflows.plans import (
    Child,
    Delay,
    ForEach,
    Parallel,
    Repeat,
    WaitForSignal,
)
from queuety.model.workflows.run_storage import RunStorage, lineage
from queuety.model.workflows.runs import ActiveStep, PartKind, Run, RunFailed, WorkflowStatus
from queuety.model.workflows.state_json import (
    Updates,
    as_list,
    is_too_deep,
    merged,
    recode_values,
)

Results = dict[int, bytes]  # by the numbers of their jobs, in order

# What a step returned: updates, a jump with its updates, or nothing.
_returned = json.Decoder(dict[str, Raw] | tuple[str, dict[str, Raw]] | None).decode


class StepResult(NamedTuple):
    updates: Updates = MappingProxyType({})
    to: int | None = None  # the position, unless it is the next


def try_to_finish(storage: RunStorage, run: Run, active_step: ActiveStep) -> bool:
    """Even once the run has ended, a step whose jobs complete is recorded, and so can be undone."""
    if (way_out := _result_if_over(storage, run, active_step)) is None:
        return False
    progress, node = run.progress, run.node
    state = merged(storage.state(run), way_out.updates)
    budgets.reach(run, "state_bytes", len(state))
    storage.set_state(run, state)
    storage.drop_results(run)
    if node.compensation:
        compensation_stack.push(storage, run, node.compensation, state)
    run.note(
        storage.now,
        "step_completed",
        node.name,
        active_step.last_job if active_step.count == 1 else None,
    )
    progress.needs_sweep |= active_step.open > 0
    progress.active_step = None
    progress.position = progress.position + 1 if way_out.to is None else way_out.to
    return True


def made_so_far(storage: RunStorage, run: Run) -> bytes:
    """The state, with as much as can be kept of what an unfinished step's jobs have returned."""
    state, node, results = storage.state(run), run.node, _results(storage, run)
    if isinstance(node, Parallel):
        updates = merge_branches(state, _branches(storage, run, results))
    elif isinstance(node, ForEach):
        updates = _collected(node, results)
    else:
        updates = _updates(_only(results)) if results else {}
    whole = merged(state, updates)
    return whole if len(whole) <= run.plan.budgets["state_bytes"] else state


def _result_if_over(storage: RunStorage, run: Run, active_step: ActiveStep) -> StepResult | None:
    match node := run.node:
        case Delay():
            return StepResult() if run.is_live and storage.now >= (active_step.until or 0) else None
        case WaitForSignal():
            return _after_signal(storage, run, node, active_step) if run.is_live else None
        case Child():
            return _after_child(storage, run, node, storage.run(active_step.child or 0))
    if isinstance(node, ForEach):
        budgets.require_within(run, "state_bytes", active_step.result_bytes)
    if active_step.succeeded >= active_step.needed:
        return _after_jobs(storage, run, _results(storage, run))
    if active_step.succeeded + active_step.open < active_step.needed and not active_step.needs_jobs:
        is_quorum = active_step.needed < active_step.count
        short = (
            f" ({active_step.needed:,} of {active_step.count:,} must succeed)" if is_quorum else ""
        )
        item = _failed_item(storage, run, active_step)
        raise RunFailed(
            f"{node.name} failed{short}{item}: {active_step.problem}", lets_jobs_finish=True
        )
    reason = run.is_live and budgets.overspending(lineage(storage, run))
    if reason and storage.has_jobs_to_start(run):
        raise RunFailed(reason, lets_jobs_finish=True)
    return None


def _failed_item(storage: RunStorage, run: Run, active_step: ActiveStep) -> str:
    # A run that has failed comes here again as each of its other jobs ends.
    if (
        not (run.is_live and isinstance(node := run.node, ForEach))
        or active_step.problem_item is None
    ):
        return ""
    where = f" on {node.key}[{active_step.problem_item}]"
    if storage.keyring:  # an error is not encrypted
        return where
    item = json.decode(split_fields(storage.state(run))[node.key], type=list[Raw])[
        active_step.problem_item
    ]
    return f"{where} = {shortened(bytes(item).decode())}"


def _results(storage: RunStorage, run: Run) -> Results:
    return dict(sorted(storage.results(run).items()))


def _only(results: Results) -> bytes:
    return next(iter(results.values()))


def _after_jobs(storage: RunStorage, run: Run, results: Results) -> StepResult:
    match node := run.node:
        case Parallel():
            return _after_branches(storage, run, node, results)
        case ForEach():
            return StepResult(_collected(node, results))
        case Repeat(condition=str(key)):
            answer = split_fields(storage.state(run)).get(key, b"null")
            return _after_round(run, node, is_met=bool(json.decode(answer)))
        case Repeat():
            return _after_round(run, node, is_met=_only(results) == b"true")
    if isinstance(returned := _returned(_only(results)), tuple):
        return StepResult(returned[1], _jump(run, returned[0]))
    return StepResult(returned or {})


def _after_branches(storage: RunStorage, run: Run, node: Parallel, results: Results) -> StepResult:
    if any(result.startswith(b"[") for result in results.values()):
        raise RunFailed(f"a branch of {node.name} returned a Goto, which only a single step may")
    return StepResult(merge_branches(storage.state(run), _branches(storage, run, results)))


def _branches(storage: RunStorage, run: Run, results: Results) -> list[Branch]:
    given = run.progress.active_step.given if run.progress.active_step else {}
    return [
        Branch(_updates(it), recode_values(given.get(number, {}), storage.keyring.decrypt))
        for number, it in results.items()
    ]


def _collected(node: ForEach, results: Results) -> Updates:
    return {node.result_key: as_list(results.values())}


def _updates(result: bytes) -> Updates:
    returned = _returned(result)
    return returned[1] if isinstance(returned, tuple) else returned or {}


def _jump(run: Run, name: str) -> int:
    """Return the position. A loop that it lands outside will count its rounds afresh."""
    if (position := run.plan.position_of(name)) is None:
        hint = validators.suggestion(name, (node.name for node in run.plan.nodes))
        raise RunFailed(f"{run.node.name} returned a Goto to {name!r}, which is no step; {hint}")
    for end, node in enumerate(run.plan.nodes):
        if isinstance(node, Repeat) and not node.target <= position <= end:
            run.progress.rounds.pop(end, None)
    return position


def _after_round(run: Run, node: Repeat, *, is_met: bool) -> StepResult:
    position, rounds = run.progress.position, run.progress.rounds
    if is_met:
        rounds.pop(position, None)
        return StepResult()
    if (done := rounds.get(position, 0) + 1) >= node.most:
        raise RunFailed(
            f"{node.name} reached its max_iterations: not met after {plural(done, 'round')}"
        )
    rounds[position] = done
    return StepResult(to=node.target)


def _after_signal(
    storage: RunStorage, run: Run, node: WaitForSignal, active_step: ActiveStep
) -> StepResult | None:
    for holder, kept in signals.answers(storage, run, node.signal):
        holder.progress.signals.remove(kept)
        return StepResult(
            _updates_from_signal(node, storage.take(holder, PartKind.SIGNAL, kept.number))
        )
    if active_step.until and storage.now >= active_step.until:
        raise RunFailed(
            f"the signal {node.signal} did not come within its timeout of {node.timeout:g} s"
        )
    return None


def _updates_from_signal(node: WaitForSignal, data: bytes) -> Updates:
    if node.result_key is None and data.startswith(b"{"):
        return split_fields(data)
    is_kept = node.result_key is not None or data != b"null"
    return {node.result_key or node.signal: Raw(data)} if is_kept else {}


def _after_child(storage: RunStorage, run: Run, node: Child, child: Run) -> StepResult | None:
    if child.is_live:
        return None
    if child.status is not WorkflowStatus.COMPLETED:
        has_failed = child.status is WorkflowStatus.FAILED
        what_happened = f"failed: {child.progress.error}" if has_failed else "was cancelled"
        raise RunFailed(f"its child {child.plan.name} (run {child.id}) {what_happened}")
    compensation_stack.adopt(storage, run, child)  # even if its state is refused
    state = storage.state(child)
    if node.result_key and is_too_deep(state):
        raise RunFailed(f"the state would be nested more than {validators.MAX_DEPTH} deep")
    return StepResult({node.result_key: Raw(state)} if node.result_key else split_fields(state))
