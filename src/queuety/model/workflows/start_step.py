"""Beginning a step."""

from collections.abc import Container, Sequence

from msgspec import Raw, ValidationError, json

from queuety.model.jobs.owners import Owner
from queuety.model.jobs.submission import JobSpec
from queuety.model.options import JobTemplate
from queuety.model.stored_json import split_fields
from queuety.model.text import plural
from queuety.model.times import micros
from queuety.model.workflows import budgets
from queuety.model.workflows.plans import (
    Call,
    Child,
    Delay,
    ForEach,
    Parallel,
    Repeat,
    WaitForSignal,
    WorkflowPlan,
)
from queuety.model.workflows.run_storage import RunStorage, lineage
from queuety.model.workflows.runs import ActiveStep, Run, RunFailed
from queuety.model.workflows.state_json import for_a_branch, with_item, with_state

_NewJob = tuple[JobTemplate, bytes, Owner]


def start_run(
    storage: RunStorage, plan: WorkflowPlan, state: bytes, parent: Run | None = None
) -> Run:
    run = storage.add_run(plan, parent)
    storage.set_state(run, state)
    run.note(storage.now, "started")
    start_clock(storage, run)
    return run


def start_clock(storage: RunStorage, run: Run) -> None:
    if run.plan.within is not None:
        run.progress.deadline = storage.now + micros(run.plan.within)


def start_step(storage: RunStorage, run: Run) -> None:
    node = run.node
    if not isinstance(node, Repeat):  # which may only find that the run is done
        budgets.require_not_overspent(lineage(storage, run))
    budgets.reach(run, "state_bytes", len(storage.state(run)))
    transitions = run.progress.used.get("transitions", 0) + (not isinstance(node, Repeat))
    budgets.require_within(run, "transitions", transitions)
    run.progress.active_step = active_step = _begin(storage, run)
    budgets.reach(run, "transitions", transitions)
    jobs = plural(active_step.count, "job") if isinstance(node, Parallel | ForEach) else None
    detail = f"run {active_step.child}" if active_step.child else jobs
    run.note(storage.now, "step_started", node.name, detail=detail)


def dispatch_missing_jobs(storage: RunStorage, run: Run, active_step: ActiveStep) -> None:
    """After a retry, give a job to each branch that has neither a result nor a live job."""
    budgets.require_not_overspent(lineage(storage, run))
    if (live := storage.reopen(run)) is not None:
        active_step.needs_jobs = False
        kept = live | storage.results(run).keys()
        storage.discard_chunks(run, {*active_step.numbers} - kept)
        _dispatch(storage, run, active_step, _jobs(storage, run), kept)


def _begin(storage: RunStorage, run: Run) -> ActiveStep:
    match node := run.node:
        case Delay(seconds=seconds) | WaitForSignal(timeout=seconds):
            return ActiveStep(until=None if seconds is None else storage.now + micros(seconds))
        case Child():
            budgets.spend(lineage(storage, run), "started_workflows", 1)
            return ActiveStep(child=start_run(storage, node.plan, storage.state(run), run).id)
    jobs = _jobs(storage, run)
    needed = node.needed if isinstance(node, ForEach) and node.needed else len(jobs)
    if needed > len(jobs):
        raise RunFailed(
            f"{node.name} needs {needed:,} to succeed, and has {plural(len(jobs), 'item')}"
        )
    if not isinstance(node, Repeat):
        budgets.spend(lineage(storage, run), "cost_units", sum(job.cost for job, _, _ in jobs))
    active_step = ActiveStep(run.take_numbers(len(jobs)), len(jobs), needed)
    _dispatch(storage, run, active_step, jobs)
    return active_step


def _jobs(storage: RunStorage, run: Run) -> Sequence[_NewJob]:
    state = storage.state(run)
    match node := run.node:
        case Call():
            return [(node.job, with_state(state), Owner.STEP)]
        case Parallel():
            return [(job, for_a_branch(state), Owner.STEP) for job in node.jobs]
        case ForEach():
            items = _items(node, state)
            budgets.reach(run, "for_each_items", len(items))
            return [(node.job, with_item(item), Owner.ITEM) for item in items]
        case Repeat(condition=JobTemplate() as job):
            return [(job, with_state(state), Owner.CONDITION)]
    return []


def _items(node: ForEach, state: bytes) -> list[Raw]:
    try:
        return json.decode(split_fields(state)[node.key], type=list[Raw])
    except KeyError:
        raise RunFailed(
            f"{node.name} needs a list under {node.key!r}, which the state lacks"
        ) from None
    except ValidationError as error:
        raise RunFailed(f"{node.name} needs a list under {node.key!r}: {error}") from None


def _dispatch(
    storage: RunStorage,
    run: Run,
    active_step: ActiveStep,
    jobs: Sequence[_NewJob],
    skipping: Container[int] = (),
) -> None:
    for number, (job, payload, kind) in enumerate(jobs, active_step.first):
        if number not in skipping:
            storage.dispatch(JobSpec(job, payload, kind, run.id, number))
            active_step.open += 1
            run.progress.open_jobs += 1
