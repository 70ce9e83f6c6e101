"""What a job learns about itself, and what it reports."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import pydantic
import pytest
from sample_jobs import Fail, record
from support.processes import write

import queuety
from queuety import JobError, QueuetyWarning, WaitTimeout, current_job
from queuety.model.jobs.faults import Fault

pytestmark = pytest.mark.usefixtures("database")


@dataclass
class Receipt:
    day: date


class Login(pydantic.BaseModel):
    token: pydantic.SecretStr | None = None
    extra: Any = None


CIRCULAR = []
CIRCULAR.append(CIRCULAR)

RESULTS = {
    "rich": {"receipt": Receipt(date(2026, 1, 2)), "big": 2**80, "text": "\0🎉"},
    "none": None,
    "object": {"rows": [1, object()]},
    "nan": [Receipt(float("nan"))],
    "huge": {"count": 1, "text": "x" * (8 * 1024 * 1024)},
    "same keys": {"by_id": {1: "a", "1": "b"}},
    "secret": Login(token="hunter2"),
    "nan in a model": Login(extra=[float("nan")]),
    "surrogate": ["\ud83d"],
    "circular": CIRCULAR,
}


@queuety.task
def answer(which):
    return RESULTS[which]


@queuety.task
def introspect():
    job = current_job()
    job.progress(done=1, of=2)
    seen = queuety.get_job(job.id) if job.id else None
    return [job.id, job.attempt, job.max_attempts, job.queue, seen and [seen.status, seen.progress]]


@queuety.task(timeout=0.05, max_attempts=1)
def dawdle(swallow):
    with suppress(*[queuety.TimeoutException] * swallow):
        time.sleep(60)


def test_a_result_is_stored_as_json():
    job_id = answer.dispatch("rich").id()
    queuety.drain()
    assert queuety.wait(job_id) == {"receipt": {"day": "2026-01-02"}, "big": 2**80, "text": "\0🎉"}


def test_wait_raises_for_a_result_that_was_dropped():
    dropped, kept = answer.dispatch("object").id(), answer.dispatch("none").id()
    assert queuety.drain() == 2
    job = queuety.get_job(dropped)
    assert (job.status, job.attempts, job.result, job.failures) == ("completed", 1, None, [])
    assert "result['rows'][1] cannot be stored" in job.error
    for wait in (queuety.wait, lambda job_id: asyncio.run(queuety.aio.wait(job_id))):
        with pytest.raises(queuety.ResultError) as raised:
            wait(dropped)
        assert (str(raised.value), raised.value.job_id) == (job.error, dropped)
        assert wait(kept) is None


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("which", "reason"),
    [
        ("nan", "result[0].day is nan"),
        ("huge", "its largest field is text"),
        ("same keys", "result['by_id'] has two keys"),
        ("secret", "result.token is a secret"),
        ("nan in a model", "result.extra[0] is nan"),
        ("surrogate", "result[0] cannot be stored"),
        ("circular", "contains itself"),
    ],
)
def test_a_result_is_never_changed_in_silence(which, reason):
    job_id = answer.dispatch(which).id()
    queuety.drain()
    with pytest.raises(JobError, match=re.escape(reason)):
        queuety.wait(job_id)


@pytest.mark.engines("sqlite")
def test_a_worker_records_a_dropped_result_and_the_dashboard_shows_it(processes, web):
    write("app.py", "import queuety\nqueuety.register('opaque', lambda payload: {'a': object()})")
    job_id = queuety.enqueue("opaque")
    processes.drain(app="app")
    assert "result['a']" in queuety.get_job(job_id).error
    assert "the result was dropped" in web.get(f"/jobs/{job_id}").text


@queuety.task
def report():
    current_job().progress(done=1)
    current_job().progress(done=2, rate=float("inf"), log="x" * 70_000)


@pytest.mark.engines("sqlite")
def test_progress_keeps_what_it_can_and_says_what_it_dropped():
    job_id = report.dispatch().id()
    queuety.drain()
    progress = queuety.get_job(job_id).progress
    assert progress["done"] == 2
    assert progress["rate"].startswith("dropped: rate is inf")
    assert progress["log"].startswith("dropped: log takes 70,002 bytes")


def test_current_job():
    job_id = introspect.dispatch().on_queue("q").max_attempts(9).id()
    queuety.drain()
    assert queuety.wait(job_id) == [job_id, 1, 9, "q", ["processing", {"done": 1, "of": 2}]]


def test_outside_a_worker_it_is_a_stand_in():
    assert introspect() == [0, 1, 1, "default", None]


def test_wait_raises_for_a_job_that_will_not_complete():
    buried, cancelled = Fail.dispatch().max_attempts(1).id(), record.dispatch("a").id()
    queuety.cancel(cancelled)
    queuety.drain()
    with pytest.raises(JobError, match="PaymentDeclined: attempt 1 was declined") as raised:
        queuety.wait(buried)
    assert (raised.value.type_name, raised.value.job_id) == ("PaymentDeclined", buried)
    assert "raise PaymentDeclined" in raised.value.traceback
    with pytest.raises(JobError, match="was cancelled"):
        queuety.wait(cancelled)


def test_wait_times_out_and_warns_once_that_no_worker_serves_the_queue():
    pending = record.dispatch("a").on_queue("lonely")
    warns = pytest.warns(QueuetyWarning, match="no worker serves the queue 'lonely'")
    with warns as warned, pytest.raises(TimeoutError) as raised:
        queuety.wait(pending, timeout=timedelta(milliseconds=50))
    assert raised.type is WaitTimeout
    assert len(warned) == 1


@pytest.mark.parametrize("swallow", [False, True])
def test_drain_enforces_timeouts_too(swallow):
    job_id = dawdle.dispatch(swallow).id()
    queuety.drain()
    assert queuety.get_job(job_id).error.startswith("TimeoutException")


def test_another_librarys_timeout_is_not_taken_for_the_jobs_own():
    foreign = type("TimeoutException", (Exception,), {"__module__": "selenium"})
    assert type(Fault.of(foreign()).stand_in(1)) is queuety.JobError
    for fault in (Fault.of(queuety.TimeoutException()), Fault.timeout("late")):
        assert type(fault.stand_in(1)) is queuety.TimeoutException
