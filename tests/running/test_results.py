"""What a job learns about itself, and what it reports."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

import pytest
from sample_jobs import Fail, record

import queuety
from queuety import JobError, QueuetyWarning, WaitTimeout, current_job

pytestmark = pytest.mark.usefixtures("database")


@dataclass
class Receipt:
    day: date


RESULTS = {
    "rich": {"receipt": Receipt(date(2026, 1, 2)), "big": 2**80, "text": "\0🎉"},
    "object": object(),
    "nan": [float("nan")],
    "huge": "x" * (8 * 1024 * 1024),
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


@pytest.mark.parametrize("which", ["object", "nan", "huge"])
def test_a_result_that_cannot_be_stored_is_dropped_with_a_warning(caplog, which):
    job_id = answer.dispatch(which).id()
    queuety.drain()
    assert queuety.wait(job_id) is None
    assert f"the result of job {job_id} was dropped" in caplog.text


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
