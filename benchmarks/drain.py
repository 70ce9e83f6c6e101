"""How fast a worker drains a backlog, beside a bare loop of one synced SQLite commit per row."""

import argparse
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from bench_jobs import NoOp

import queuety

HERE = Path(__file__).resolve().parent
BASELINE_ROWS = 5_000
TARGET_RATIO = 5
TARGET_ON_FAST_DISKS = 20_000


def bare_commits(folder: Path) -> float:
    with closing(sqlite3.connect(folder / "bare.db", isolation_level=None)) as connection:
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
            connection.execute(f"PRAGMA {pragma}")
        connection.execute("CREATE TABLE rows (id INTEGER PRIMARY KEY, number INTEGER)")
        began = time.perf_counter()
        for number in range(BASELINE_ROWS):
            connection.execute("INSERT INTO rows (number) VALUES (?)", [number])
        return BASELINE_ROWS / (time.perf_counter() - began)


def command(name: str, url: str) -> list[str]:
    return [sys.executable, "-m", "queuety", name, "--app", "bench_jobs", "--database-url", url]


def drain(url: str, jobs: int) -> float:
    """Time `queuety drain` from its launch until the database shows the last job finished."""
    with queuety.Queuety(url) as client:
        client.batch(NoOp(number) for number in range(jobs))
        began = time.time()
        subprocess.run(command("drain", url), cwd=HERE, check=True, capture_output=True)
        last = client.list_jobs(limit=5000)  # more than all its runners can have at once
        seconds = max(job.finished_at.timestamp() for job in last) - began
        completed = client.stats()["completed"]
    if completed != jobs:
        sys.exit(f"{completed:,} jobs completed, not {jobs:,}")
    return jobs / seconds


def use_default_settings() -> None:
    for variable in [name for name in os.environ if name.startswith("QUEUETY_")]:
        del os.environ[variable]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    use_default_settings()

    loops, drains = [], []
    for run in range(1, arguments.runs + 1):
        # Beside the project, since the system's temporary folder may be in memory.
        with tempfile.TemporaryDirectory(dir=HERE) as folder:
            loops.append(bare_commits(Path(folder)))
            drains.append(drain(f"sqlite:///{folder}/queue.db", arguments.jobs))
        print(f"run {run}: bare loop {loops[-1]:,.0f} commits/s, drain {drains[-1]:,.0f} jobs/s")

    loop, rate = statistics.median(loops), statistics.median(drains)
    target = min(TARGET_RATIO * loop, TARGET_ON_FAST_DISKS)
    print(f"\nbare loop, one synced commit a row  {loop:>8,.0f} /s")
    print(f"queuety drain, {arguments.jobs:>9,} no-op jobs {rate:>8,.0f} /s  {rate / loop:.1f}x")
    print(f"target {target:,.0f} /s: {'met' if rate >= target else 'MISSED'}")


if __name__ == "__main__":
    main()
