"""How fast each queue drains a backlog."""

import os
import time
from collections.abc import Callable
from contextlib import closing

from support.databases import connect

import report
from apps import probe
from measures.dispatch import SINGLES, one_at_a_time
from trials import (
    CELERY,
    DRAMATIQ,
    HUEY,
    MARIADB,
    OURS,
    PEERS,
    PGQUEUER,
    PGQUEUER_SHORT,
    POSTGRES,
    SQLITE,
    App,
    Bench,
    Figures,
    System,
    working,
)

FIRST, LAST = -1, -2
PROCESS_COUNTS = (1, 2, 4)

Measure = Callable[..., Figures]


def drain(app: App, jobs: int, processes: int) -> Figures:
    app.send_all([FIRST, *range(jobs - 2), LAST])
    analyse()
    return drain_backlog(app, jobs, processes)


def drain_backlog(app: App, jobs: int, processes: int, *flags: str) -> Figures:
    """The backlog must begin with the job FIRST and end with LAST."""
    probe.LOG.unlink(missing_ok=True)
    with working(app, processes, *flags):
        began, ended = await_drained(app)
    if hasattr(app, "require_all_completed"):
        app.require_all_completed(jobs)
    return {"rate": jobs / (ended - began)}


def await_drained(app: App) -> tuple[float, float]:
    """When the first job started, and when the store showed that none was left."""
    began = probe.await_stamp(FIRST, patience=60)
    probe.await_stamp(LAST)  # until then, asking the store would only slow it
    while not app.is_drained():
        time.sleep(0.005)
    return began, time.monotonic()


def analyse() -> None:
    """As autovacuum would have done, had the backlog taken longer to build up."""
    if (url := os.environ["BENCH_URL"]).startswith("postgres"):
        with closing(connect(url, autocommit=True)) as connection:
            connection.execute("ANALYZE")


def compare_drains(
    bench: Bench, ways: dict[str, Measure], costly: Measure, feature: str, target: float
) -> None:
    """What a feature costs. There are two ways to drain, and the `costly` one has the feature."""
    measures = ways.values()
    (usual,) = (way for way in measures if way is not costly)
    found = bench.medians(
        {(it, way): (it, way, bench.sized(it.backlog), 2) for it in OURS for way in measures}
    )
    report.table(
        ["Jobs a second", *ways],
        ([it, *(f"{found[it, way]['rate']:,.0f}" for way in measures)] for it in OURS),
    )
    for it in OURS:
        share = found[it, costly]["rate"] / found[it, usual]["rate"]
        report.at_least(f"the rate with {feature} on {it.store}", share, target, "{:.0%}")


def run(bench: Bench) -> None:
    systems = [*OURS, *sorted([*PEERS, PGQUEUER_SHORT], key=lambda it: it.store)]
    trials = {
        (it, count): (it, drain, bench.sized(it.backlog), count)
        for it in systems
        for count in PROCESS_COUNTS
    }
    found = bench.medians({**trials, "bare": (SQLITE, one_at_a_time, bench.sized(SINGLES))})
    rates = {it: [found[it, count]["rate"] for count in PROCESS_COUNTS] for it in systems}
    report.table(
        ["Jobs a second", "Backlog", *(f"With {count}" for count in PROCESS_COUNTS)],
        ([it, *(f"{n:,.0f}" for n in (bench.sized(it.backlog), *rates[it]))] for it in systems),
    )
    best = {system: max(each) for system, each in rates.items()}
    _judge(best, found["bare"]["bare"])
    if bench.chart:
        slower = min(PGQUEUER, PGQUEUER_SHORT, key=best.__getitem__)
        report.chart({it: best[it] for it in systems if it != slower}, bench.chart)


def _judge(rate: dict[System, float], bare: float) -> None:
    loop = f"SQLite against a bare loop of {bare:,.0f} synced commits a second"
    report.at_least(loop, rate[SQLITE] / bare, min(5, 20_000 / bare))
    report.at_least("SQLite against Huey", rate[SQLITE] / rate[HUEY], 12)
    for peer in (PGQUEUER, PGQUEUER_SHORT):
        against = f"PostgreSQL against PgQueuer with a backlog of {peer.backlog:,}"
        report.at_least(against, rate[POSTGRES] / rate[peer], 1.8)
    for peer in (DRAMATIQ, CELERY):
        report.at_least(f"PostgreSQL against {peer.name}", rate[POSTGRES] / rate[peer], 1)
    report.at_least("MariaDB against PostgreSQL", rate[MARIADB] / rate[POSTGRES], 0.5)
