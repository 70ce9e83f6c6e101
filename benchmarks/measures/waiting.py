"""Jobs that only wait, many at once in one runner."""

import queuety

import report
from measures.drain import FIRST, LAST, drain_backlog
from trials import OURS, App, Bench, Figures

JOBS = 10_000
SECONDS = 0.1
SLOTS = 500
IDEAL = SLOTS / SECONDS


def at_once(app: App, jobs: int, kind: str) -> Figures:
    queuety.batch(getattr(app, kind)(number, SECONDS) for number in [FIRST, *range(jobs - 2), LAST])
    return drain_backlog(app, jobs, 1, f"--concurrency={SLOTS}")


def run(bench: Bench) -> None:
    jobs, kinds = bench.sized(JOBS), {"Async": "Await", "On threads": "Sleep"}
    found = bench.medians(
        {(name, it): (it, at_once, jobs, kinds[name]) for name in kinds for it in OURS}
    )
    report.table(
        ["Jobs a second", *(it.store for it in OURS)],
        ([name, *(f"{found[name, it]['rate']:,.0f}" for it in OURS)] for name in kinds),
    )
    for it in OURS:
        share = found["Async", it]["rate"] / IDEAL
        report.at_least(f"{it.store} against the ideal {IDEAL:,.0f}", share, 0.8, "{:.0%}")
