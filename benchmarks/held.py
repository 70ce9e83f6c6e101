"""What jobs that are held by a limit cost the others, and what they cost an idle worker."""

import argparse
import statistics
import subprocess
import tempfile
import time

import psutil
from bench_jobs import NoOp
from drain import HERE, command, drain, use_default_settings

import queuety
from queuety.model.text import plural
from queuety.store import claims, workers

IDLE_SECONDS = 10


def hold(url: str, jobs: int, groups: int) -> None:
    """Fill each group's one slot, as a worker on another machine would, and queue jobs behind."""

    def job(number: int) -> dict[str, object]:
        group = {"concurrency_group": f"tenant {number % groups}", "concurrency_limit": 1}
        return {"handler": NoOp(number), **group}

    with queuety.Queuety(url) as client:
        running = client.batch(map(job, range(groups)))
        elsewhere = workers.Worker(1, "elsewhere", 1, ("another queue",), stale_timeout=86400)
        client._open().write(workers.beat, elsewhere)
        client._open().write(claims.claim_ids, elsewhere.id, running)
        client._open().write(_move_running_jobs_to_its_queue)
        client.batch(map(job, range(jobs)))


def _move_running_jobs_to_its_queue(tx) -> None:
    """Or `drain` would wait for them."""
    tx.cursor.execute("UPDATE queuety_jobs SET queue = 'another queue' WHERE state = 4")


def idle_share(url: str) -> float:
    """The part of one core that a worker uses, with all its processes."""

    def seconds_used() -> float:
        family = [supervisor, *supervisor.children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in family)

    with subprocess.Popen(command("work", url), cwd=HERE, stderr=subprocess.DEVNULL) as worker:
        supervisor = psutil.Process(worker.pid)
        time.sleep(3)
        before = seconds_used()
        time.sleep(IDLE_SECONDS)
        used = seconds_used() - before
        worker.terminate()
    return used / IDLE_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    use_default_settings()

    rates: dict[int, list[float]] = {0: [], 1: [], arguments.jobs // 10: []}
    idle = {}
    for _ in range(arguments.runs):
        for groups, measured in rates.items():
            with tempfile.TemporaryDirectory(dir=HERE) as folder:
                url = f"sqlite:///{folder}/queue.db"
                if groups:
                    hold(url, arguments.jobs, groups)
                measured.append(drain(url, arguments.jobs))
                if groups not in idle:
                    idle[groups] = idle_share(url)

    print(f"\n{'held jobs':<28}{'others a second':>16}{'of usual':>10}{'idle worker':>13}")
    for groups, measured in rates.items():
        name = f"{arguments.jobs:,} in {plural(groups, 'group')}" if groups else "none"
        rate = statistics.median(measured)
        share = rate / statistics.median(rates[0])
        print(f"{name:<28}{rate:>16,.0f}{share:>10.0%}{idle[groups]:>13.1%}")


if __name__ == "__main__":
    main()
