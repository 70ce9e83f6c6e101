"""`retry_on`, `backoff_jitter` and `Throttled`."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from flow_jobs import Invoice, call_api, never_retried, raise_it, retried_if_late, run
from support.events import events, labels

import queuety
from queuety.default_client import default_client
from queuety.supervisor.maintenance.flow_upkeep import FlowUpkeep


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        ("network", 3),
        ("asked", 3),
        ("all network", 3),
        ("exit", 3),
        ("bug", 1),
        ("partly a bug", 1),
    ],
)
def test_only_the_named_errors_are_retried(sqlite, error, attempts):
    job_id = raise_it.enqueue(error).id
    assert (queuety.drain(), queuety.get_job(job_id).status) == (attempts, "buried")
    assert len(events("failed")) == 1


def test_the_job_is_buried_with_its_own_error(sqlite):
    ids = [raise_it.enqueue("bug").id, Invoice.enqueue("acme").id]
    assert queuety.drain() == 2
    assert [queuety.get_job(it).error for it in ids] == ["KeyError: 'amount'", "KeyError: 'acme'"]


def test_a_function_sees_each_error_and_nothing_else(sqlite, caplog):
    seen = []

    def is_temporary(error):
        seen.append(error.args)
        return error.args[0] >= 500

    def fail(payload):
        raise OSError(payload["status"])

    queuety.register("asks", fail, retry_on=is_temporary, backoff=0, max_attempts=2)
    ids = [queuety.enqueue("asks", {"status": it}) for it in (404, 503, "breaks the rule")]
    queuety.drain()
    assert [queuety.get_job(it).attempts for it in ids] == [1, 2, 2]
    assert len(seen) == 5
    assert "retry_on raised TypeError" in caplog.text


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("slots", [1, 2])
def test_a_timeout_is_an_error_like_any_other_but_a_crash_is_not(database, processes, slots):
    ways = ["is interrupted", "crashes"] + ["must be killed"] * (slots == 1)
    ids = {
        (job, how): job.enqueue(how).id for job in (never_retried, retried_if_late) for how in ways
    }
    processes.drain("--concurrency", slots, app="flow_jobs", workers=2, kill_grace=0.3)
    for (job, how), job_id in ids.items():
        is_retried = how == "crashes" or job is retried_if_late
        assert queuety.get_job(job_id).attempts == 1 + is_retried, how


def waits():
    jobs = queuety.list_jobs(limit=1000)
    return sorted((it.available_at - it.failures[0].failed_at).total_seconds() for it in jobs)


@pytest.mark.parametrize("way", ["option", "setting"])
def test_jitter_spreads_the_waits_either_way(database, way):
    options = {"backoff_jitter": 0.2} if way == "option" else {}
    queuety.configure(backoff_jitter=0.0 if options else 0.2)
    queuety.batch({"handler": run.job(n, fails=1), "backoff": 1000, **options} for n in range(60))
    queuety.drain()
    found = waits()
    assert 799 < found[0] < 900 and 1100 < found[-1] < 1201
    assert len({round(it) for it in found}) > 40


def test_there_is_none_by_default_nor_for_a_wait_that_the_job_asked_for(sqlite):
    def ask(payload):
        raise queuety.RetryJob(1000)

    queuety.register("asks for a wait", ask, backoff_jitter=1)
    queuety.enqueue("asks for a wait"), run.with_options(backoff=1000).enqueue(1, fails=1)
    queuety.drain()
    assert [round(it) for it in waits()] == [1000, 1000]


@pytest.mark.parametrize("fair", [{}, {"fair_key": "t"}])
def test_throttled_stops_the_jobs_that_share_the_rates_key(database, travel, fair):
    def add(job, key):
        return queuety.enqueue(job, rate_limit=(100, 1, key), max_attempts=1, **fair)

    first = add(call_api.job("first", retry_after=600), "acme")
    same = add(run.job("same key"), "acme")
    add(call_api.job("other key"), "globex"), call_api.enqueue("no rate")
    queuety.drain(), travel(590), queuety.drain()
    assert sorted(labels("start")) == ["first", "no rate", "other key"]
    assert queuety.get_job(same).waiting_for.startswith("the throttle on acme, until ")
    assert (queuety.get_job(first).attempts, queuety.get_job(first).failures) == (0, [])
    travel(20), queuety.drain()
    assert sorted(labels("start")[3:]) == ["first", "same key"]
    travel(10), FlowUpkeep(default_client._open()).purge()
    assert database.count("queuety_throttles") == 0


@pytest.mark.parametrize(
    "options",
    [{}, {"fair_key": "acme"}, {"concurrency_group": "acme", "concurrency_limit": 2}],
    ids=str,
)
def test_or_without_a_rate_its_handler(database, travel, options):
    call_api.enqueue("first", retry_after=600)
    ids = queuety.batch(call_api.with_options(**options).job(n) for n in range(40))
    run.enqueue("another handler")
    queuety.drain(), travel(590), queuety.drain()
    assert labels("start") == ["first", "another handler"]
    assert "the throttle on the handler flow_jobs.call_api" in queuety.get_job(ids[-1]).waiting_for
    call_api.with_options(**options).enqueue(40)
    travel(20), queuety.drain()
    assert [it for it in labels("start") if it != "first"][1:] == [*range(41)]
    assert queuety.stats()["completed"] == 43


def test_throttled_takes_what_a_header_holds():
    soon = datetime.now(UTC) + timedelta(seconds=120)
    for after in (120, "120", timedelta(minutes=2), soon, format_datetime(soon, usegmt=True)):
        assert 110 < queuety.Throttled(after).after <= 120
    assert queuety.Throttled("Wed, 21 Oct 2015 07:28:00 GMT").after == 0
    for after in (b"120", format_datetime(soon.replace(tzinfo=None)), soon.ctime()):
        assert 110 < queuety.Throttled(after).after <= 120
    assert [queuety.Throttled(it).after for it in (-0.1, "-1", timedelta(days=-1))] == [0] * 3
    assert [queuety.Throttled(it).after for it in (None, "", "soon", "nan", b"\xff")] == [60] * 5
    assert queuety.Throttled("Mon, 01 Jan 9999999999 00:00:00 GMT").after == 60
    for after in ([], float("nan"), datetime(2031, 1, 1)):
        with pytest.raises(queuety.OptionError, match="after must be"):
            queuety.Throttled(after)
