"""How soon after its dispatch a job starts on an idle worker."""

import random
import statistics
import time

import report
from apps import probe
from trials import HUEY, OURS, PEERS, PGQUEUER, POSTGRES, SQLITE, App, Bench, Figures, working

JOBS = 200
WARM_UP = 5


def latency(app: App, jobs: int) -> Figures:
    pauses, waits = random.Random(1), []
    with working(app, processes=1):
        for number in range(-1, -1 - WARM_UP - jobs, -1):
            time.sleep(pauses.uniform(0, 0.1))  # so that no polling can keep step
            sent = time.monotonic()
            app.send_each([number])
            waits.append(1000 * (probe.await_stamp(number, patience=60) - sent))
    percentiles = statistics.quantiles(waits[WARM_UP:], n=100, method="inclusive")
    return {"p50": percentiles[49], "p99": percentiles[98]}


def run(bench: Bench) -> None:
    found = bench.medians({it: (it, latency, bench.sized(JOBS)) for it in OURS + PEERS})
    report.table(
        ["Queue", "p50", "p99"],
        ([system, f"{it['p50']:.1f} ms", f"{it['p99']:.1f} ms"] for system, it in found.items()),
    )
    for ours, peer, target in ((POSTGRES, PGQUEUER, 1), (SQLITE, HUEY, 0.2)):
        for p in ("p50", "p99"):
            ratio = found[ours][p] / found[peer][p]
            report.at_most(f"{p} on {ours.store} against {peer.name}", ratio, target)
