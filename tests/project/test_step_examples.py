"""The examples of steps: an order, a subscription and a state machine."""

import importlib
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.events import await_event, until
from support.processes import write

import queuety

EXAMPLES = Path(__file__).parents[2] / "examples"
DAY = 86400


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def ledger():
    with closing(sqlite3.connect("shop.db")) as shop:
        return [it for (it,) in shop.execute("SELECT action FROM ledger ORDER BY rowid")]


# Each call of the API hangs the first time, after it has taken effect.
HALTING = """
    import time
    import order
    from support.events import events, note

    def halting(action, call_api=order.call_api):
        number = call_api(action)
        if not events("halted", label=action):
            note("halted", label=action)
            time.sleep(120)
        return number

    order.call_api = halting
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "approved", "last_action", "status"),
    [
        ("sqlite", "true", "ship 42-1 and 42-2", "completed"),
        ("postgres", "false", "refund 19.90 of payment 1", "buried"),
    ],
)
def test_an_order_survives_a_kill_in_each_step(
    database, processes, cli, approved, last_action, status
):
    def worker():
        return processes.worker(app="halting", stale_timeout=1)

    shutil.copy(EXAMPLES / "order.py", ".")
    write("halting.py", HALTING)
    assert {processes.start(sys.executable, "order.py", 42).succeed() for _ in range(2)} == {"1\n"}
    first = worker()
    await_event("halted", label="charge order 42")
    first.signal(signal.SIGKILL)
    second = worker()
    until(lambda: queuety.list_jobs(signal="review"))
    cli("signal", 1, "review", f'--data={{"approved": {approved}}}')
    await_event("halted", label=last_action)
    second.signal(signal.SIGKILL)
    worker()
    until(lambda: queuety.get_job(1).status == status)
    assert ledger() == ["charge order 42", last_action]


@pytest.mark.engines("sqlite")
def test_an_order_that_nobody_approves_is_refunded(example, travel):
    handle = example("order").fulfil.enqueue(7)
    queuety.drain()
    travel(2 * DAY + 1)
    queuety.drain()
    assert handle.record().error == "BuryJob: nobody approved it"
    assert ledger() == ["charge order 7", "refund 19.90 of payment 1"]


def test_a_subscription_loops_until_it_is_cancelled(example, database, travel, request):
    app = example("subscription")
    app.create_table()
    request.addfinalizer(lambda: database.execute("DROP TABLE invoices"))
    handle = app.subscription.enqueue("ada", "basic", datetime.now(UTC) + app.PERIOD)
    queuety.drain()
    for period in range(1, 15):
        assert [it.name for it in handle.steps()] == ["invoice", "sleep"]
        if period in (12, 14):
            queuety.find_job(handle.id).signal("change_plan" if period == 12 else "cancel", "pro")
        travel(30 * DAY)
        queuety.drain()
    assert handle.wait(0) == "cancelled after 14 periods"
    invoices = database.execute("SELECT period, cents FROM invoices ORDER BY period")
    assert list(invoices) == [(it, 900 if it <= 12 else 2900) for it in range(1, 15)]


def test_a_state_machine_obeys_its_guards_and_timeouts(example, database, travel):
    app = example("state_machine")
    claim = app.claim.enqueue(1500)

    def after(event=None, data=None, days=0):
        travel(days * DAY)
        queuety.drain()
        if event:
            claim.signal(event, data)
        queuety.drain()
        return app.state_of(claim)

    assert after("approve", {"role": "director"}) == "draft"
    assert after("submit") == "review"
    assert after("reject") == "draft"
    assert after("submit") == "review"
    assert after("approve", {"role": "manager"}, days=2) == "review"
    assert after(days=1.1) == "escalated"
    assert after("approve", {"role": "director"}) == claim.wait(0) == "approved"
    assert claim.record().progress["history"] == [
        "draft -submit-> review",
        "review -reject-> draft",
        "draft -submit-> review",
        "review -timeout-> escalated",
        "escalated -approve-> approved",
    ]
    told = [line.split()[1].rstrip(":") for line in Path("mail.txt").read_text().splitlines()]
    assert told == ["claimant", "manager", "claimant", "manager", "director", "accounts"]
