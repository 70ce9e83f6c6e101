"""Celery on Redis, set up for short tasks: a deep prefetch, no results and no rate limits."""

import os
import sys
from collections.abc import Iterable

from celery import Celery
from redis import Redis

from apps import probe

app = Celery(broker=os.environ["BENCH_URL"])
app.conf.update(
    task_ignore_result=True, worker_prefetch_multiplier=64, worker_disable_rate_limits=True
)
redis = Redis.from_url(os.environ["BENCH_URL"])


@app.task
def job(number: int) -> None:
    probe.run(number)


def install() -> None:
    """Redis needs nothing."""


def send_each(numbers: Iterable[int]) -> None:
    for number in numbers:
        job.delay(number)


send_all = send_each


def is_drained() -> bool:
    return not redis.exists("celery", "unacked")


def workers(processes: int) -> list[list[str]]:
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    celery = [sys.executable, "-m", "celery", f"--app={__name__}"]
    return [[*celery, "worker", f"--concurrency={processes}", *alone]]
