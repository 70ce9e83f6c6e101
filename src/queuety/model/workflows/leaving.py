"""Telling when a step is over, and saving what it has made."""

from types import MappingProxyType
from typing import NamedTuple

from msgspec import Raw, json

from queuety.model import values
from queuety.model.text import plural, shortened
from queuety.model.workflows import budgets, signals, undos
from queuety.model.workflows.books import Books
from queuety.model.workflows.merging import Branch, merge_branches
from queuety.model.workflows.plans import (
    Child,
    Delay,
    ForEach,
    Parallel,
    Repeat,
    WaitForSignal,
)
from queuety.model.workflows.runs import Halt, Run, Shelf, Visit, WorkflowStatus
from queuety.model.workflows.states import Updates, as_list, fields_of, is_too_deep, merged

Results = dict[int, bytes]  # by the numbers of their jobs, in order

# What a step returned: updates, a jump with its updates, or nothing.
_returned = json.Decoder(dict[str, Raw] | tuple[str, dict[str, Raw]] | None).decode


class Exit(NamedTuple):
    updates: Updates = MappingProxyType({})
    to: int | None = None  # the position, unless it is the next


def try_to_leave(books: Books, run: Run, visit: Visit) -> bool:
    """Even once the run has ended, a step whose jobs complete is recorded, and so can be undone."""
    if (way_out := _exit(books, run, visit)) is None:
        return False
    progress, node = run.progress, run.node
    state = merged(books.state(run), way_out.updates)
    budgets.reach(run, "state_bytes", len(state))
    books.set_state(run, state)
    books.drop_results(run)
    if node.compensation:
        undos.push(books, run, node.compensation, state)
    run.note(books.now, "step_completed", node.name, visit.last_job if visit.count == 1 else None)
    progress.needs_sweep |= visit.open > 0
    progress.visit = None
    progress.position = progress.position + 1 if way_out.to is None else way_out.to
    return True


def made_so_far(books: Books, run: Run) -> bytes:
    """The state, with as much as can be kept of what an unfinished step's jobs have returned."""
    state, node, results = books.state(run), run.node, _results(books, run)
    if isinstance(node, Parallel):
        updates = merge_branches(state, _branches(run, results))
    elif isinstance(node, ForEach):
        updates = _collected(node, results)
    else:
        updates = _updates(_only(results)) if results else {}
    whole = merged(state, updates)
    return whole if len(whole) <= run.plan.budgets["state_bytes"] else state


def _exit(books: Books, run: Run, visit: Visit) -> Exit | None:
    match node := run.node:
        case Delay():
            return Exit() if run.is_live and books.now >= (visit.until or 0) else None
        case WaitForSignal():
            return _after_signal(books, run, node, visit) if run.is_live else None
        case Child():
            return _after_child(books, run, node, books.run(visit.child or 0))
    if isinstance(node, ForEach):
        budgets.require_within(run, "state_bytes", visit.result_bytes)
    if visit.succeeded >= visit.needed:
        return _after_jobs(books, run, _results(books, run))
    if visit.succeeded + visit.open < visit.needed and not visit.is_mending:
        is_quorum = visit.needed < visit.count
        short = f" ({visit.needed:,} of {visit.count:,} must succeed)" if is_quorum else ""
        item = _failed_item(books, run, visit)
        raise Halt(f"{node.name} failed{short}{item}: {visit.problem}", lets_jobs_finish=True)
    return None


def _failed_item(books: Books, run: Run, visit: Visit) -> str:
    # A run that has failed comes here again as each of its other jobs ends.
    if not (run.is_live and isinstance(node := run.node, ForEach)) or visit.problem_item is None:
        return ""
    item = json.decode(fields_of(books.state(run))[node.key], type=list[Raw])[visit.problem_item]
    return f" on {node.key}[{visit.problem_item}] = {shortened(bytes(item).decode())}"


def _results(books: Books, run: Run) -> Results:
    return dict(sorted(books.results(run).items()))


def _only(results: Results) -> bytes:
    return next(iter(results.values()))


def _after_jobs(books: Books, run: Run, results: Results) -> Exit:
    match node := run.node:
        case Parallel():
            return _after_branches(books, run, node, results)
        case ForEach():
            return Exit(_collected(node, results))
        case Repeat(condition=str(key)):
            answer = fields_of(books.state(run)).get(key, b"null")
            return _after_round(run, node, is_met=bool(json.decode(answer)))
        case Repeat():
            return _after_round(run, node, is_met=_only(results) == b"true")
    if isinstance(returned := _returned(_only(results)), tuple):
        return Exit(returned[1], _jump(run, returned[0]))
    return Exit(returned or {})


def _after_branches(books: Books, run: Run, node: Parallel, results: Results) -> Exit:
    if any(result.startswith(b"[") for result in results.values()):
        raise Halt(f"a branch of {node.name} returned a Goto, which only a single step may")
    return Exit(merge_branches(books.state(run), _branches(run, results)))


def _branches(run: Run, results: Results) -> list[Branch]:
    given = run.progress.visit.given if run.progress.visit else {}
    return [Branch(_updates(it), given.get(number, {})) for number, it in results.items()]


def _collected(node: ForEach, results: Results) -> Updates:
    return {node.result_key: as_list(results.values())}


def _updates(result: bytes) -> Updates:
    returned = _returned(result)
    return returned[1] if isinstance(returned, tuple) else returned or {}


def _jump(run: Run, name: str) -> int:
    """Return the position. A loop that it lands outside will count its rounds afresh."""
    if (position := run.plan.position_of(name)) is None:
        hint = values.suggestion(name, (node.name for node in run.plan.nodes))
        raise Halt(f"{run.node.name} returned a Goto to {name!r}, which is no step; {hint}")
    for end, node in enumerate(run.plan.nodes):
        if isinstance(node, Repeat) and not node.target <= position <= end:
            run.progress.rounds.pop(end, None)
    return position


def _after_round(run: Run, node: Repeat, *, is_met: bool) -> Exit:
    position, rounds = run.progress.position, run.progress.rounds
    if is_met:
        rounds.pop(position, None)
        return Exit()
    if (done := rounds.get(position, 0) + 1) >= node.most:
        raise Halt(f"{node.name} reached its max_iterations: not met after {plural(done, 'round')}")
    rounds[position] = done
    return Exit(to=node.target)


def _after_signal(books: Books, run: Run, node: WaitForSignal, visit: Visit) -> Exit | None:
    for holder, kept in signals.answers(books, run, node.signal):
        holder.progress.signals.remove(kept)
        return Exit(_heard(node, books.take(holder, Shelf.SIGNAL, kept.number)))
    if visit.until and books.now >= visit.until:
        raise Halt(
            f"the signal {node.signal} did not come within its timeout of {node.timeout:g} s"
        )
    return None


def _heard(node: WaitForSignal, data: bytes) -> Updates:
    if node.result_key is None and data.startswith(b"{"):
        return fields_of(data)
    is_kept = node.result_key is not None or data != b"null"
    return {node.result_key or node.signal: Raw(data)} if is_kept else {}


def _after_child(books: Books, run: Run, node: Child, child: Run) -> Exit | None:
    if child.is_live:
        return None
    if child.status is not WorkflowStatus.COMPLETED:
        has_failed = child.status is WorkflowStatus.FAILED
        news = f"failed: {child.progress.error}" if has_failed else "was cancelled"
        raise Halt(f"its child {child.plan.name} (run {child.id}) {news}")
    undos.adopt(books, run, child)  # even if its state is refused
    state = books.state(child)
    if node.result_key and is_too_deep(state):
        raise Halt(f"the state would be nested more than {values.MAX_DEPTH} deep")
    return Exit({node.result_key: Raw(state)} if node.result_key else fields_of(state))
