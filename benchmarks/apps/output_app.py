"""Queuety's streams and artifacts. Like steps, they have an app of their own."""

import asyncio
import os
import sys
import time
from pathlib import Path

import queuety

from apps.queuety_app import database, install, send_each

__all__ = ["database", "install", "send_each"]


@queuety.task
def emit_times(pauses: list[float]) -> None:
    for pause in pauses:
        time.sleep(pause)
        queuety.current_job().emit(time.monotonic())


@queuety.task
async def generate(values: int, pause: float, emits: bool) -> tuple[float, float]:
    """Return when it began and ended. It never makes up lost time, as a loop over tokens cannot."""
    job, began = queuety.current_job(), time.monotonic()
    for number in range(values):
        await asyncio.sleep(pause)
        if emits:
            job.emit(token(number))
    return began, time.monotonic()


def token(number: int) -> str:
    return f"word{number} "


@queuety.task
def save(name: str) -> tuple[int, float]:
    """Return its runner's pid, and the seconds that it took."""
    began = time.monotonic()
    with Path(name).open("rb") as file:
        queuety.current_job().save_artifact(name, file)
    return os.getpid(), time.monotonic() - began


def workers(processes: int) -> list[list[str]]:
    return [
        [sys.executable, "-m", "queuety", "work", f"--app={__name__}", f"--workers={processes}"]
    ]
