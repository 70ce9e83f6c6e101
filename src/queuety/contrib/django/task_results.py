"""A job as Django's Tasks API shows it."""

from dataclasses import fields
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeAlias

from django.conf import settings
from django.utils import timezone

from queuety.contrib.django.tasks_api import TaskError, TaskResult, TaskResultStatus, task_backends
from queuety.model.jobs.records import JobRecord
from queuety.model.jobs.states import JobStatus

if TYPE_CHECKING:
    from queuety.contrib.django.tasks_api import Task

AnyTask: TypeAlias = "Task[..., Any]"
Result: TypeAlias = "TaskResult[..., Any]"

_STATUSES = {
    JobStatus.PENDING: TaskResultStatus.READY,
    JobStatus.PROCESSING: TaskResultStatus.RUNNING,
    JobStatus.COMPLETED: TaskResultStatus.SUCCESSFUL,
}


def just_enqueued(
    task: AnyTask, job_id: int, created_at: datetime, payload: dict[str, Any]
) -> Result:
    return TaskResult(
        task=task,
        id=str(job_id),
        status=TaskResultStatus.READY,
        enqueued_at=_as_djangos(created_at),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=payload["args"],
        kwargs=payload["kwargs"],
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def is_by_name(payload: dict[str, Any]) -> bool:
    """A dispatch by name, as from a schedule, has only the keyword arguments as its payload."""
    return not payload.keys() >= {"args", "kwargs", "backend"}


def of_record(declared: AnyTask, job: JobRecord, spare_backend: str) -> Result:
    """`spare_backend` stands in for one that has left `TASKS`, so that `refresh()` works."""
    payload = job.payload
    if is_by_name(payload):
        payload = {"args": [], "kwargs": payload, "run_after": None}
        payload |= {"priority": declared.priority, "backend": declared.backend}
    run_after = payload["run_after"] and datetime.fromisoformat(payload["run_after"])
    task = _as_enqueued(
        declared,
        priority=payload["priority"],
        backend=payload["backend"] if payload["backend"] in task_backends else spare_backend,
        queue_name=job.queue,
        run_after=run_after,
    )
    errors = [
        TaskError(exception_class_path=it.type_path, traceback=it.traceback or it.message)
        for it in job.failures
    ]
    status = _STATUSES.get(job.status, TaskResultStatus.FAILED)
    if job.status is JobStatus.COMPLETED and job.error:  # or `return_value` would read as None
        status = TaskResultStatus.FAILED
        errors.append(TaskError(exception_class_path="queuety.ResultError", traceback=job.error))
    return changed(
        just_enqueued(task, job.id, job.created_at, payload),
        status=status,
        started_at=_as_djangos(job.started_at),
        last_attempted_at=_as_djangos(job.started_at),
        finished_at=_as_djangos(job.finished_at),
        errors=errors,
        worker_ids=["queuety"] * job.attempts,  # whose length is the API's count of attempts
        _return_value=job.result,
    )


def changed(result: Result, **values: object) -> Result:
    """In place: a result is frozen to all but its backend."""
    for name, value in values.items():
        object.__setattr__(result, name, value)
    return result


def _as_enqueued(declared: AnyTask, **values: object) -> AnyTask:
    """Any other way to copy a task checks it against today's settings, which may refuse it."""
    task = object.__new__(type(declared))
    for name in (field.name for field in fields(declared)):
        object.__setattr__(task, name, values.get(name, getattr(declared, name)))
    return task


def _as_djangos(when: datetime | None) -> datetime | None:
    return when if when is None or settings.USE_TZ else timezone.make_naive(when)
