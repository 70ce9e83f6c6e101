"""Durable steps: against DBOS, in a long job, with many children, and asleep."""

import time

import queuety

import report
from apps import probe
from measures.footprint import idle
from measures.workflows import AT_ONCE, IN_TURN, steps
from trials import OURS, App, Bench, Figures, System, working

SHARED = "--concurrency=50"
SIZES = (1_000, 10_000)
SLEEPERS = 100_000

STEPS = SQLITE, POSTGRES, _ = [System("Steps", it.store, 0) for it in OURS]
DBOS = {it: System("DBOS", it.store, 0) for it in (SQLITE, POSTGRES)}


def long_job(app: App, *sizes: int) -> Figures:
    """Microseconds a step, as it is saved and as it is replayed."""
    figures = {}
    with working(app, 2):
        app.flow.enqueue(100).wait()
        for size in sizes:
            handle = app.flow.enqueue(size, then_waits=True)
            while not handle.record().waiting_for:
                time.sleep(0.2)
            handle.signal("go")
            handle.wait()
            first, *_, wait = handle.steps()
            record = handle.record()
            figures[f"saving {size:,}"] = (
                (wait.started_at - first.started_at).total_seconds() * 1e6 / size
            )
            figures[f"replaying {size:,}"] = (
                (record.finished_at - record.started_at).total_seconds() * 1e6 / size
            )
    return figures


def gather(app: App, *sizes: int) -> Figures:
    """Microseconds a child, by the database's clock."""
    figures = {}
    with working(app, 2):
        app.parent.enqueue(100).wait()
        for size in sizes:
            probe.LOG.unlink()
            if (handle := app.parent.enqueue(size)).wait() != sum(range(size)):
                raise AssertionError("the results are wrong")
            record = handle.record()
            figures[f"{size:,} children"] = (
                (record.finished_at - record.created_at).total_seconds() * 1e6 / size
            )
        figures["wakings"] = len(probe.LOG.read_text().splitlines()) - 1
    return figures


def asleep(app: App, jobs: int) -> Figures:
    if jobs:
        last = queuety.batch(app.sleeper.job() for _ in range(jobs))[-1]
        with working(app, 2, SHARED):
            while not queuety.get_job(last).waiting_for or queuety.stats()["processing"]:
                time.sleep(1)
    return idle(app)


def run(bench: Bench) -> None:
    _against_dbos(bench)
    sizes = [bench.sized(it) for it in SIZES]
    for measure, title in ((long_job, "Microseconds a step"), (gather, "Microseconds a child")):
        found = bench.medians({it.store: (it, measure, *sizes) for it in STEPS})
        names = list(found[SQLITE.store])
        report.table(
            [title, *found], ([it, *(f"{n[it]:,.0f}" for n in found.values())] for it in names)
        )
        few, many = (next(it for it in names if f"{size:,}" in it) for size in sizes)
        for store, it in found.items():
            report.at_most(f"{many} against {few} on {store}", it[many] / it[few], 1.2)
    counts = (0, bench.sized(SLEEPERS))
    found = bench.medians({(it.store, n): (it, asleep, n) for it in STEPS for n in counts})
    report.table(
        ["An idle worker, of one core", *(it.store for it in STEPS)],
        (
            [f"{n:,} asleep", *(f"{found[it.store, n]['share']:.1%}" for it in STEPS)]
            for n in counts
        ),
    )


def _against_dbos(bench: Bench) -> None:
    sizes = (bench.sized(IN_TURN), bench.sized(AT_ONCE))
    trials = {str(it): (it, steps, *sizes) for it in [*STEPS, *DBOS.values()]}
    trials |= {f"{it}, {SHARED}": (it, steps, *sizes, SHARED) for it in STEPS}
    rates = bench.medians(trials)
    report.table(
        ["Steps a second", "One at a time", f"{sizes[1]:,} at once"],
        ([it, *(f"{rate:,.0f}" for rate in rates[it].values())] for it in rates),
    )
    for ours, in_turn, at_once in ((SQLITE, 4, 20), (POSTGRES, 1.5, 8)):
        theirs, shared = rates[str(DBOS[ours])], rates[f"{ours}, {SHARED}"]
        ratio = rates[str(ours)]["in turn"] / theirs["in turn"]
        report.at_least(f"{ours.store} against DBOS, in turn", ratio, in_turn)
        ratio = shared["at once"] / theirs["at once"]
        report.at_least(f"{ours.store} against DBOS, at once", ratio, at_once)
