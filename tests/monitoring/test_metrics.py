import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from output_jobs import spends
from prometheus_client.parser import text_string_to_metric_families
from sample_jobs import Fail, crash, nap, nothing, record, refuse
from support.events import until

import queuety
from queuety.model.reports.metrics import Histogram


def counts(window=3600):
    found = queuety.metrics(window).values()
    return {it.handler.partition(".")[2]: (it.completed, it.failed, it.buried) for it in found}


def test_completions_failures_and_burials_are_counted_by_handler(database):
    queuety.batch([nothing.job()] * 3 + [refuse.job("no")])
    Fail.dispatch(2).backoff(0)
    queuety.cancel(record.dispatch("never").id())
    queuety.drain()
    assert counts() == {"nothing": (3, 0, 0), "refuse": (0, 1, 1), "Fail": (1, 2, 0)}
    assert queuety.metrics()["sample_jobs.Fail"].error_rate == pytest.approx(2 / 3)


def test_durations_and_waits_are_in_seconds_and_a_delay_is_no_wait(database, travel):
    queuety.batch([nap.job(0)] * 9 + [nap.job(0.2)])
    parent = record.dispatch("delayed").delay(900).id()
    nothing.dispatch().after(parent)
    travel(1000)
    queuety.drain()
    found = queuety.metrics()
    naps = found["sample_jobs.nap"]
    assert 0.02 <= naps.mean_duration < naps.p95_duration / 2 and naps.p95_duration >= 0.2
    assert 1000 <= naps.mean_wait <= naps.p95_wait < 1060
    assert 100 <= found["sample_jobs.record"].mean_wait < 160
    assert found["sample_jobs.nothing"].mean_wait < 60


@given(st.lists(st.floats(1e-5, 1e6), min_size=1), st.integers(0, 50))
def test_a_95th_percentile_is_rounded_up_by_at_most_14_percent(seconds, split):
    (spread := Histogram.of(seconds[:split])).add(Histogram.of(seconds[split:]))
    true = sorted(seconds)[-(-95 * len(seconds) // 100) - 1]
    assert true <= spread.p95 <= 1.14 * true


def test_they_outlive_their_jobs_and_leave_the_window(database, travel, cli):
    nothing.dispatch()
    queuety.drain()
    travel(7200)
    record.dispatch("later")
    queuety.drain()
    assert queuety.purge(older_than=0) == 2
    assert counts() == {"record": (1, 0, 0)}
    assert counts(7500) == {"nothing": (1, 0, 0), "record": (1, 0, 0)}
    rows = json.loads(cli("metrics", "--window", "3h", "--format", "json").out)
    assert [(it["handler"], it["completed"]) for it in rows] == [
        ("sample_jobs.nothing", 1),
        ("sample_jobs.record", 1),
    ]
    assert "--window" in cli("metrics", "--window", "soon").err


def test_workers_count_exactly_fold_their_rows_and_forget_old_minutes(database, processes, travel):
    travel(-3 * 86400)
    record.dispatch("long ago")
    queuety.drain()
    travel(3 * 86400)
    queuety.batch([nothing.job()] * 3000)
    crash.dispatch("os._exit").max_attempts(2)
    for _ in range(2):
        processes.worker(metrics_days=2)
    wanted = {"nothing": (3000, 0, 0), "crash": (0, 2, 1), "failed": (1, 0, 0)}
    until(lambda: counts(7 * 86400) == wanted)
    until(lambda: not database.execute("SELECT id FROM queuety_rollups WHERE level = 0"))
    assert counts(7 * 86400) == wanted


def test_status_counts_the_completed_jobs_that_are_still_stored(database, cli, travel):
    def completed(*flags):
        rows = json.loads(cli("status", "--format=json", *flags).out)
        return {it["queue"]: it["completed"] for it in rows}

    queuety.batch([nothing.job()] * 5)
    queuety.drain()
    travel(600)
    ids = queuety.batch({"handler": nothing.job(), "queue": name} for name in "aab")
    queuety.drain()
    queuety.delete(ids[0])
    assert completed() == completed("--exact") == {"default": 5, "a": 1, "b": 1}
    queuety.purge(older_than=300)
    assert completed() == completed("--exact") == {"a": 1, "b": 1}


def test_prometheus_gets_counters_that_outlive_the_jobs_and_the_queues_gauges(web, travel):
    queuety.batch([nap.job(0.06), refuse.job("no")])
    queuety.drain()
    nothing.dispatch().on_queue(queue := 'a "quoted" \\ name')
    queuety.pause(queue)
    travel(86400)
    queuety.purge(older_than=0)
    found = {
        (it.name.removeprefix("queuety_"), *it.labels.values()): it.value
        for family in text_string_to_metric_families(web.page("/metrics").html)
        for it in family.samples
    }
    assert (
        found.items()
        >= {
            ("jobs_completed_total", "sample_jobs.nap"): 1,
            ("attempts_failed_total", "sample_jobs.refuse"): 1,
            ("jobs_buried_total", "sample_jobs.refuse"): 1,
            ("job_duration_seconds_bucket", "sample_jobs.nap", "0.05"): 0,
            ("job_duration_seconds_bucket", "sample_jobs.nap", "100.0"): 1,
            ("job_wait_seconds_count", "sample_jobs.nap"): 1,
            ("jobs", "default", "buried"): 1,
            ("jobs", "default", "completed"): 0,
            ("queue_due_jobs", queue): 1,
            ("queue_paused", queue): 1,
            ("queue_served", queue): 0,
            ("workers",): 0,
        }.items()
    )
    assert 86400 <= found["queue_oldest_wait_seconds", queue] < 86460


def test_spending_is_counted_by_handler_for_the_command_and_for_prometheus(web, cli):
    queuety.batch([spends.job(0.1)] * 3 + [spends.job(2, fails=True), nothing.job()])
    queuety.drain()
    table = [line.split() for line in cli("metrics").out.splitlines()]
    assert [it[-1] for it in table] == ["spent", "2.3", "0"]
    queuety.purge(older_than=0)
    families = text_string_to_metric_families(web.page("/metrics").html)
    (spent,) = [it for it in families if it.name == "queuety_spent_units"]
    assert spent.type == "counter"
    assert {it.labels["handler"]: it.value for it in spent.samples} == {
        "output_jobs.spends": 2.3,
        "sample_jobs.nothing": 0,
    }
