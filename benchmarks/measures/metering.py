"""What recording the metrics costs a drain."""

import report
from measures.drain import drain
from trials import OURS, App, Bench, Figures


def unmetered(app: App, jobs: int, processes: int) -> Figures:
    app.COMMAND = "apps.unmetered"
    return drain(app, jobs, processes)


def run(bench: Bench) -> None:
    ways = (drain, unmetered)
    found = bench.medians(
        {(it, way): (it, way, bench.sized(it.backlog), 2) for it in OURS for way in ways}
    )
    report.table(
        ["Jobs a second", "With metrics", "Without"],
        ([it, *(f"{found[it, way]['rate']:,.0f}" for way in ways)] for it in OURS),
    )
    for it in OURS:
        share = found[it, drain]["rate"] / found[it, unmetered]["rate"]
        report.at_least(f"the rate with metrics on {it.store}", share, 0.9, "{:.0%}")
