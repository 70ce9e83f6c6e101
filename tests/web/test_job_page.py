"""A job's page."""

from datetime import datetime
from zoneinfo import ZoneInfo

from sample_jobs import Fail, record

import queuety


@queuety.task
def remind(text: str, at: datetime) -> None: ...


@queuety.task
def tidy() -> None: ...


def test_a_jobs_page_has_its_payload_attempts_result_and_neighbours(web):
    parent = record.dispatch(2**70 + 1).id()
    job = Fail.dispatch(2).backoff(0).after(parent).id()
    child = record.dispatch("child").after(job).delay(60).id()
    assert f"Waiting for job {parent}" in web.page(f"/jobs/{job}").text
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
