"""What a worker uses while it waits: connections, and calls into its driver."""

import threading
from contextlib import closing, contextmanager

import psutil
import pytest
from sample_jobs import record
from support.events import PATIENCE, await_heartbeats, until

import queuety
from queuety.default_client import default_client
from queuety.store.engines.postgres.connection import TimeoutConnection
from queuety.supervisor.maintenance import database_turns
from queuety.supervisor.maintenance.background_threads import Background

# No step counts as slow, however busy this machine is.
PATIENT_WORKER = """
    from queuety.cli import main
    from queuety.supervisor import main as supervisor
    from queuety.supervisor.maintenance import database_turns

    database_turns.SLOW_SECONDS = supervisor._LONGEST_URGENT_WAIT = 60
    main()
"""


@contextmanager
def running():
    background = Background()
    try:
        yield background
    finally:
        background.stop(max_wait=PATIENCE)


@pytest.mark.engines("postgres", "mysql")
@pytest.mark.parametrize("runners", [1, 3])
def test_it_never_opens_a_fourth_connection(database, proxy, processes, runners):
    arguments = ["work", f"--workers={runners}", "--app=sample_jobs"]
    worker = processes.python(PATIENT_WORKER, *arguments, QUEUETY_DATABASE_URL=proxy.url)
    worker.await_output("jobs: ")
    assert queuety.wait(record.dispatch("up"), timeout=PATIENCE) == "up"
    await_heartbeats(database, 1)
    assert len(proxy._sockets) / 2 <= 3  # which has both ends of each that was ever opened


@pytest.mark.engines("postgres")
def test_stuck_maintenance_stops_nothing_else_and_its_connections_go(database, processes):
    worker = processes.worker(stale_timeout=6)

    def connections():
        return len(psutil.Process(worker.pid).net_connections("tcp"))

    with closing(database.connect()) as connection:
        connection.execute("LOCK queuety_schedules, queuety_marks")
        until(lambda: connections() > 3)
        await_heartbeats(database, 2)
        assert queuety.wait(record.dispatch("ran"), timeout=PATIENCE) == "ran"
    until(lambda: connections() <= 3)


def test_a_step_waits_for_its_turn_unless_it_is_urgent(monkeypatch):
    monkeypatch.setattr(database_turns, "SLOW_SECONDS", 10 * PATIENCE)
    ran, may_end = [], threading.Event()
    with running() as background:
        background.repeat_in_turn("first", lambda: ran.append("first") or may_end.wait() + 999)
        until(lambda: ran)
        background.repeat_in_turn("next", lambda: ran.append("next") or 999)
        background.repeat_in_turn("urgent", lambda: ran.append("urgent") or 999, max_wait=0.05)
        until(lambda: len(ran) == 3)
        may_end.set()
    assert ran == ["first", "urgent", "next"]


@pytest.mark.engines("postgres")
def test_listening_leaves_the_driver_alone_until_there_is_something_to_hear(database, monkeypatch):
    calls, changes, real = [], [], TimeoutConnection.notifies
    monkeypatch.setattr(
        TimeoutConnection, "notifies", lambda *it, **how: calls.append(1) or real(*it, **how)
    )
    opened, looks = default_client._open(), []

    class Stop(threading.Event):
        def is_set(self):
            looks.append(1)
            return super().is_set()

    stop = Stop()
    watch = threading.Thread(target=opened.watch, args=(lambda: changes.append(1), stop))
    watch.start()
    try:
        until(lambda: len(looks) > 4)
        assert (len(calls), len(changes)) == (0, 1)
        record.dispatch("new")
        until(lambda: len(changes) == 2)
        assert len(calls) == 1
    finally:
        stop.set()
        watch.join()
