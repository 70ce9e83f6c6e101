"""A scope for each job, and an event for each burial."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import sentry_sdk
from sentry_sdk.integrations import Integration
from sentry_sdk.scope import add_global_event_processor

from queuety.contrib.sentry import cron_monitors, traces
from queuety.model import validators
from queuety.model.current_job import current_job
from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.jobs.faults import frames_of_the_job
from queuety.model.jobs.payload_notes import without_notes
from queuety.model.options import dispatched_options
from queuety.model.secret_values import Secrets, without_secrets
from queuety.model.stored_json import decode_or
from queuety.runner import failure_reports
from queuety.runner.failure_reports import IS_FAILURE, FailureReport
from queuety.submit.carried_context import Carrier, tracers

_FLUSH_SECONDS = 1.0
_WITH_TEXT = ("exception", "logentry", "message", "breadcrumbs", "extra")

_scope_is_of: ContextVar[int] = ContextVar("queuety_sentry_job", default=0)


class QueuetyIntegration(Integration):
    """Give this to `sentry_sdk.init(integrations=[...])`.

    `report_retries` also reports the failed attempts that will be tried again. `monitor_schedules`
    is True, or the names of the schedules that are to check in as cron monitors. `send_payloads`
    adds payloads and local variables to events; by default it follows `send_default_pii`.
    """

    identifier = "queuety"

    def __init__(
        self,
        *,
        report_retries: bool = False,
        monitor_schedules: bool | Collection[str] = False,
        send_payloads: bool | None = None,
    ) -> None:
        self._report_retries = validators.checked("report_retries", validators.flag, report_retries)
        self._send_payloads = validators.optional("send_payloads", validators.flag, send_payloads)
        self._monitors_all = monitor_schedules is True
        self._monitored = validators.one_or_many(monitor_schedules)

    @staticmethod
    def setup_once() -> None:
        """Called by the SDK."""
        tracers["sentry"] = Carrier(_capture, _restore, flush=_flush)
        failure_reports.listeners.append(_report)
        add_global_event_processor(_unless_a_logged_failure)

    @property
    def _sends_payloads(self) -> bool:
        follows = bool(sentry_sdk.get_client().options.get("send_default_pii"))
        return follows if self._send_payloads is None else self._send_payloads

    def _check_in(self, job: ClaimedJob, status: str) -> None:
        options = dispatched_options(job.options)
        if (it := options.schedule) and (self._monitors_all or it.name in self._monitored):
            cron_monitors.check_in(it, options.tick, status)


def _integration() -> QueuetyIntegration | None:
    """None after a later `init()` that left it out."""
    found = sentry_sdk.get_client().get_integration(QueuetyIntegration)
    return found if isinstance(found, QueuetyIntegration) else None


def _capture() -> dict[str, str]:
    return traces.headers() if _integration() else {}


@contextmanager
def _restore(headers: Mapping[str, str]) -> Iterator[None]:
    if not (integration := _integration()):
        yield
        return
    current = current_job()
    job, token = current._job, _scope_is_of.set(current.id)
    try:
        with sentry_sdk.isolation_scope() as scope:
            scope.clear_breadcrumbs()
            _describe(scope, job, integration._sends_payloads, current._reporter.secrets)
            if job.attempt == 1:
                integration._check_in(job, "in_progress")
            with traces.span_of(job, headers):
                yield
            integration._check_in(job, "ok")
    finally:
        _scope_is_of.reset(token)


def _report(failure: FailureReport) -> None:
    attempt, error = failure.attempt, failure.error
    if not (integration := _integration()):
        return
    if not (attempt.is_burial or integration._report_retries):
        return
    with sentry_sdk.isolation_scope() as scope:
        if _scope_is_of.get() != attempt.job.id:
            scope.clear_breadcrumbs()
            traces.resume(dict(dispatched_options(attempt.job.options).trace))
        _describe(scope, attempt.job, integration._sends_payloads, lambda: failure.secrets)
        scope.set_level("error" if attempt.is_burial else "warning")
        if failure.payload and integration._sends_payloads:
            scope.set_extra("payload", without_notes(decode_or(failure.payload, object, None)))
        sentry_sdk.capture_exception((type(error), error, frames_of_the_job(error)))
        if attempt.is_burial:
            integration._check_in(attempt.job, "error")
    _flush()  # since its runner may be killed at any time


def _describe(
    scope: Any, job: ClaimedJob, sends_payloads: bool, secrets: Callable[[], Secrets]
) -> None:
    tags = {"name": job.handler, "id": job.id, "queue": job.queue, "attempt": job.attempt}
    for name, value in tags.items():
        scope.set_tag(f"queuety.{name}", str(value))
    scope.set_transaction_name(job.handler, "task")
    scope.add_event_processor(partial(_cleaned, sends_payloads, secrets))


def _cleaned(
    sends_payloads: bool, find_secrets: Callable[[], Secrets], event: Any, hint: Any
) -> Any:
    secrets = find_secrets()
    # A job's arguments are local variables, and a long one is cut short before it can be masked.
    if not sends_payloads or any(isinstance(it, str) for it in secrets):
        for kind in ("exception", "threads"):
            for each in event.get(kind, {}).get("values", ()):
                for frame in (each.get("stacktrace") or {}).get("frames", ()):
                    frame.pop("vars", None)
    if secrets:
        event |= {name: _masked(event[name], secrets) for name in _WITH_TEXT if name in event}
    return event


def _masked(value: object, secrets: Secrets) -> object:
    if isinstance(value, dict):
        return {key: _masked(it, secrets) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(it, secrets) for it in value]
    text = value if isinstance(value, str) else repr(value)
    return value if (masked := without_secrets(text, secrets)) == text else masked


def _unless_a_logged_failure(event: Any, hint: Any) -> Any:
    """The SDK would make a second event from the failure's line in the log."""
    return None if hasattr(hint.get("log_record"), IS_FAILURE) and _integration() else event


def _flush() -> None:
    sentry_sdk.flush(_FLUSH_SECONDS)
