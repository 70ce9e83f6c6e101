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


@pytest.mark.parametrize("query", ["", "status=pending", "search=NOTHING&status=pending"])
def test_older_pages_hold_every_job_once(web, query):
    ids = queuety.batch({"handler": nothing.job(), "priority": n % 3} for n in range(120))
    pages = [web.page(f"/jobs?{query}")]
    while "Older jobs" in pages[-1].text:
        pages.append(web.page(pages[-1].link("Older jobs")))
    assert [it for page in pages for it in page.job_ids] == ids[::-1]


def test_the_job_whose_id_is_searched_for_leads_the_first_page_only(web):
    first = record.dispatch("order 1").id()
    others = queuety.batch([record.job(f"order {first}")] * 60)
    page = web.page(f"/jobs?search=+{first}+")
    assert "data-still" in page.html and f'name="search" value="{first}"' in page.html
    assert page.job_ids + web.page(page.link("Older jobs")).job_ids == [first, *others[::-1]]


@on_sqlite
def test_a_blank_search_is_none_and_a_long_one_is_refused(web):
    job_id = nothing.dispatch().id()
    page = web.page("/jobs?search=+")
    assert page.job_ids == [job_id] and "data-still" not in page.html
    assert "No job matches." in web.page("/jobs?search=%00%FF%22%3E%3Cb%3E").text
    refusal = web.get(f"/jobs?search={'x' * 1001}")
    assert refusal.status == 400 and "at most 1,000 characters" in refusal.text


@on_sqlite
def test_what_was_not_counted_or_searched_is_said_and_a_link_away(web, cli):
    oldest = record.dispatch("oldest").id()
    queuety.batch([nothing.job()] * 20_500)
    assert "10,000+ due" in (overview := web.page("/")).text
    assert "20,501 due" in web.page(overview.link("Count exactly")).text
    for query in ("handler=sample_jobs.record", "search=oldest"):
        for status, reached in (("", 502), ("pending", 18_502)):
            page = web.page(f"/jobs?{query}&status={status}")
            assert not page.job_ids and f"Searched back to job {reached}." in page.text
            page = web.page(page.link("Search older jobs"))
            assert page.job_ids == [oldest] and "Searched back" not in page.text
            assert "data-still" in page.html
    assert web.page(f"/jobs?search=%23{oldest}").job_ids == [oldest]
    assert 'queuety_queue_capped{queue="default"} 1' in web.page("/metrics").html
    assert 'queuety_queue_due_jobs{queue="default"} 20501' in web.page("/metrics?exact=1").html
    assert " 10000+ " in cli("status").out
    assert '"capped": [\n      "pending"' in cli("status", "--format=json").out
    assert " 20501 " in cli("status", "--exact").out
