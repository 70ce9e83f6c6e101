"""Dramatiq on Redis, set up for short tasks: a deep prefetch, and one thread to a process."""

import os
import sys
from collections.abc import Iterable

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from apps import probe

broker = RedisBroker(url=os.environ["BENCH_URL"])
dramatiq.set_broker(broker)
job = dramatiq.actor(probe.run)


def install() -> None:
    """Redis needs nothing."""


def send_each(numbers: Iterable[int]) -> None:
    for number in numbers:
        job.send(number)


send_all = send_each


def is_drained() -> bool:
    return not broker.client.hlen("dramatiq:default.msgs")  # where one stays until acknowledged


def workers(processes: int) -> list[list[str]]:
    command = [sys.executable, "-m", "dramatiq", __name__, f"--processes={processes}"]
    return [["env", "dramatiq_queue_prefetch=1000", *command, "--threads=1"]]
