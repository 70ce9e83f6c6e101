"""The pages of batches."""

from sample_jobs import nothing, refuse

import queuety


def test_a_batch_shows_its_progress_and_buried_jobs_and_is_cancelled(web):
    jobs = [nothing.job(), refuse.job("no"), {"handler": nothing.job(), "delay": 60}]
    batch = queuety.create_batch(jobs).name("imports").dispatch()
    queuety.drain()
    assert "running imports 2 of 3 1" in web.page("/batches").text
    assert web.page(f"/batches/{batch.id}").job_ids == queuety.find_batch(batch.id).failed_job_ids
    web.press("/batches", "Cancel")
    assert queuety.find_batch(batch.id).status == "cancelled"
