"""A job's page."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from sample_jobs import Fail, record, refuse
from support.claiming import Worker

import queuety


@queuety.task
def remind(text: str, at: datetime) -> None: ...


@queuety.task
def tidy() -> None: ...


def test_a_jobs_page_has_its_payload_attempts_result_and_neighbours(web):
    parent = record.dispatch(2**70 + 1).id()
    job = Fail.dispatch(2).backoff(0).after(parent).id()
    child = record.dispatch("child").after(job).delay(60).id()
    assert web.page(f"/jobs/{job}").link(f"job {parent}") == f"/jobs/{parent}"
    queuety.drain()

    page = web.page(f"/jobs/{job}")
    assert page.text.count("Traceback (most recent call last)") == 2
    assert "attempt 1 was declined" in page.text and "attempt 2 was declined" in page.text
    assert 'Payload { "times": 2 } Result "paid"' in page.text
    assert page.job_ids == [parent, child]
    assert web.page(f"/jobs/{parent}").text.count("1180591620717411303425") == 2


def test_rows_show_the_start_of_their_payload_and_never_its_notes(web):
    at = datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Prague"))
    queuety.batch([remind.job("x" * length, at) for length in range(130, 160)])
    queuety.batch([record.job(start + "Ž" * 100_000) for start in ("", "<")] + [tidy.job()])

    page = web.page("/jobs")
    assert page.html.count('class="payload"') == 32
    assert page.text.count('"at":"2030-01-01T00:00:00+01:00"}') == 27
    assert page.text.count("ŽŽ…") == 2 and '"<ŽŽ' in page.text
    assert ',"q' not in page.text and len(page.html) < 100_000


def test_a_due_job_says_that_no_worker_serves_its_queue(web, travel):
    job = record.dispatch("a").delay(60).id()
    assert "No worker serves" not in web.page(f"/jobs/{job}").text
    travel(120)
    assert "No worker serves the queue default" in web.page(f"/jobs/{job}").text
    assert queuety.get_job(job).waiting_for is None
    Worker()
    assert "No worker serves" not in web.page(f"/jobs/{job}").text


def test_a_running_job_names_its_worker_and_an_ending_that_is_pending(web):
    job = record.dispatch("a").id()
    Worker().turn()
    assert "Worker process 1 on here alive" in web.page(f"/jobs/{job}").text
    for end, ending in ((queuety.bury, "buried"), (queuety.cancel, "cancelled")):
        assert f"will be {ending}" not in web.page(f"/jobs/{job}").text
        end(job)
        assert f"will be {ending}" in web.page(f"/jobs/{job}").text


def test_a_job_cancelled_for_another_links_to_that(web):
    first = queuety.chain([record.job("a"), record.job("b")]).dispatch()
    queuety.cancel(first)
    page = web.page(f"/jobs/{first + 1}")
    assert f"It was cancelled because it depended on job {first}" in page.text
    assert page.link(f"job {first}") == web.page("/jobs").link(f"job {first}") == f"/jobs/{first}"


def test_a_number_in_the_apps_own_error_is_not_taken_for_a_job(web):
    job = refuse.dispatch("print job 77 jammed").id()
    queuety.drain()
    for path in ("/jobs", f"/jobs/{job}"):
        assert "print job 77 jammed" in web.page(path).html


@pytest.mark.engines("sqlite")
def test_any_of_a_waits_signals_is_sent_after_one_question(web, job):
    handle = job(lambda: queuety.wait_for_signal("approve", "reject").name)
    queuety.drain()
    action, fields = web.page(f"/jobs/{handle.id}").form("Send")
    assert web.send(action, fields | {"name": "reject"}).status == 200
    queuety.drain()
    assert handle.wait(0) == "reject"
