"""The builder's workflows, one at a time and many at once, and for_each as it grows."""

import time

import queuety

import report
from trials import OURS, SQLITE, App, Bench, Figures, working

STEPS = 10
IN_TURN, AT_ONCE = 100, 1_000
ITEMS = (1_000, 10_000)


def steps(app: App, in_turn: int, at_once: int, *flags: str) -> Figures:
    """From the first dispatch until the caller has the last result."""
    with working(app, 2, *flags):
        _rate(app, rounds=5, count=1)  # until the worker is up
        return {"in turn": _rate(app, in_turn, count=1), "at once": _rate(app, 1, at_once)}


def _rate(app: App, rounds: int, count: int) -> float:
    began = time.monotonic()
    for _ in range(rounds):
        if (taken := app.run_workflows(count, STEPS)) != [STEPS] * count:
            raise AssertionError(f"each workflow should have taken {STEPS} steps: {taken}")
    return rounds * count * STEPS / (time.monotonic() - began)


def for_each(app: App, *sizes: int) -> Figures:
    with working(app, processes=2):
        _seconds(app, sizes[0])
        return {f"{size:,} items": _seconds(app, size) for size in sizes}


def _seconds(app: App, items: int) -> float:
    """By the database's clock, since a caller's polling would flatter the ratio."""
    flow = queuety.workflow("each").for_each("items", app.double, result_key="doubled")
    run = queuety.find_workflow(flow.dispatch({"items": [*range(items)]}))
    if run.wait()["doubled"] != [*range(0, 2 * items, 2)]:
        raise AssertionError("the results are wrong")
    return (run.finished_at - run.created_at).total_seconds()


def run(bench: Bench) -> None:
    sizes = (bench.sized(IN_TURN), bench.sized(AT_ONCE))
    rates = bench.medians({it: (it, steps, *sizes) for it in OURS})
    report.table(
        ["Steps a second", "One at a time", f"{sizes[1]:,} at once"],
        ([it, *(f"{rate:,.0f}" for rate in rates[it].values())] for it in rates),
    )
    times = bench.medians({it: (it, for_each, *map(bench.sized, ITEMS)) for it in OURS})
    report.table(
        ["for_each", *times[SQLITE]],
        ([it, *(f"{seconds:.3f} s" for seconds in times[it].values())] for it in OURS),
    )
    for it in OURS:
        few, many = times[it].values()
        report.at_most(f"ten times the items on {it.store}", many / few, 12)
