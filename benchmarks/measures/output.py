"""Streams and artifacts: how soon a value is read, many writers, many readers, and a large file."""

import asyncio
import importlib
import math
import random
import statistics
import time
from collections.abc import Callable

import psutil

import queuety
from queuety import aio

import report
from apps import probe
from measures import artifacts, gauges
from trials import OURS, App, Bench, Figures, System, working

EVENTS, TURNS, WARM_UP = 120, 2, 5
JOBS, VALUES, PAUSE = 200, 150, 1 / 50
RUNNERS = 2
PATIENCE = 120

SYSTEMS = [System("Output", it.store, 0) for it in OURS]


def delay(app: App, events: int) -> Figures:
    """Milliseconds from `emit` to a reader and from dispatch to start, after the same pauses."""
    chance, reads, starts = random.Random(1), [], []
    with working(app, processes=1):
        app.emit_times.enqueue([0]).wait(PATIENCE)
        for _ in range(TURNS):
            count = WARM_UP + events // TURNS
            pauses = [chance.uniform(0, 2 * PAUSE) for _ in range(count)]
            reads += _until_read(app, pauses)[WARM_UP:]
            starts += _until_started(app, pauses)[WARM_UP:]
    figures = {}
    for name, seconds in (("read", reads), ("start", starts)):
        percentiles = statistics.quantiles(seconds, n=100, method="inclusive")
        figures |= {f"{name} p50": 1000 * percentiles[49], f"{name} p99": 1000 * percentiles[98]}
    return figures


def _until_read(app: App, pauses: list[float]) -> list[float]:
    seconds = [time.monotonic() - it.value for it in app.emit_times.enqueue(pauses).stream()]
    if len(seconds) != len(pauses):
        raise AssertionError(f"{len(seconds)} of {len(pauses)} values were read")
    return seconds


def _until_started(app: App, pauses: list[float]) -> list[float]:
    probe.LOG.unlink(missing_ok=True)
    sent = {}
    for number, pause in enumerate(pauses, 1):
        time.sleep(pause)
        sent[-number] = time.monotonic()
        app.send_each([-number])
    return [probe.await_stamp(it, every=0, patience=PATIENCE) - sent[it] for it in sent]


def many_streams(app: App, jobs: int, values: int) -> Figures:
    with working(app, RUNNERS, f"--concurrency={math.ceil(jobs / RUNNERS)}"):
        for handle in _start(app, jobs, values=10, emits=True):  # so that nothing is left to load
            handle.wait(PATIENCE)
        quiet, emitting = (_generate(app, jobs, values, emits) for emits in (False, True))
        one, many = (_readers(app, jobs, values // 2, count) for count in (1, jobs))
    figures = emitting | {"values a commit": jobs * values / emitting["commits"]}
    for prefix, each in (("quiet", quiet), ("one", one), ("many", many)):
        figures |= {f"{prefix} {name}": each[name] for name in each}
    return figures


def _start(app: App, jobs: int, values: int, emits: bool) -> list[queuety.JobHandle]:
    ids = queuety.batch(app.generate.job(values, PAUSE, emits) for _ in range(jobs))
    return [queuety.find_job(it) for it in ids]


def _generate(app: App, jobs: int, values: int, emits: bool) -> Figures:
    """The slowest job's seconds: in its `loop`, and its `whole` from claim to completion."""
    before = gauges.commits()
    handles = _start(app, jobs, values, emits)
    time.sleep(values * PAUSE)  # until then, asking the store would only slow it
    spans = [it.wait(PATIENCE) for it in handles]
    commits = gauges.commits() - before
    if max(began for began, _ in spans) > min(ended for _, ended in spans):
        raise AssertionError("the jobs did not all run at once")
    for handle in handles if emits else ():
        _require_all(app, [it.value for it in handle.stream()], values)
    records = [it.record() for it in handles]
    return {
        "loop": max(ended - began for began, ended in spans),
        "whole": max((it.finished_at - it.started_at).total_seconds() for it in records),
        "commits": commits,
    }


def _require_all(app: App, read: list[object], values: int) -> None:
    if read != [*map(app.token, range(values))]:
        raise AssertionError(f"a stream should have its {values} values in order: {read}")


def _readers(app: App, jobs: int, values: int, count: int) -> Figures:
    """All the jobs emit, whatever the `count` of readers, so that nothing else differs."""
    with gauges.new_process() as process:
        process.submit(_load, app.__name__).result()
        handles = _start(app, jobs, values, emits=True)
        ids = [it.id for it in handles[:count]]
        figures = process.submit(_follow, app.__name__, ids, values).result()
    for handle in handles:
        handle.wait(PATIENCE)
    return figures


def _load(app_name: str) -> None:
    """Before the jobs start, or they would be half over when the readers came."""
    importlib.import_module(app_name).database()


def _follow(app_name: str, ids: list[int], values: int) -> Figures:
    """Any read of the database counts as a poll, whichever thread makes it."""
    app, process, polls = importlib.import_module(app_name), psutil.Process(), []
    read = app.database().read

    def counted(*arguments: object) -> object:
        polls.append(None)
        return read(*arguments)

    async def follow(job_id: int) -> None:
        _require_all(app, [it.value async for it in aio.stream(job_id)], values)

    async def follow_all() -> None:
        await asyncio.wait_for(asyncio.gather(*map(follow, ids)), PATIENCE)

    app.database().read = counted
    with gauges.sampling(lambda: gauges.connections(process), every=0.1) as connections:
        began = time.monotonic()
        asyncio.run(follow_all())
        seconds = time.monotonic() - began
    if not (polls and max(connections)):
        raise AssertionError("the readers' polls or connections were not seen")
    return {"connections": max(connections), "polls": len(polls) / seconds}


def run(bench: Bench) -> None:
    def on_each(measure: Callable[..., Figures], *sizes: int) -> dict[str, Figures]:
        return bench.medians({it.store: (it, measure, *sizes) for it in SYSTEMS})

    events, jobs = bench.sized(EVENTS), bench.sized(JOBS)
    _show_delay(on_each(delay, events), events)
    values = max(bench.sized(VALUES), 50)  # or the first job could end before the last began
    found = on_each(many_streams, jobs, values)
    _show_writers(found, jobs, values)
    _show_readers(found, jobs)
    size = min(bench.sized(artifacts.MEBIBYTES), artifacts.MEBIBYTES)  # a larger one is refused
    artifacts.show(on_each(artifacts.large_artifact, size), size)


def _show_delay(found: dict[str, Figures], events: int) -> None:
    report.against_baselines(
        f"{events:,} values and jobs",
        found,
        ("From dispatch to start, median", "{:.1f} ms", "start p50", None),
        ("From `emit` to a reader, median", "{:.1f} ms", "read p50", "start p50"),
        ("From dispatch to start, p99", "{:.1f} ms", "start p99", None),
        ("From `emit` to a reader, p99", "{:.1f} ms", "read p99", "start p99"),
    )
    for store, it in found.items():
        ratio = it["read p50"] / it["start p50"]
        report.at_most(f"the median to a reader against that to a start, on {store},", ratio, 1)


def _show_writers(found: dict[str, Figures], jobs: int, values: int) -> None:
    report.against_baselines(
        f"{jobs:,} jobs of {values:,} values",
        found,
        ("The slowest loop, not emitting", "{:.2f} s", "quiet loop", None),
        ("The slowest loop, emitting", "{:.2f} s", "loop", "quiet loop"),
        ("The slowest from claim to completion, not emitting", "{:.2f} s", "quiet whole", None),
        ("The slowest from claim to completion, emitting", "{:.2f} s", "whole", "quiet whole"),
        ("Commits, not emitting", "{:,.0f}", "quiet commits", None),
        ("Commits, emitting", "{:,.0f}", "commits", "quiet commits"),
        ("Values for each commit", "{:,.0f}", "values a commit", None),
    )
    for store, it in found.items():
        for what, name in (("loop", "loop"), ("job", "whole")):
            slowdown = it[name] / it[f"quiet {name}"] - 1
            report.at_most(f"the slowest {what}'s slowdown on {store}", slowdown, 0.05, "{:.1%}")
        report.at_least(f"values for each commit on {store}", it["values a commit"], 10, "{:,.0f}")


def _show_readers(found: dict[str, Figures], jobs: int) -> None:
    report.against_baselines(
        f"One process, while {jobs:,} jobs emit",
        found,
        ("Connections, with one reader", "{:.0f}", "one connections", None),
        (f"Connections, with {jobs:,}", "{:.0f}", "many connections", "one connections"),
        ("Polls a second, with one reader", "{:,.0f}", "one polls", None),
        (f"Polls a second, with {jobs:,}", "{:,.0f}", "many polls", "one polls"),
    )
    for store, it in found.items():
        # The rate of polls varies between runs, but unshared ones would be many times as frequent.
        for name, target in (("connections", 1), ("polls", 1.5)):
            ratio = it[f"many {name}"] / it[f"one {name}"]
            report.at_most(f"{name} against one reader's on {store}", ratio, target)
