"""The file itself: how it is written, and what happens when it cannot be."""

import resource
import sys
import threading
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace

import psutil
import pytest
from sample_jobs import hold, record
from support.events import PATIENCE, await_event, labels, open_gate

import queuety
from queuety import DatabaseError
from queuety.front import default_client
from queuety.store.engines import file_writes
from queuety.store.engines import sqlite as engine

pytestmark = pytest.mark.usefixtures("sqlite")


def test_every_commit_is_synced_to_a_write_ahead_log():
    def modes(tx):
        pragmas = ("journal_mode", "synchronous")
        return [tx.cursor.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas]

    assert default_client._open().read(modes) == ["wal", 2]


@pytest.mark.parametrize("platform", [sys.platform, "one that tells of no writes"])
def test_the_watch_hears_of_each_commit(monkeypatch, platform):
    monkeypatch.setattr(file_writes, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setitem(engine._WATCH_SECONDS, True, 3600)  # so that only a write can wake it
    changes, stop = SimpleQueue(), threading.Event()
    store = default_client._open()
    watch = threading.Thread(target=store.watch, args=(lambda: changes.put(1), stop), daemon=True)
    watch.start()
    for _ in range(3):
        changes.get(timeout=PATIENCE)
        record.dispatch("a")
    stop.set()
    record.dispatch("b")
    watch.join()


def test_a_file_that_is_not_a_database_is_named_and_left_alone(sqlite):
    sqlite.path.write_text(notes := "my notes\n" * 100)
    with pytest.raises(DatabaseError, match=r"test\.db: file is not a database"):
        record.dispatch("a")
    assert sqlite.path.read_text() == notes


def test_a_path_may_hold_any_character():
    Path("50% off? ü").mkdir()
    with queuety.Queuety("sqlite:///50%25 off%3F ü/queue.db") as client:
        client.migrate()
    assert Path("50% off? ü/queue.db").exists()


# A limit on the size of a process's files fails its writes as a full disk would.


def test_dispatch_raises_on_a_full_disk_and_nothing_acknowledged_is_lost(processes):
    program = """
        import resource, queuety
        queuety.migrate()
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))
        acknowledged = []
        try:
            while True:
                acknowledged.append(queuety.enqueue("x", {"padding": "x" * 5000}))
        except queuety.DatabaseError:
            resource.setrlimit(resource.RLIMIT_FSIZE, [resource.RLIM_INFINITY] * 2)
        print(*acknowledged, queuety.enqueue("x"))
    """
    acknowledged = list(map(int, processes.python(program).succeed().split()))
    assert len(acknowledged) > 2
    assert sorted(job.id for job in queuety.list_jobs()) == acknowledged


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux sets another process's limits")
def test_a_worker_backs_off_on_a_full_disk_and_resumes(processes):
    first, second = hold.dispatch().id(), record.dispatch("second").id()
    worker = processes.worker()
    await_event("start")
    psutil.Process(worker.pid).rlimit(resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
    open_gate()
    worker.await_output("the database failed")
    assert queuety.get_job(first).status == "processing"
    psutil.Process(worker.pid).rlimit(
        resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
    )
    queuety.wait(second, timeout=30)
    assert queuety.get_job(first).status == "completed"
    assert labels("start") == ["held", "second"]


def test_a_failed_write_keeps_no_lock_while_its_error_is_held(sqlite):
    queuety.migrate()
    sqlite.execute(
        "CREATE TRIGGER no BEFORE INSERT ON queuety_jobs BEGIN SELECT RAISE(ABORT, 'refused'); END"
    )
    with pytest.raises(DatabaseError, match="refused") as caught:
        queuety.batch([record.job("a"), record.job("b")])
    sqlite.execute("DROP TRIGGER no")
    assert "may or may not" not in str(caught.value)
    assert len(queuety.batch([record.job("a"), record.job("b")])) == 2
