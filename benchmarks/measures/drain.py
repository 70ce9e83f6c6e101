"""How fast each queue drains a backlog."""

import time

import report
from apps import probe
from trials import (
    CELERY,
    DRAMATIQ,
    HUEY,
    MARIADB,
    OURS,
    PEERS,
    PGQUEUER,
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


def drain(app: App, jobs: int, processes: int) -> Figures:
    app.send_all([FIRST, *range(jobs - 2), LAST])
    return drain_backlog(app, jobs, processes)


def drain_backlog(app: App, jobs: int, processes: int) -> Figures:
    """The backlog must begin with the job FIRST and end with LAST."""
    probe.LOG.unlink(missing_ok=True)
    launched = time.monotonic()
    with working(app, processes):
        began, ended = await_drained(app)
    return {"rate": jobs / (ended - began), "start-up": began - launched}


def await_drained(app: App) -> tuple[float, float]:
    """When the first job started, and when the store showed that none was left."""
    began = probe.await_stamp(FIRST, patience=60)
    probe.await_stamp(LAST)  # until then, asking the store would only slow it
    while not app.is_drained():
        time.sleep(0.005)
    return began, time.monotonic()


def best_process_count(bench: Bench, system: System) -> int:
    jobs = bench.sized(system.backlog)
    return max(PROCESS_COUNTS, key=lambda count: bench.trial(system, drain, jobs, count)["rate"])


def run(bench: Bench) -> None:
    counts = {system: best_process_count(bench, system) for system in [*OURS, *PEERS]}
    found = bench.medians({it: (it, drain, bench.sized(it.backlog), counts[it]) for it in counts})
    rate = {system: figures["rate"] for system, figures in found.items()}
    report.table(
        ["Queue", "Jobs a second", "Processes", "Backlog", "Start-up"],
        (
            [
                it,
                f"{rate[it]:,.0f}",
                n,
                f"{bench.sized(it.backlog):,}",
                f"{found[it]['start-up']:.1f} s",
            ]
            for it, n in counts.items()
        ),
    )
    report.at_least("SQLite against Huey", rate[SQLITE] / rate[HUEY], 12)
    report.at_least("PostgreSQL against PgQueuer", rate[POSTGRES] / rate[PGQUEUER], 1.5)
    for peer in (DRAMATIQ, CELERY):
        report.at_least(f"PostgreSQL against {peer.name}", rate[POSTGRES] / rate[peer], 1)
    report.at_least("MariaDB against PostgreSQL", rate[MARIADB] / rate[POSTGRES], 0.5)
    if bench.chart:
        report.chart(rate, bench.chart)
