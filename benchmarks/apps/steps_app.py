"""Queuety's durable steps. They have an app of their own, as they would weigh on every import."""

import sys

import queuety

from apps import probe
from apps.queuety_app import install, send_all

__all__ = ["install", "send_all"]


@queuety.step
def step(state: dict[str, int]) -> dict[str, int]:
    return {"steps": state["steps"] + 1}


@queuety.task
def flow(steps: int, then_waits: bool = False) -> int:
    state = {"steps": 0}
    for _ in range(steps):
        state = step(state)
    if then_waits:
        queuety.wait_for_signal("go")
    return state["steps"]


@queuety.task
def sleeper() -> None:
    queuety.sleep(86400)


@queuety.task
def child(number: int) -> int:
    return number


@queuety.task
def parent(children: int) -> int:
    probe.run(-1)
    return sum(queuety.gather(child.job(number) for number in range(children)))


def run_workflows(count: int, steps: int) -> list[int]:
    return [it.wait() for it in [flow.enqueue(steps) for _ in range(count)][::-1]]


def workers(processes: int) -> list[list[str]]:
    return [
        [sys.executable, "-m", "queuety", "work", f"--app={__name__}", f"--workers={processes}"]
    ]
