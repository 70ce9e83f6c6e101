"""What the buttons do to one job, queue, schedule, batch or run, if it stands as it was shown."""

import re
from typing import Any, Literal

import queuety.admin as admin
from queuety.client import Queuety
from queuety.model import validators
from queuety.model.batches import BatchRecord
from queuety.model.errors import JobStateError
from queuety.model.hashing import hex_digest
from queuety.model.jobs.records import JobRecord
from queuety.model.jobs.states import JobStatus
from queuety.model.output.spending import cap
from queuety.model.text import plural
from queuety.model.workflows.runs import WorkflowStatus
from queuety.store import queues
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import locks
from queuety.store.owners import batches, schedules
from queuety.store.reports import action_impact, job_records
from queuety.store.workflows import run_actions, run_records
from queuety.web import stale_forms
from queuety.web.actions.confirmation import confirm, described_retry, side_effects_text
from queuety.web.request_params import RequestParams

# Jobs


def retry_job(client: Queuety, params: RequestParams) -> str:
    def check(tx: Transaction) -> None:
        job = _job_as_seen(tx, params)
        which, runs = f"job {job.id} ({job.handler})", action_impact.runs_retried_with(tx, [job.id])
        if new_cap is not None:
            admin.require_enough(f"job {job.id}", "max_spend", new_cap, job.spent)
            confirm(params, _about_cap(which, new_cap, job.spent) + described_retry(runs))
        elif runs:
            confirm(params, f"Retry {which}?{described_retry(runs)}")

    new_cap = params.optional("max_spend", lambda text: cap(_typed_number(text)))
    return admin.retry_job(client, params.number("job"), check, new_cap)


def end_job(ending: Literal["cancelled", "deleted"], client: Queuety, params: RequestParams) -> str:
    def check(tx: Transaction) -> None:
        job = _job_as_seen(tx, params)
        which = f"job {job.id} ({job.handler})"
        question = f"Delete {which} for good?" if ending == "deleted" else f"Cancel {which}?"
        if job.status is JobStatus.PROCESSING:
            question += " It is running, and will be stopped."
        confirm(params, question + side_effects_text(action_impact.of_ending(tx, [job.id]), 1))

    return admin.end_job(client, params.number("job"), ending, check)


def signal_job(client: Queuety, params: RequestParams) -> str:
    def check(tx: Transaction) -> None:
        with_what = "" if text else " with no data"
        if not wait_id:
            confirm(
                params,
                f"Job {job_id} was not waiting for {name}. Keep it{with_what} for when it is?",
            )
        elif not text:  # which is what a stray press on a fresh form would send
            confirm(params, f"Send job {job_id} the signal {name} with no data?")

    job_id, name, text = params.number("job"), params.text("name"), params.text("data").strip()
    data = admin.parsed(text or "null", "the data", Any)
    wait_id = params.text("wait_id") if name in params.every("awaited") else None
    return admin.signal_job(client, job_id, name, data, _key_of_form(params, text), wait_id, check)


def fork_job(client: Queuety, params: RequestParams) -> str:
    job_id, step = params.number("job"), params.text("step")
    confirm(params, f"Fork job {job_id}? The new job runs {step}, and all that follows it, again.")
    return admin.fork_job(client, job_id, step, _key_of_form(params, step))


def _key_of_form(params: RequestParams, typed: str) -> str:
    """A signal or a fork leaves the job unchanged, so only a key can detect a double click."""
    return f"dashboard {params.number('drawn_at')} {hex_digest(typed.encode(errors='replace'), 8)}"


def _job_as_seen(tx: Transaction, params: RequestParams) -> JobRecord:
    ids = [params.number("job")]
    if not (locked := locks.lock_jobs(tx, ids)):
        raise _stale(f"job {ids[0]} has been deleted")
    (job,) = job_records.summaries(tx, ids)
    if stop_as := locked[0].stop_as:
        raise _stale(f"job {job.id} is already being stopped, and will be {stop_as.name.lower()}")
    if (shown := params.text("seen")) != stale_forms.of_job(job):
        again = shown.startswith(job.status)
        raise _stale(f"job {job.id} {'was retried, and ' * again}is {job.status} now")
    return job


# Queues and schedules


def set_queue_paused(is_paused: bool, client: Queuety, params: RequestParams) -> str:
    def change(tx: Transaction) -> None:
        if (queue in queues.paused(tx)) is is_paused:
            raise _stale(f"the queue {queue} is {'already' if is_paused else 'not'} paused")
        (queues.pause if is_paused else queues.resume)(tx, queue)

    queue = validators.checked("queue", validators.queue_name, params.text("queue"))
    client._open().write(change)
    return f"{'paused' if is_paused else 'resumed'} the queue {queue}"


def set_schedule_paused(is_paused: bool, client: Queuety, params: RequestParams) -> str:
    def change(tx: Transaction) -> None:
        if schedules.lock(tx, name).state.is_paused is is_paused:
            raise _stale(f"the schedule {name} is {'already' if is_paused else 'not'} paused")
        schedules.set_paused(tx, name, is_paused)

    name = _schedule_name(params)
    client._open().write(change)
    return f"{'paused' if is_paused else 'resumed'} the schedule {name}"


def run_schedule(client: Queuety, params: RequestParams) -> str:
    def check(tx: Transaction) -> None:
        state = schedules.lock(tx, name).state
        if params.text("seen") != stale_forms.of_schedule(state):
            job = f", as job {state.jobs[-1]}" if state.jobs else ""
            raise _stale(f"the schedule {name} has run since the page was drawn{job}")

    return admin.run_schedule(client, name := _schedule_name(params), check)


def _schedule_name(params: RequestParams) -> str:
    return validators.checked("schedule", validators.name, params.text("schedule"))


# Batches


def cancel_batch(client: Queuety, params: RequestParams) -> str:
    def check(tx: Transaction) -> BatchRecord:
        if (batch := batches.get_batch(tx, batch_id)).status != "running":
            raise _stale(f"batch {batch_id} is {batch.status} now")
        return batch

    batch_id, database = params.number("batch"), client._open()
    batch = database.read(check)
    count, buried = batch.pending_jobs, batch.failed_jobs
    question = f"Cancel batch {batch_id} and its {plural(count, 'unfinished job')}?"
    effects = side_effects_text(database.read(action_impact.of_cancelling_batch, batch_id), count)
    effects += f" Its {plural(buried, 'buried job')} can then never be retried." if buried else ""
    # Its jobs go on finishing meanwhile, so the answer cannot be held to their number.
    confirm(
        params,
        f"{question} Any that are running will be stopped.{effects}",
        about=(batch_id, bool(buried)),
    )
    return admin.cancel_batch(client, batch_id, check)


# Runs


def signal_run(client: Queuety, params: RequestParams) -> str:
    def check(tx: Transaction) -> None:
        run_actions.lock(tx, run_id)
        if params.text("seen") != stale_forms.of_run(tx, run_id).for_signal:
            raise _stale(
                f"run {run_id} has changed since the form was drawn, and {_now(tx, run_id)}"
            )
        if name not in run_records.expected_signals(tx, run_id):
            return  # it is refused anyway
        with_what = "" if text else " with no data"
        if not wait_id:
            confirm(
                params,
                f"Run {run_id} is not waiting for {name}. Keep it{with_what} for when it is?",
            )
        elif not text:  # which is what a stray press on a fresh form would send
            confirm(params, f"Send run {run_id} the signal {name} with no data?")

    run_id, name, text = params.number("run"), params.text("name"), params.text("data").strip()
    data = admin.parsed(text or "null", "the data", Any)
    # Another name than the awaited one is for a later wait.
    wait_id = params.text("wait_id") if name == params.text("awaited") else None
    return admin.signal_run(client, run_id, name, data, None, wait_id, check)


def set_run_status(
    done: Literal["paused", "resumed"], client: Queuety, params: RequestParams
) -> str:
    return admin.set_run_status(
        client, params.number("run"), done, lambda tx: _run_as_seen(tx, params)
    )


def retry_run(client: Queuety, params: RequestParams) -> str:
    def check(tx: Transaction) -> None:
        _run_as_seen(tx, params)
        if new_cap is not None:
            run = run_records.get_bare_run(tx, run_id)
            spent = run.progress.used.get("cost_units", 0)
            admin.require_enough(f"run {run_id}", "max_cost_units", new_cap, spent)
            confirm(params, _about_cap(f"run {run_id} ({run.plan.name})", new_cap, spent))

    new_cap = params.optional("max_cost_units", lambda text: validators.count(_typed_number(text)))
    return admin.retry_run(client, run_id := params.number("run"), check, new_cap)


def cancel_run(client: Queuety, params: RequestParams) -> str:
    def check(tx: Transaction) -> None:
        _run_as_seen(tx, params)
        run = run_records.get_bare_run(tx, run_id)
        undos, handlers = (
            run_records.compensations_if_cancelled(tx, run_id),
            len(run.plan.on_cancel),
        )
        or_more = ", or more if it gets further" if run.status is WorkflowStatus.RUNNING else ""
        effects = (
            (run.child_id, f" That cancels its child, run {run.child_id}."),
            (run.parent_id, f" Its parent, run {run.parent_id}, cannot go on without it."),
            (undos, f" {plural(undos, 'compensation')} will run{or_more}."),
            (handlers, f" {plural(handlers, 'on_cancel handler')} will run."),
        )
        question = f"Cancel run {run_id} ({run.plan.name}) for good?"
        question += "".join(sentence for is_so, sentence in effects if is_so)
        # A run goes on meanwhile, so the answer cannot be held to its step or its child.
        confirm(params, question, about=(run_id, bool(undos)))

    return admin.set_run_status(client, run_id := params.number("run"), "cancelled", check)


def _run_as_seen(tx: Transaction, params: RequestParams) -> None:
    run = run_actions.lock(tx, params.number("run"))
    if params.text("seen") != stale_forms.of_run(tx, run.id).for_buttons:
        raise _stale(f"run {run.id} has changed since the page was drawn, and {_now(tx, run.id)}")


def _now(tx: Transaction, run_id: int) -> str:
    run = run_records.get_run(tx, run_id)
    return f"is now {admin.run_status_text(run)}"


def _typed_number(text: str) -> int | float:
    """A comma is refused, since it marks thousands for some people and a fraction for others."""
    if not re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18})?", text := text.strip()):
        raise ValueError("must be a number, with no commas")
    return float(text) if "." in text else int(text)


def _about_cap(which: str, new_cap: float, spent: float) -> str:
    return f"Retry {which}, and let it spend {new_cap:,} in all? It has spent {spent:,}."


def _stale(reason: str) -> JobStateError:
    return JobStateError(f"nothing was done: {reason}")
