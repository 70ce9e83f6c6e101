"""Buried jobs, their causes, and acting on many at once."""

import pytest
from sample_jobs import refuse

import queuety

on_sqlite = pytest.mark.engines("sqlite")


def statuses(ids):
    return [queuety.get_job(it).status for it in ids]


@pytest.fixture
def graves(web):
    """Five of one cause, and two of others."""
    declined = queuety.batch(refuse.job(f"order {n}, for {n}@example.com") for n in range(5))
    others = queuety.batch(refuse.job(f"HTTP {code}") for code in (404, 503))
    queuety.drain()
    return declined, others


def test_buried_jobs_are_grouped_by_cause(web, graves):
    page = web.page("/buried")
    assert "PaymentDeclined: order …, for … 5 jobs of sample_jobs.refuse" in page.text
    assert "HTTP 404 1 job of" in page.text and "HTTP 503 1 job of" in page.text
    assert sorted(web.page(page.link("2 more")).job_ids) == graves[0]


def test_a_group_is_retried_or_deleted_without_what_was_buried_since(web, graves, travel):
    (declined, others), page = graves, web.page("/buried")
    travel(1)
    late = refuse.dispatch("order 9, for 9@example.com").id()
    queuety.drain()
    assert "Retried 5 jobs" in web.post(*page.form("Retry all")).text
    assert statuses([*declined, *others, late]) == ["pending"] * 5 + ["buried"] * 3
    queuety.drain()
    assert "Deleted 6 jobs" in web.press("/buried", "Delete all").text
    assert [job.id for job in queuety.list_jobs()] == others[::-1]


@on_sqlite
def test_a_group_too_big_to_show_is_still_retried_whole(web):
    queuety.batch([refuse.job("no")] * 1100)
    queuety.drain()
    assert "1,000+ buried" in web.page("/").text
    assert "1,000+ jobs" in (page := web.page("/buried")).text
    assert "1,100 jobs" in web.page(page.link("Group them all")).text
    assert "Retried 1,100 jobs" in web.post(*page.form("Retry all")).text


def test_a_selection_is_retried_or_deleted_only_while_it_is_buried(web, graves):
    ids = graves[0]
    assert "Retried 2 jobs" in web.post("/buried/selected/retry", {"job": ids[:2]}).text
    assert "Retried 1 of 2 jobs" in web.post("/buried/selected/retry", {"job": ids[1:3]}).text
    assert "Deleted 1 job" in web.post("/buried/selected/delete", {"job": ids[2:4]}).text
    assert statuses([*ids[:3], ids[4]]) == ["pending"] * 3 + ["buried"]


@on_sqlite
def test_an_old_job_that_was_just_buried_is_seen_among_thousands(web, travel):
    refuse.dispatch("fresh outage").delay(600)
    queuety.batch([refuse.job("no")] * 1100)
    queuety.drain()
    travel(600)
    queuety.drain()
    assert "only the newest were grouped 2 causes" in web.page("/").text
    assert "fresh outage 1+ jobs" in web.page("/buried").text


@on_sqlite
def test_codes_and_keys_tell_causes_apart(web):
    messages = ["500 Server Error", "502 Server Error", "(1062, 'x')", "(1213, 'x')", "'line1'"]
    queuety.batch(map(refuse.job, [*messages, "'line2'", "\nno stock", "\nno price"]))
    queuety.drain()
    assert "8 causes" in web.page("/").text
