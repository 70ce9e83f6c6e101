"""What an operator can ask for by command or in the dashboard. Each returns what to tell them.

A `check` runs first, in the same transaction, and raises to refuse the change.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import msgspec

import queuety.store as store
from queuety.builders.signals import new_signal
from queuety.client import Queuety
from queuety.model import validators
from queuety.model.errors import JobNotFound, JobStateError, OptionError, PayloadError
from queuety.model.jobs.states import JobStatus, State
from queuety.model.output.spending import cap
from queuety.model.text import plural
from queuety.model.workflows.runs import WorkflowStatus

if TYPE_CHECKING:
    from queuety.model.workflows.run_records import RunRecord
    from queuety.store.db.transaction import Transaction

Check = Callable[["Transaction"], object] | None


def parsed(text: str, what: str, kind: Any = dict[str, Any]) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        wanted = "JSON" if kind is Any else "a JSON object"
        raise PayloadError(f"{what} is not {wanted}: {error}") from None


def retry_job(
    client: Queuety, job_id: int, check: Check = None, max_spend: float | None = None
) -> str:
    def retry(tx: "Transaction") -> str:
        if (live := store.jobs.manual_actions.retry(tx, job_id, new_cap)) != job_id:
            duplicate = f"its duplicate, job {live}, is live"
            raise JobStateError(f"job {job_id} was not retried: {duplicate}")
        if new_cap is None:
            return f"job {job_id} is pending again"
        (job,) = store.reports.job_records.summaries(tx, [job_id])
        require_enough(f"job {job_id}", "max_spend", new_cap, job.spent)
        return f"job {job_id} is pending again, and has spent {job.spent:,} of {new_cap:,}"

    new_cap = validators.optional("max_spend", cap, max_spend)
    return _change(client, check, retry)


def end_job(
    client: Queuety,
    job_id: int,
    ending: Literal["cancelled", "buried", "deleted"],
    check: Check = None,
) -> str:
    def end(tx: "Transaction") -> str:
        if not store.jobs.locks.lock_jobs(tx, [job_id]):
            raise JobNotFound(job_id)
        status, _ = store.reports.job_records.status_and_queue(tx, job_id)
        others = (
            0
            if ending == "buried"
            else store.reports.action_impact.of_ending(tx, [job_id]).cancelled
        )
        if not store.jobs.manual_actions.end(tx, job_id, State[ending.upper()]):
            now = "being stopped" if status is JobStatus.PROCESSING else status
            raise JobStateError(f"job {job_id} cannot be {ending}: it is already {now}")
        verb = "will be" if status is JobStatus.PROCESSING else "was"
        stopped = "is being stopped, and " if status is JobStatus.PROCESSING else ""
        too = f", which cancels {plural(others, 'job')} waiting on it" if others else ""
        return f"job {job_id} {stopped}{verb} {ending}{too}"

    return _change(client, check, end)


def signal_job(
    client: Queuety,
    job_id: int,
    name: str,
    data: object,
    key: str | None,
    wait_id: str | None,
    check: Check = None,
) -> str:
    def signal(tx: "Transaction") -> str:
        if not store.steps.signals.send(tx, new):
            return f"job {job_id} already had this signal, so the repeat was ignored"
        is_awaited = name in store.reports.step_records.awaited_signals(tx, job_id)
        return f"job {job_id} was signalled" + (
            "" if is_awaited else f", and keeps {name} until it waits for that"
        )

    new = new_signal(client._sink, client.find_job(job_id), name, data, key, wait_id)
    return _change(client, check, signal)


def fork_job(client: Queuety, job_id: int, from_step: str, key: str | None = None) -> str:
    new_id = client._open().write(store.steps.forks.fork, job_id, from_step, key)
    return f"job {new_id} is a fork of job {job_id}, and goes on from {from_step}"


def run_schedule(client: Queuety, name: str, check: Check = None) -> str:
    def run(tx: "Transaction") -> str:
        job_id, behind = store.owners.schedules.run_now(tx, name)
        return f"dispatched job {job_id}" + (f", which waits for job {behind}" if behind else "")

    return _change(client, check, run)


def cancel_batch(client: Queuety, batch_id: int, check: Check = None) -> str:
    def cancel(tx: "Transaction") -> str:
        if store.owners.cancel_and_wake.cancel_batch(tx, batch_id).status != "cancelled":
            raise JobStateError(f"batch {batch_id} cannot be cancelled: it has finished")
        return f"batch {batch_id} was cancelled"

    validators.row_id("batch", batch_id)
    return _change(client, check, cancel)


def set_run_status(
    client: Queuety,
    run_id: int,
    done: Literal["paused", "resumed", "cancelled"],
    check: Check = None,
) -> str:
    def change(tx: "Transaction") -> str:
        acting = store.workflows.run_actions
        status = acting.lock(tx, run_id).status
        if status is WorkflowStatus.PAUSED and done == "paused":
            return f"run {run_id} was already paused"
        act = {"paused": acting.pause, "resumed": acting.resume, "cancelled": acting.cancel}[done]
        if (done == "resumed" and status is not WorkflowStatus.PAUSED) or not act(tx, run_id):
            raise JobStateError(f"run {run_id} cannot be {done}: it is {status}")
        return _after(tx, run_id, done)

    validators.row_id("workflow run", run_id)
    return _change(client, check, change)


def signal_run(
    client: Queuety,
    run_id: int,
    name: str,
    data: object,
    key: str | None,
    wait_id: str | None,
    check: Check = None,
) -> str:
    def signal(tx: "Transaction") -> str:
        store.workflows.run_actions.lock(tx, run_id)
        is_expected = wait_id or name in store.workflows.run_records.expected_signals(tx, run_id)
        if not store.workflows.run_actions.signal(tx, new):
            return f"run {run_id} already had this signal, so the repeat was ignored"
        if not is_expected:  # code may count on a `Goto`, but a person has more likely made a slip
            raise JobStateError(f"run {run_id} has no unanswered wait for {name} ahead of it")
        return _after(tx, run_id, "signalled")

    new = new_signal(client._sink, run_id, name, data, key, wait_id)
    return _change(client, check, signal)


def retry_run(
    client: Queuety, run_id: int, check: Check = None, max_cost_units: int | None = None
) -> str:
    def retry(tx: "Transaction") -> str:
        if units is not None:
            spent = store.workflows.run_actions.lock(tx, run_id).progress.used.get("cost_units", 0)
            require_enough(f"run {run_id}", "max_cost_units", units, spent)
        store.workflows.run_actions.retry(tx, run_id, units)
        return _after(tx, run_id, "retried")

    validators.row_id("workflow run", run_id)
    units = validators.optional("max_cost_units", validators.count, max_cost_units)
    said = _change(client, check, retry)
    if (run := client.find_workflow(run_id)).status is WorkflowStatus.FAILED:
        raise JobStateError(f"run {run_id} failed again at once: {run.error}")
    return said


def require_enough(which: str, option: str, new_cap: float, spent: float) -> None:
    """A new cap that is below what was spent was probably meant as an addition."""
    if new_cap < spent:
        raise OptionError(
            f"{which} has already spent {spent:,}, so {option} must be at least that, "
            f"not {new_cap:,}"
        )


def run_status_text(run: "RunRecord") -> str:
    return f"waiting for {run.waiting_for}" if run.status is WorkflowStatus.WAITING else run.status


def _change(client: Queuety, check: Check, change: Callable[["Transaction"], str]) -> str:
    def checked(tx: "Transaction") -> str:
        if check:
            check(tx)
        return change(tx)

    return client._open().write(checked)


def _after(tx: "Transaction", run_id: int, done: str) -> str:
    run = store.workflows.run_records.get_run(tx, run_id)
    return f"run {run_id} was {done}" + (
        "" if run.status == done else f", and is {run_status_text(run)}"
    )
