"""Beginning a step."""

from collections.abc import Container, Sequence

from msgspec import Raw, ValidationError, json

from queuety.model.owners import Owner, Template
from queuety.model.submission import JobSpec
from queuety.model.text import plural
from queuety.model.times import micros
from queuety.model.workflows import budgets
from queuety.model.workflows.books import Books, lineage
from queuety.model.workflows.plans import (
    Call,
    Child,
    Delay,
    ForEach,
    Parallel,
    Plan,
    Repeat,
    WaitForSignal,
)
from queuety.model.workflows.runs import Halt, Run, Visit
from queuety.model.workflows.states import fields_of, for_a_branch, with_item, with_state

Job = tuple[Template, bytes, Owner]


def start(books: Books, plan: Plan, state: bytes, parent: Run | None = None) -> Run:
    run = books.add_run(plan, parent)
    books.set_state(run, state)
    run.note(books.now, "started")
    start_clock(books, run)
    return run


def start_clock(books: Books, run: Run) -> None:
    if run.plan.within is not None:
        run.progress.deadline = books.now + micros(run.plan.within)


def enter(books: Books, run: Run) -> None:
    node = run.node
    budgets.reach(run, "state_bytes", len(books.state(run)))
    transitions = run.progress.used.get("transitions", 0) + (not isinstance(node, Repeat))
    budgets.require_within(run, "transitions", transitions)
    run.progress.visit = visit = _begin(books, run)
    budgets.reach(run, "transitions", transitions)
    jobs = plural(visit.count, "job") if isinstance(node, Parallel | ForEach) else None
    detail = f"run {visit.child}" if visit.child else jobs
    run.note(books.now, "step_started", node.name, detail=detail)


def mend(books: Books, run: Run, visit: Visit) -> None:
    """After a retry, give a job to each branch that has neither a result nor a live job."""
    if (live := books.reopen(run)) is not None:
        visit.is_mending = False
        _dispatch(books, run, visit, _jobs(books, run), live | books.results(run).keys())


def _begin(books: Books, run: Run) -> Visit:
    match node := run.node:
        case Delay(seconds=seconds) | WaitForSignal(timeout=seconds):
            return Visit(until=None if seconds is None else books.now + micros(seconds))
        case Child():
            budgets.spend(lineage(books, run), "started_workflows", 1)
            return Visit(child=start(books, node.plan, books.state(run), run).id)
    jobs = _jobs(books, run)
    needed = node.needed if isinstance(node, ForEach) and node.needed else len(jobs)
    if needed > len(jobs):
        raise Halt(f"{node.name} needs {needed:,} to succeed, and has {plural(len(jobs), 'item')}")
    if not isinstance(node, Repeat):
        budgets.spend(lineage(books, run), "cost_units", sum(job.cost for job, _, _ in jobs))
    visit = Visit(run.take_numbers(len(jobs)), len(jobs), needed)
    _dispatch(books, run, visit, jobs)
    return visit


def _jobs(books: Books, run: Run) -> Sequence[Job]:
    state = books.state(run)
    match node := run.node:
        case Call():
            return [(node.job, with_state(state), Owner.STEP)]
        case Parallel():
            return [(job, for_a_branch(state), Owner.STEP) for job in node.jobs]
        case ForEach():
            items = _items(node, state)
            budgets.reach(run, "for_each_items", len(items))
            return [(node.job, with_item(item), Owner.ITEM) for item in items]
        case Repeat(condition=Template() as job):
            return [(job, with_state(state), Owner.CONDITION)]
    return []


def _items(node: ForEach, state: bytes) -> list[Raw]:
    try:
        return json.decode(fields_of(state)[node.key], type=list[Raw])
    except KeyError:
        raise Halt(f"{node.name} needs a list under {node.key!r}, which the state lacks") from None
    except ValidationError as error:
        raise Halt(f"{node.name} needs a list under {node.key!r}: {error}") from None


def _dispatch(
    books: Books, run: Run, visit: Visit, jobs: Sequence[Job], skipping: Container[int] = ()
) -> None:
    for number, (job, payload, kind) in enumerate(jobs, visit.first):
        if number not in skipping:
            books.dispatch(JobSpec.of(job, payload, kind, run.id, number))
            visit.open += 1
            run.progress.open_jobs += 1
