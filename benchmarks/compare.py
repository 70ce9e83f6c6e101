"""Measure Queuety and its peers here, and print the tables of docs/explanation/performance.md."""

import argparse
import os
from contextlib import closing
from pathlib import Path

from measures import (
    blocked,
    dashboard,
    dispatch,
    drain,
    encryption,
    flow,
    footprint,
    growth,
    kinds,
    latency,
    limited,
    metering,
    migration,
    output,
    steps,
    waiting,
    work,
    workflows,
)
from stores import Stores
from trials import Bench

PARTS = {
    part.__name__.removeprefix("measures."): part
    for part in (
        *(limited, flow, drain, metering, encryption, dispatch, latency, work, waiting, footprint),
        *(blocked, kinds, steps, output, workflows, growth, dashboard, migration),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every number of jobs")
    parser.add_argument("--chart", type=Path, help="where to draw the drain rates")
    arguments = parser.parse_args()
    for variable in [name for name in os.environ if name.startswith("QUEUETY_")]:
        del os.environ[variable]  # we run at the default settings
    with closing(Stores()) as stores:
        bench = Bench(stores, arguments.runs, arguments.scale, arguments.chart)
        for name in arguments.only:
            print(f"\n## {PARTS[name].__doc__}", flush=True)
            PARTS[name].run(bench)


if __name__ == "__main__":
    main()
