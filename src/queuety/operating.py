"""What an operator can ask for by command or in the dashboard. Each returns what to tell them."""

from typing import Any, Literal

import msgspec

import queuety.store as store
from queuety.client import Queuety
from queuety.model.errors import JobNotFound, JobStateError, PayloadError
from queuety.model.statuses import JobStatus
from queuety.model.workflows.runs import WorkflowStatus
from queuety.runs import WorkflowRun


def parsed(text: str, what: str, kind: Any = dict[str, Any]) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        wanted = "JSON" if kind is Any else "a JSON object"
        raise PayloadError(f"{what} is not {wanted}: {error}") from None


def retry_job(client: Queuety, job_id: int) -> str:
    if (live := client.retry(job_id)) != job_id:
        raise JobStateError(f"job {job_id} was not retried: its unique twin, job {live}, is live")
    return f"job {job_id} is pending again"


def end_job(client: Queuety, job_id: int, ending: Literal["cancelled", "buried", "deleted"]) -> str:
    end = {"cancelled": client.cancel, "buried": client.bury, "deleted": client.delete}[ending]
    is_too_late = end(job_id) is False
    try:
        status = client.get_job(job_id).status
    except JobNotFound:
        status = None
    if is_too_late:
        raise JobStateError(f"job {job_id} cannot be {ending}: it is already {status or 'gone'}")
    is_running = status is JobStatus.PROCESSING
    return f"job {job_id} {'is being stopped, and will be' if is_running else 'was'} {ending}"


def run_schedule(client: Queuety, name: str) -> str:
    job_id, behind = client._open().write(store.schedules.run_now, name)
    if job_id is None:
        raise JobStateError(f"{name} was not run, since it would overlap its job {behind}")
    return f"dispatched job {job_id}" + (f", which waits for job {behind}" if behind else "")


def cancel_batch(client: Queuety, batch_id: int) -> str:
    if not client.find_batch(batch_id).cancel():
        raise JobStateError(f"batch {batch_id} cannot be cancelled: it has finished")
    return f"batch {batch_id} was cancelled"


def steer_run(client: Queuety, run_id: int, done: Literal["paused", "resumed", "cancelled"]) -> str:
    run = client.find_workflow(run_id)
    if not {"paused": run.pause, "resumed": run.resume, "cancelled": run.cancel}[done]():
        raise JobStateError(f"run {run.id} cannot be {done}: it is {run.status}")
    return _after(run, done)


def signal_run(
    client: Queuety, run_id: int, name: str, data: object, key: str | None, wait_id: str | None
) -> str:
    if not client.signal(run_id, name, data, key=key, wait_id=wait_id):
        return f"run {run_id} already had this signal, so the repeat was ignored"
    return _after(client.find_workflow(run_id), "signalled")


def retry_run(client: Queuety, run_id: int) -> str:
    (run := client.find_workflow(run_id)).retry()
    if run.status is WorkflowStatus.FAILED:
        raise JobStateError(f"run {run.id} failed again at once: {run.error}")
    return _after(run, "retried")


def _after(run: WorkflowRun, done: str) -> str:
    wait = f" for {run.waiting_for}" if run.status is WorkflowStatus.WAITING else ""
    return f"run {run.id} was {done}" + (
        "" if run.status == done else f", and is {run.status}{wait}"
    )
