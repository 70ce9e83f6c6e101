"""Servers and networks that fail."""

import signal
import sys
import time
from contextlib import closing

import pytest
from sample_jobs import hold, record
from support.databases import run
from support.events import await_event, events, labels, set_flag, until
from support.servers import find_program

import queuety
from queuety import DatabaseError, Queuety
from queuety.default_client import default_client
from queuety.settings import with_option
from queuety.store.engines.new_job_poll import NEWEST

pytestmark = [pytest.mark.engines("postgres", "mysql"), pytest.mark.usefixtures("database")]


def attempts():
    return {job.attempts for job in queuety.list_jobs(limit=10_000)}


def test_workers_and_clients_resume_after_a_restart_and_nothing_runs_twice(server, processes):
    hold.dispatch("held")
    queuety.batch(record.job(number) for number in range(4000))
    workers = [processes.worker(stale_timeout=2) for _ in range(2)]
    until(lambda: len(events()) > 100)
    server.kill()
    with pytest.raises(DatabaseError, match=str(server.port)):
        queuety.enqueue(record.job("refused"))
    time.sleep(3)  # so that every heartbeat looks stale afterwards
    server.start()
    queuety.wait(record.dispatch(4000), timeout=30)
    assert queuety.recover() == 0
    set_flag()
    until(lambda: queuety.stats()["completed"] == 4002)
    assert sorted(labels("start"), key=str) == sorted(["held", *range(4001)], key=str)
    assert attempts() == {1}
    assert all("the database is back" in worker.output for worker in workers)


def test_a_client_does_not_notice_a_restart_between_its_calls(server):
    first = record.dispatch("a").id()
    server.kill()
    server.start()
    assert record.dispatch("b").id() > first


@pytest.mark.parametrize("arrives", [True, False])
@pytest.mark.parametrize("statement", [b".attempts + ", b"result="], ids=["claim", "settle"])
def test_a_workers_connection_drops_during_a_commit(proxy, processes, statement, arrives):
    queuety.chain([record.job("a"), record.job("b")]).dispatch()
    proxy.cut_a_commit(statement, arrives)
    processes.drain(database_url=proxy.url)
    assert (proxy.cuts, labels("start"), attempts()) == (1, ["a", "b"], {1})
    assert queuety.stats()["completed"] == 2


@pytest.mark.parametrize("arrives", [True, False])
@pytest.mark.parametrize("unique", [False, True], ids=["one statement", "several"])
def test_a_dispatch_whose_commit_is_lost_says_so_and_is_not_repeated(proxy, unique, arrives):
    with Queuety(proxy.url) as client:
        client.migrate()
        proxy.cut_a_commit(b"INSERT INTO queuety_jobs", arrives)
        with pytest.raises(DatabaseError, match="may or may not"):
            client.enqueue(record.job("a"), unique=unique)
        client.enqueue(record.job("b"))
    until(lambda: queuety.stats()["pending"] == 1 + arrives)


@pytest.mark.parametrize("unique", [False, True], ids=["one statement", "several"])
def test_a_dispatch_that_is_refused_leaves_no_doubt(database, unique):
    record.dispatch("a")
    database.execute("ALTER TABLE queuety_jobs RENAME TO elsewhere")
    with pytest.raises(DatabaseError, match="queuety_jobs") as caught:
        queuety.enqueue(record.job("b"), unique=unique)
    assert "may or may not" not in str(caught.value)


@pytest.mark.engines("postgres")
def test_a_dispatch_that_gave_up_on_a_locked_table_is_not_stored_later(database):
    with Queuety(f"{database.url}?timeout=2") as client, closing(database.connect()) as other:
        client.migrate()
        run(other, "LOCK TABLE queuety_jobs")
        with pytest.raises(DatabaseError, match="locked for 2 s"):
            client.enqueue(record.job("a"))
        other.commit()
        run(other, "LOCK TABLE queuety_jobs")  # behind any insert that was still waiting
        assert run(other, "SELECT id FROM queuety_jobs") == []


def test_silent_connections_are_replaced_and_polling_alone_drains_the_queue(proxy, processes):
    running = hold.dispatch().id()
    worker = processes.worker(workers=2, database_url=proxy.url, stale_timeout=6)
    await_event("start")
    proxy.deafen_listeners(default_client._open().engine.text(NEWEST))
    proxy.go_silent()
    assert queuety.wait(record.dispatch("a"), timeout=30) == "a"
    worker.await_output("the watch for new jobs failed")
    until(lambda: proxy.deafened)
    assert queuety.wait(record.dispatch("b"), timeout=30) == "b"
    set_flag()
    queuety.wait(running, timeout=30)
    assert attempts() == {1}


def test_a_client_replaces_a_silent_connection(proxy):
    with Queuety(with_option(proxy.url, "timeout", 2)) as client:
        first = client.enqueue("x")
        proxy.go_silent()
        assert client.enqueue("x") > first


def test_a_supervisor_frozen_in_a_transaction_does_not_keep_its_locks(database, processes):
    job_id = hold.dispatch().id()
    frozen = processes.worker(stale_timeout=1)
    await_event("start")
    with closing(database.connect()) as connection:
        # Settling locks the job first, and then has to wait for this table.
        lock = {
            "postgres": "LOCK queuety_dependencies",
            "mysql": "LOCK TABLE queuety_dependencies WRITE",
        }
        run(connection, lock[database.engine])
        set_flag()
        until(lambda: not database.execute("SELECT id FROM queuety_jobs FOR UPDATE SKIP LOCKED"))
        frozen.freeze()
    processes.drain()
    frozen.signal(signal.SIGCONT)
    assert (queuety.get_job(job_id).status, attempts()) == ("completed", {2})


def test_a_worker_that_cannot_send_heartbeats_claims_nothing(database, processes):
    worker = processes.worker(stale_timeout=1)
    with closing(database.connect()) as connection:
        run(connection, "SELECT * FROM queuety_workers FOR UPDATE")
        worker.await_output("the heartbeat failed")
        job_id = record.dispatch("a").id()
        with pytest.raises(AssertionError):
            until(lambda: queuety.get_job(job_id).status != "pending", patience=1)
    assert queuety.wait(job_id, timeout=30) == "a"


def test_a_full_disk_loses_nothing_that_was_acknowledged(server, processes):
    acknowledged = [hold.dispatch().id()]
    worker = processes.worker()
    await_event("start")
    server.fill_disk()
    set_flag()
    with pytest.raises(DatabaseError):
        for number in range(10_000):
            acknowledged.append(queuety.enqueue(record.job(number)))
    worker.await_output("the database failed")
    server.kill()  # as either does by itself when it cannot write its log
    server.start()
    for job_id in [*acknowledged, record.dispatch("after").id()]:
        queuety.wait(job_id, timeout=30)
    assert attempts() == {1}


@pytest.mark.parametrize("offset", ["+1h", "-1h"])
def test_a_worker_whose_clock_is_an_hour_off_steals_nothing_and_starts_nothing_early(
    processes, offset
):
    running = hold.dispatch().id()
    processes.worker(stale_timeout=3)
    await_event("start")
    later = record.dispatch("later").delay(1800).id()
    command = [find_program("faketime"), "--exclude-monotonic", "-f", offset, sys.executable]
    skewed = processes.start(*command, "-m", "queuety", "work", "--app", "sample_jobs")
    skewed.await_output("jobs: ")
    logged = time.mktime(time.strptime(skewed.output[:19], "%Y-%m-%d %H:%M:%S"))
    assert 3500 < abs(logged - time.time()) < 3700
    queuety.wait(record.dispatch("soon").delay(2), timeout=30)  # long enough for a probation
    assert queuety.recover() == 0
    assert [queuety.get_job(each).status for each in (running, later)] == ["processing", "pending"]
    assert labels("start") == ["held", "soon"]
