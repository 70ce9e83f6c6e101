"""Jobs that really compute, beside a bare pool of processes."""

import multiprocessing
import time

import queuety

import report
from measures.drain import FIRST, LAST, drain_backlog
from trials import OURS, SQLITE, App, Bench, Figures

JOBS = 2_000
SECONDS = 0.005
PROCESSES = 2


def through_the_queue(app: App, jobs: int) -> Figures:
    queuety.batch([app.Probe(FIRST), *[app.Burn(SECONDS)] * jobs, app.Probe(LAST)])
    return drain_backlog(app, jobs, PROCESSES)


def through_a_pool(app: App, jobs: int) -> Figures:
    with multiprocessing.Pool(PROCESSES) as pool:
        pool.map(app.burn, [0.2] * PROCESSES, chunksize=1)  # so that both have started
        began = time.monotonic()
        pool.map(app.burn, [SECONDS] * jobs)
        return {"rate": jobs / (time.monotonic() - began)}


def run(bench: Bench) -> None:
    jobs, pool = bench.sized(JOBS), "multiprocessing.Pool"
    found = bench.medians(
        {pool: (SQLITE, through_a_pool, jobs), **{it: (it, through_the_queue, jobs) for it in OURS}}
    )
    rate = {name: figures["rate"] for name, figures in found.items()}
    report.table(["Through", "Jobs a second"], ([it, f"{rate[it]:,.0f}"] for it in rate))
    for it in OURS:
        report.at_least(f"{it.store} against the pool", rate[it] / rate[pool], 0.9, "{:.0%}")
