"""What a run does when one of its jobs changes, and which state it needs each job to be in."""

from collections.abc import Sequence

from queuety.model.jobs.faults import MAX_MESSAGE
from queuety.model.jobs.owners import Owner
from queuety.model.jobs.state_machine import EXPIRED_AT, Change, StoredJob
from queuety.model.jobs.states import LIVE, State
from queuety.model.text import storable
from queuety.model.workflows import pause_resume_retry
from queuety.model.workflows.plans import ForEach
from queuety.model.workflows.run_storage import RunStorage
from queuety.model.workflows.runs import ActiveStep, PartKind, Run, WorkflowStatus
from queuety.model.workflows.state_json import recode_values, without_given

_MISSING = "a job was deleted or ended with SQL"


def on_job_change(storage: RunStorage, run: Run, change: Change) -> None:
    job, progress = change.job, run.progress
    active_step = _step_of(run, job.owner_part)
    opened = (change.state in LIVE) - (job.state in LIVE)
    progress.open_jobs += opened
    if job.owner_kind is Owner.UNDO:
        if opened < 0:
            _on_compensation_end(storage, run, change)
        return
    if active_step:
        active_step.open += opened
        if opened < 0:
            _on_step_job_end(storage, run, active_step, change)
        elif (
            opened
            and run.status is WorkflowStatus.FAILED
            and not obstacle_to_reviving(storage, job)
        ):
            pause_resume_retry.retry(storage, run)
    if change.state in LIVE and required_state(run, change.state, job.owner_part):
        progress.needs_sweep = True


def recount(storage: RunStorage, run: Run, live: Sequence[int | None]) -> None:
    """`live` has the numbers of its live jobs. Any other that it still counts was deleted."""
    progress, active_step = run.progress, run.progress.active_step
    if progress.open_jobs > len(live) and (progress.has_undone or progress.cancel_handlers_sent):
        run.note(storage.now, "undo_failed", detail=_MISSING)
        _add_error(run, f"a compensation or an on_cancel handler failed: {_MISSING}")
    progress.open_jobs = len(live)
    if active_step and (still_open := sum(map(active_step.has, live))) != active_step.open:
        active_step.open, active_step.problem, active_step.problem_item = still_open, _MISSING, None


def required_state(run: Run, state: State, number: int | None) -> State | None:
    """The state that a step's job must be put in, unless it may stay as it is."""
    is_current = _step_of(run, number) is not None
    if state is State.BURIED:
        return State.CANCELLED if run.status is WorkflowStatus.CANCELLED else None
    if state is State.RUNNING and is_current:
        # Stopped halfway, a step might have had an effect that nobody knows to undo.
        may_finish = run.is_live or run.progress.lets_jobs_finish or run.node.compensation
        return None if may_finish else State.CANCELLED
    if not (is_current and run.is_live):
        return State.CANCELLED
    if run.progress.is_paused:
        return None if state is State.WAITING else State.WAITING
    return State.SCHEDULED if state is State.WAITING else None


def obstacle_to_reviving(storage: RunStorage, job: StoredJob) -> str | None:
    if job.owner_kind is Owner.UNDO:
        return None
    run = storage.run(job.owner_id or 0)
    if not run.is_live and (obstacle := pause_resume_retry.obstacle_to_retry(storage, run)):
        return f"run {run.id} cannot be retried: {obstacle}"
    return None if _step_of(run, job.owner_part) else f"run {run.id} has gone on without it"


def _step_of(run: Run, number: int | None) -> ActiveStep | None:
    active_step = run.progress.active_step
    return active_step if active_step and active_step.has(number) else None


def _on_step_job_end(
    storage: RunStorage, run: Run, active_step: ActiveStep, change: Change
) -> None:
    job = change.job
    active_step.last_job = job.id
    item = (job.owner_part or 0) - active_step.first if job.owner_kind is Owner.ITEM else None
    if change.state is State.COMPLETED:
        has_run = job.state is State.RUNNING  # or it was skipped for overlapping another
        result = (has_run and change.result) or b"null"
        result = storage.keyring.decrypt(result)
        if job.owner_kind is Owner.STEP:
            result, given = without_given(result)
            given = recode_values(given, storage.keyring.encrypt)
            active_step.given |= {job.owner_part or 0: given} if given else {}
        if active_step.succeeded < active_step.needed:
            storage.put(run, PartKind.RESULT, job.owner_part or 0, result)
            active_step.succeeded += 1
            active_step.result_bytes += len(result)
    elif change.state is State.BURIED:
        active_step.problem, active_step.problem_item, active_step.needs_jobs = (
            _problem(change),
            item,
            False,
        )
        which = f"{run.node.key}[{item}]: " if isinstance(run.node, ForEach) else ""
        run.note(storage.now, "job_buried", run.node.name, job.id, f"{which}{change.error}")
    elif run.is_live and not active_step.needs_jobs:
        active_step.problem, active_step.problem_item = _problem(change), item


def _on_compensation_end(storage: RunStorage, run: Run, change: Change) -> None:
    job = change.job
    if change.state is State.COMPLETED:
        run.note(storage.now, "undo_completed", job_id=job.id, detail=job.handler)
        return
    reason = change.error or f"it was {change.state.name.lower()}"
    run.note(storage.now, "undo_failed", job_id=job.id, detail=f"{job.handler}: {reason}")
    _add_error(run, f"{job.handler} failed: {_problem(change)}")


def _add_error(run: Run, problem: str) -> None:
    problems = filter(None, (run.progress.error, problem))
    run.progress.error = storable("; then ".join(problems), MAX_MESSAGE)


def _problem(change: Change) -> str:
    if change.state is State.BURIED:
        return f"{change.error} (job {change.job.id})"
    if (change.error or "").startswith(EXPIRED_AT):
        return f"job {change.job.id} expired"
    return f"job {change.job.id} was {change.state.name.lower()}"
