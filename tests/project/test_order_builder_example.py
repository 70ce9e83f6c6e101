"""The order example, with its worker killed in every step and while it waits."""

import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.events import await_event, events, until
from support.processes import write

import queuety

# Each first attempt stops short: before its work, or after it and before it can be recorded.
APP = """
    import time
    import order_builder, queuety
    from support.events import note

    class StopShort:
        def handle(self, job, next):
            it = queuety.current_job()
            note("start", step=it.name, attempt=it.attempt)
            if it.attempt > 1 or "{when}" == "after":
                next(job)
            if it.attempt == 1:
                note("stopped", step=it.name)
                time.sleep(120)

    queuety.add_middleware(StopShort())
"""
APPROVED = (True, ["ship"], ["ship"], "completed")
REFUSED = (False, ["ship", "refund", "release"], ["refund 2", "release 1"], "failed")


@pytest.mark.parametrize(
    ("engine", "when", "approved", "later_steps", "later_actions", "status"),
    [
        ("sqlite", "after", *APPROVED),
        ("postgres", "before", *REFUSED),
        ("mysql", "after", *APPROVED),
        ("sqlite", "after", *REFUSED),
    ],
)
def test_it_survives(database, processes, cli, when, approved, later_steps, later_actions, status):
    def worker():
        command = ["work", "--workers=1", "--app=halting"]
        return processes.queuety(*command, stale_timeout=1, retry_backoff=0)

    def kill_when(condition):
        process = worker()
        until(condition)
        process.signal(signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL

    def kill_in(steps):
        for step in steps:
            if (step, approved, when) == ("ship", False, "after"):
                continue  # it raises, so it never gets as far as stopping
            kill_when(lambda step=step: events("stopped", step=f"order_builder.{step}"))

    shutil.copy(Path(__file__).parents[2] / "examples/order_builder.py", ".")
    write("halting.py", APP.format(when=when))
    assert {
        processes.start(sys.executable, "order_builder.py", 42).succeed() for _ in range(2)
    } == {"1\n"}
    kill_in(first_steps := ["reserve", "charge", "ask_for_review"])
    kill_when(lambda: queuety.find_workflow(1).waiting_for == "the signal review")
    cli("workflow", "signal", 1, "review", f'--data={{"approved": {str(approved).lower()}}}')
    kill_in(later_steps)
    worker()
    await_event("start", step=f"order_builder.{later_steps[-1]}", attempt=2)
    until(lambda: queuety.find_workflow(1).finished_at)

    assert queuety.find_workflow(1).status == status
    with closing(sqlite3.connect("shop.db")) as shop:
        actions = [it for (it,) in shop.execute("SELECT action FROM ledger ORDER BY rowid")]
    assert actions == ["reserve", "charge", "ask", *later_actions]
    killed = {it["step"] for it in events("stopped")}
    assert [(it["step"], it["attempt"]) for it in events("start")] == [
        (step, attempt)
        for step in (f"order_builder.{name}" for name in first_steps + later_steps)
        for attempt in ((1, 2) if step in killed else (1,))
    ]
