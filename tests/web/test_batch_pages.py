"""The pages of batches."""

import re

from sample_jobs import nothing, refuse

import queuety


def bar(page):
    """The width of each part, by its tone."""
    parts = re.findall(r'<rect class="(\w+)"[^>]* width="(\d+)"', page.html)
    return {tone: int(width) for tone, width in parts if width != "0"}


def test_completed_buried_and_cancelled_jobs_are_shown_apart(web):
    later = {"handler": nothing.job(), "delay": 60}
    jobs = [nothing.job(), refuse.job("no"), refuse.job("no"), later, later, later]
    batch = queuety.create_batch(jobs).name("imports").dispatch()
    queuety.drain()
    assert "running imports 1 of 6 completed 2 0" in web.page("/batches").text
    assert bar(web.page("/batches")) == {"completed": 1, "buried": 2}
    web.press("/batches", "Cancel")
    listing, page = web.page("/batches"), web.page(f"/batches/{batch.id}")
    assert "cancelled imports 1 of 6 completed 2 3" in listing.text
    assert "1 of 6 completed Pending 0 Buried 2 Cancelled 3" in page.text
    assert bar(listing) == bar(page) == {"completed": 1, "buried": 2, "cancelled": 3}
    assert sorted(page.job_ids) == queuety.find_batch(batch.id).failed_job_ids


def test_an_empty_batch_has_a_full_bar(web):
    page = web.page(f"/batches/{queuety.create_batch([]).dispatch().id}")
    assert 'viewBox="0 0 1 1"' in page.html
    assert bar(page) == {"completed": 1}


def test_a_batch_reads_a_page_of_its_buried_jobs_and_links_to_all(web):
    batch = queuety.create_batch(refuse.job("no") for _ in range(52)).dispatch()
    queuety.drain()
    page = web.page(f"/batches/{batch.id}")
    assert len(page.job_ids) == 50
    assert "Buried jobs 50 of 52" in page.text
    assert page.link("All of them, by cause") == f"/buried?batch={batch.id}"
