"""The dashboard's first page."""

import re

from sample_jobs import hold, nothing, record, refuse
from support.events import labels, until

import queuety


def test_the_overview_shows_failures_charts_and_queues(web, travel):
    queuety.batch([nothing.job()] * 7 + [refuse.job("no funds")] * 2)
    queuety.drain()
    record.dispatch("due").on_queue("mail")
    record.dispatch("later").on_queue("mail").delay(86400)
    travel(600)

    page = web.page("/")
    assert "1 due 0 processing 2 buried 0 live workers" in page.text
    assert "PaymentDeclined: no funds 2 jobs of sample_jobs.refuse" in page.text
    assert "No worker serves the queue mail" in page.text
    assert "Completed 7 in the last hour" in page.text
    assert sum(map(int, re.findall(r"<title>\d\d:\d\d: (\d+)<", page.html))) == 7 + 2
    assert "mail no worker 1 1 0 0 0 10 min" in page.text
    assert "sample_jobs.refuse 0 2 100.0%" in page.text

    travel(7200)
    assert "Completed 0 in the last hour" in web.page("/").text
    assert "Failed attempts 2 in the last 6 hours" in web.page(page.link("6 hours")).text


def test_the_overview_shows_workers_limits_and_budgets_in_use(web, processes):
    queuety.set_budget(10, queue="default")
    ids = [hold.dispatch().concurrency_group("exports", 1).cost_units(3).id() for _ in range(2)]
    record.dispatch("rated").rate_limit(1, 3600, "crm")
    record.dispatch("held").rate_limit(1, 3600, "crm")
    worker = processes.worker(workers=2)
    until(lambda: len(labels("start")) == 2)

    text = web.page("/").text
    assert f"process {worker.pid} alive default" in text
    assert f"{ids[0]} sample_jobs.hold for " in text
    assert "Slots of the group exports jobs wait 1 of 1" in text
    assert "Starts of crm in 60 min jobs wait 1 of 1" in text
    until(lambda: "Budget of the queue default 3 of 10" in web.page("/").text)
