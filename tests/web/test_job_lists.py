"""Listing, filtering and searching jobs."""

import pytest
from sample_jobs import nothing, record, refuse

import queuety

on_sqlite = pytest.mark.engines("sqlite")


def test_jobs_are_filtered_by_queue_status_and_handler(web):
    done, buried = queuety.batch([nothing.job(), refuse.job("no")])
    queuety.drain()
    mail = record.dispatch("a").on_queue("mail").id()
    later = nothing.dispatch().on_queue("mail").with_priority("high").delay(60).id()
    for query, wanted in {
        "": [later, mail, buried, done],
        "queue=mail": [later, mail],
        "status=pending": [later, mail],
        "status=completed": [done],
        "status=buried&queue=default": [buried],
        "status=processing": [],
        "handler=sample_jobs.nothing": [later, done],
        "handler=sample_jobs.nothing&status=pending&queue=mail": [later],
        "queue=&status=&handler=nobody": [],
    }.items():
        assert web.page(f"/jobs?{query}").job_ids == wanted


@pytest.mark.parametrize("query", ["", "status=pending"])
def test_older_pages_hold_every_job_once(web, query):
    ids = queuety.batch({"handler": nothing.job(), "priority": n % 3} for n in range(120))
    pages = [web.page(f"/jobs?{query}")]
    while "Older jobs" in pages[-1].text:
        pages.append(web.page(pages[-1].link("Older jobs")))
    assert [it for page in pages for it in page.job_ids] == ids[::-1]


@on_sqlite
def test_what_was_not_counted_or_searched_is_said_and_a_link_away(web, cli):
    oldest = record.dispatch("oldest").id()
    queuety.batch([nothing.job()] * 20_500)
    assert "10,000+ due" in (overview := web.page("/")).text
    assert "20,501 due" in web.page(overview.link("Count exactly")).text
    for query in ("", "&status=pending"):
        page = web.page(f"/jobs?handler=sample_jobs.record{query}")
        assert not page.job_ids and "were not searched" in page.text
        assert web.page(page.link("Search them all")).job_ids == [oldest]
    assert 'queuety_queue_capped{queue="default"} 1' in web.page("/metrics").html
    assert 'queuety_queue_due_jobs{queue="default"} 20501' in web.page("/metrics?exact=1").html
    assert " 10000+ " in cli("status").out
    assert '"capped": [\n      "pending"' in cli("status", "--format=json").out
    assert " 20501 " in cli("status", "--exact").out
