"""The metrics, for Prometheus. The counters are the database's, so they cover every worker."""

from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector, CollectorRegistry

from queuety.model.jobs.states import JobStatus
from queuety.model.reports.metrics import Histogram, Rollup
from queuety.store.db.transaction import Transaction
from queuety.store.reports import metrics, queue_stats, worker_records

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Each is one of the stored bounds, so the buckets are exact.
_BOUNDS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 1e3, 1e4)


class _Snapshot(Collector):
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = list(metrics)

    def collect(self) -> list[Metric]:
        return self._metrics


def exposition(tx: Transaction, *, exact: bool) -> bytes:
    families = [
        *_of_handlers(metrics.of_all_time(tx)),
        *_of_queues(queue_stats.by_queue(tx, exact=exact)),
        GaugeMetricFamily(
            "queuety_workers", "Workers that are alive.", len(worker_records.alive(tx))
        ),
    ]
    (registry := CollectorRegistry()).register(_Snapshot(families))
    return generate_latest(registry)


def _of_handlers(totals: Rollup) -> Iterator[Metric]:
    completed, failed, buried, expired, spent = counters = [
        CounterMetricFamily(f"queuety_{name}", about, labels=["handler"])
        for name, about in (
            ("jobs_completed", "Jobs that have completed."),
            ("attempts_failed", "Attempts that have failed."),
            ("jobs_buried", "Times that a job was buried."),
            ("jobs_expired", "Jobs that were cancelled because they expired."),
            ("spent_units", "What jobs have reported with spend()."),
        )
    ]
    durations, waits = histograms = [
        HistogramMetricFamily(f"queuety_job_{name}_seconds", about, labels=["handler"])
        for name, about in (
            ("duration", "How long attempts ran."),
            ("wait", "How long attempts were due before they started."),
        )
    ]
    for name, it in sorted(totals.handlers.items()):
        completed.add_metric([name], it.completed)
        failed.add_metric([name], it.failed)
        buried.add_metric([name], it.buried)
        expired.add_metric([name], totals.expired.get(name, 0))
        spent.add_metric([name], float(totals.spent.get(name, 0)))
        durations.add_metric([name], _buckets(it.durations), it.durations.total)
        waits.add_metric([name], _buckets(it.waits), it.waits.total)
    yield from (*counters, *histograms)


def _of_queues(queues: Mapping[str, queue_stats.QueueStats]) -> Iterator[Metric]:
    jobs = GaugeMetricFamily("queuety_jobs", "Jobs that are stored.", labels=["queue", "status"])
    due, wait, paused, served, capped = gauges = [
        GaugeMetricFamily(f"queuety_queue_{name}", about, labels=["queue"])
        for name, about in (
            ("due_jobs", "Pending jobs that are neither delayed nor waiting for another."),
            ("oldest_wait_seconds", "How long the oldest due job has waited."),
            ("paused", "1 if the queue is paused."),
            ("served", "1 if a live worker serves the queue."),
            ("capped", "1 if a count of its jobs was capped; ?exact=1 counts on."),
        )
    ]
    for name, it in queues.items():
        for status in (status for status in JobStatus if status is not JobStatus.FAILED):
            jobs.add_metric([name, status], it.of(status).number)
        due.add_metric([name], it.due.number)
        wait.add_metric([name], it.oldest_wait or 0)
        paused.add_metric([name], it.is_paused)
        served.add_metric([name], it.is_served)
        capped.add_metric([name], bool(it.capped))
    yield from (jobs, *gauges)


def _buckets(spread: Histogram) -> list[tuple[str, float]]:
    within = [(str(float(bound)), spread.count_within(bound)) for bound in _BOUNDS]
    return [*within, ("+Inf", spread.count)]
