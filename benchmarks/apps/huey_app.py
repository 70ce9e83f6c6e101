"""Huey on SQLite, with process workers, and its commits synced as ours are."""

import os
import sys
from collections.abc import Iterable

from huey import SqliteHuey

from apps import probe

huey = SqliteHuey(
    filename=os.environ["BENCH_URL"].removeprefix("sqlite:///"), fsync=True, timeout=60
)
job = huey.task()(probe.run)


def install() -> None:
    """Opening the file has done it."""


def send_each(numbers: Iterable[int]) -> None:
    for number in numbers:
        job(number)


send_all = send_each


def is_drained() -> bool:
    return not huey.pending_count()


def workers(processes: int) -> list[list[str]]:
    consumer = [sys.executable, "-m", "huey.bin.huey_consumer", f"{__name__}.huey"]
    # With no backoff, an idle worker goes on polling at its quickest.
    return [
        [*consumer, "--worker-type=process", f"--workers={processes}", "--backoff=1", "--quiet"]
    ]
