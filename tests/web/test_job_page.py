"""A job's page."""

from sample_jobs import Fail, record

import queuety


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
