"""A backend for Django's Tasks API. Each task is a named handler, called by its module path."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from asgiref.sync import sync_to_async
from django.utils import timezone
from msgspec.structs import replace

import queuety.store as store
from queuety.contrib.django import task_results
from queuety.contrib.django.task_results import AnyTask, Result
from queuety.contrib.django.tasks_api import (
    BaseTaskBackend,
    Task,
    TaskContext,
    TaskError,
    TaskResultDoesNotExist,
    TaskResultStatus,
    normalize_json,
    signals,
    task_backends,
)
from queuety.default_client import default_client
from queuety.definitions import registry
from queuety.definitions.dispatch import prepare
from queuety.definitions.handlers import HandlerDefinition
from queuety.model import validators
from queuety.model.control_flow import NOT_FAILURES
from queuety.model.current_job import current_job
from queuety.model.errors import JobNotFound
from queuety.model.jobs.faults import Fault
from queuety.model.jobs.retry_rules import check_retry_on
from queuety.model.jobs.submission import Receipt, Submission
from queuety.model.option_combinations import require_companions
from queuety.model.options import NO_OPTIONS, Options
from queuety.model.times import from_stored
from queuety.payloads.arguments import Arguments
from queuety.submit.job_specs import check_dispatch_options, specify
from queuety.submit.sinks import current_sink, submit_to
from queuety.submit.unsent_jobs import send_unsent_jobs

_declared: dict[str, AnyTask] = {}  # by module path: all that a row can name


class QueuetyBackend(BaseTaskBackend):
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        given = {key.lower(): value for key, value in self.options.items()}
        self.retry_on = validators.optional("retry_on", check_retry_on, given.pop("retry_on", None))
        # One attempt, because a task written for Django's own backends does not expect a second.
        self._job_options = check_dispatch_options({"max_attempts": 1} | given)
        require_companions(self._job_options, NO_OPTIONS)

    def validate_task(self, task: AnyTask) -> None:
        """Django calls this as each task is declared, which is how a worker learns of it."""
        super().validate_task(task)
        _adopt(task)

    def enqueue(self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        payload = {
            "args": normalize_json(args),
            "kwargs": normalize_json(kwargs),
            "priority": int(task.priority),
            "backend": self.alias,
            "run_after": task.run_after and task.run_after.isoformat(),
        }
        result = task_results.just_enqueued(task, *self._store(task, payload), payload)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Result:
        with suppress(ValueError, JobNotFound):
            job = default_client.get_job(int(result_id))
            if job.handler in _declared:
                return task_results.of_record(_declared[job.handler], job, self.alias)
        raise TaskResultDoesNotExist(result_id)

    def _store(self, task: AnyTask, payload: dict[str, Any]) -> tuple[int, datetime]:
        """Return the job's id, and when it was created by the database's clock."""
        when = task.run_after
        at = timezone.make_aware(when) if when and timezone.is_naive(when) else when
        options = check_dispatch_options({"queue": task.queue_name, "at": at})
        send_unsent_jobs()
        sink = current_sink()
        # All 201 priorities keep their order: the column holds more than `Priority` has.
        spec = specify(
            prepare(task.module_path, payload, sink),
            replace(options.over(self._job_options), priority=task.priority),
        )
        receipt = Receipt()
        (job_id,) = submit_to(sink, Submission([spec], receipt=receipt))
        # Inside a transaction, or the fake, the receipt is left blank.
        stored = receipt.created_at or default_client._open().read(
            store.jobs.submissions.creation_time, job_id
        )
        # The id may be that of a duplicate, which may be gone by now.
        return job_id, from_stored(stored) if stored else datetime.now(UTC)


def adopt_tasks_in(modules: Iterable[str]) -> None:
    """Those declared for another backend too, since `using(backend=...)` can send them here."""
    prefixes = tuple(f"{name}." for name in modules)
    for name, module in sys.modules.copy().items():
        for value in vars(module).values() if f"{name}.".startswith(prefixes) else ():
            if issubclass(type(value), Task):  # isinstance() would wake a lazy object
                _adopt(value)


class _TaskDefinition(HandlerDefinition):
    """A job follows the `retry_on` of the backend that it was enqueued with."""

    varies = True

    def options_of(self, subject: Arguments) -> Options:
        if task_results.is_by_name(subject):
            return _options_as_declared(_declared[self.name])
        if (alias := subject["backend"]) not in task_backends:
            return self.options
        return replace(self.options, retry_on=getattr(task_backends[alias], "retry_on", None))


def _options_as_declared(task: AnyTask) -> Options:
    options = Options(max_attempts=1)
    if isinstance(backend := task.get_backend(), QueuetyBackend):
        options = replace(backend._job_options, retry_on=backend.retry_on)
    return replace(options, queue=task.queue_name, priority=task.priority)


def _adopt(task: AnyTask) -> None:
    known = _declared.get(task.module_path)
    if known is None or known.func is not task.func:
        _declared[task.module_path] = task
        registry.add(_TaskDefinition(task.module_path, _handler_for(task), {}))


def _handler_for(task: AnyTask) -> Callable[[dict[str, Any]], object]:
    def run(payload: dict[str, Any]) -> object:
        result = _begin(task)
        try:
            value = normalize_json(_call(result))
        except NOT_FAILURES:
            raise
        except BaseException as error:
            _end(result, error=error)
            raise
        return _end(result, value)

    async def run_async(payload: dict[str, Any]) -> object:
        result = await sync_to_async(_begin)(task)
        try:
            value = normalize_json(await _call(result))
        except NOT_FAILURES:
            raise
        except BaseException as error:
            await sync_to_async(_end)(result, error=error)
            raise
        return await sync_to_async(_end)(result, value)

    return run_async if inspect.iscoroutinefunction(task.func) else run


def _begin(task: AnyTask) -> Result:
    result = task_results.of_record(task, default_client.get_job(current_job().id), task.backend)
    signals.task_started.send(type(result.task.get_backend()), task_result=result)
    return result


def _call(result: Result) -> Any:
    context = [TaskContext(task_result=result)] if result.task.takes_context else []
    return result.task.func(*context, *result.args, **result.kwargs)


def _end(result: Result, value: object = None, error: BaseException | None = None) -> object:
    status = TaskResultStatus.SUCCESSFUL
    if error is not None:
        status, fault = TaskResultStatus.FAILED, Fault.of(error)
        failure = TaskError(exception_class_path=fault.type_path, traceback=fault.traceback)
        result.errors.append(failure)
    task_results.changed(result, status=status, finished_at=timezone.now(), _return_value=value)
    signals.task_finished.send_robust(type(result.task.get_backend()), task_result=result)
    return value
