import json
from contextlib import closing

import pytest
from sample_jobs import hold, nothing, record, refuse
from support.events import await_event, until
from support.servers import free_port

import queuety
from queuety.model.encryption import new_key
from queuety.store.engines.sqlite.version_bugs import describe_wal_reset_race, has_wal_reset_race
from queuety.store.reports import doctor_checks


def problems(cli):
    ran = cli("doctor", "--format=json")
    found = {it["kind"]: f"{it['problem']}; {it['remedy']}" for it in json.loads(ran.out)}
    assert ran.code == bool(found)
    return found


def test_a_worker_is_listed_and_healthy_until_it_falls_silent(database, processes, cli):
    job = hold.dispatch().id()
    assert cli("workers").out == "no workers\n"
    assert cli("health") == (1, "", "queuety: unhealthy: no worker is alive\n")

    worker = processes.worker("--queue", "default,mail", stale_timeout=5)
    await_event("start")
    (row,) = json.loads(cli("workers", "--format=json").out)
    assert (row["pid"], row["alive"], row["queues"]) == (worker.pid, True, ["default", "mail"])
    assert f"job {job} (sample_jobs.hold, " in cli("workers").out
    assert cli("health", "--local", "--queue", "mail") == (0, "healthy: 1 worker\n", "")
    assert "no worker serves the queue sms" in cli("health", "--queue", "mail,sms").err
    has_note = database.engine == "sqlite" and has_wal_reset_race()
    note = f"note: {describe_wal_reset_race()}\n" if has_note else ""
    assert cli("doctor") == (0, "nothing is wrong\n", note)

    database.execute("UPDATE queuety_workers SET host = 'elsewhere'")
    assert "no worker on this host is alive" in cli("health", "--local").err
    worker.end()
    database.execute("UPDATE queuety_workers SET heartbeat_at = 0")
    assert cli("health").code == 1
    assert "stopped sending heartbeats, and holds 1 job" in problems(cli)["silent_worker"]


def test_a_long_wait_is_unhealthy_unless_its_queue_is_paused(sqlite, processes, cli):
    processes.worker()
    nothing.dispatch().on_queue("mail")
    until(lambda: "queue mail has waited" in cli("health", "--max-wait", "0.1").err)
    assert cli("health", "--max-wait", "1h").code == 0
    queuety.pause("mail")
    assert cli("health", "--max-wait", "0.1").code == 0


def test_with_no_worker_each_queue_still_shows_how_overdue_it_is(database, cli, travel):
    queuety.batch([{"handler": nothing.job(), "delay": 100}] * 200)
    nothing.dispatch().on_queue("mail").delay(700)
    travel(1000)
    waits = [it["oldest_wait"] for it in json.loads(cli("status", "--format=json").out)]
    assert [wait // 100 for wait in waits] == [9, 3]


@pytest.mark.no_tables
def test_pending_migrations_are_named_and_not_applied(database, cli):
    assert "there is no queue" in cli("health").err
    assert "run `queuety migrate`" in problems(cli)["pending_migrations"]
    assert queuety.migrate() == 6


def test_a_database_that_does_not_answer_is_one_line_with_no_password(cli):
    url = f"postgresql://me:sesame@127.0.0.1:{free_port()}/shop"
    for command in ("health", "doctor"):
        ran = cli(command, "--database-url", url)
        assert (ran.code, ran.err.count("\n"), "sesame" in ran.err) == (1, 1, False)


def test_the_doctor_names_what_keeps_jobs_from_running(database, cli):
    buried = refuse.dispatch("no").id()
    record.dispatch("next").after(buried)
    queuety.enqueue("nobody_knows", {})
    queuety.drain()
    queuety.pause("default")
    found = problems(cli)
    assert "queue default, which has 2 pending jobs" in found["unserved_queue"]
    assert "queuety resume default" in found["paused_queue"]
    assert "no worker knows nobody_knows, which has 1 pending job" in found["unknown_handler"]
    assert f"job {buried} (sample_jobs.refuse) holds up 1 job" in found["waiting_on_buried"]
    assert f"to fix it, run `queuety retry {buried}`" in cli("doctor").out


def test_the_doctor_names_a_missing_key_before_and_after_its_job_is_buried(database, cli, travel):
    queuety.configure(encryption_keys=new_key())
    record.enqueue("secret")
    queuety.configure(encryption_keys=new_key())
    for status in ("pending", "buried"):
        queuety.drain()
        found = problems(cli)
        assert f"no worker can start 1 {status} job" in found["unreadable_job"]
        assert "encryption_keys" in found["unreadable_job"] and "unknown_handler" not in found
        travel(4000)


def test_a_handler_is_still_named_once_its_jobs_are_given_up(database, cli, travel):
    queuety.enqueue("nobody_knows", {})
    for _ in range(2):
        queuety.drain()
        travel(4000)
    assert "nobody_knows, which has 1 buried job" in problems(cli)["unknown_handler"]


@pytest.mark.engines("postgres")
def test_the_doctor_names_a_transaction_that_holds_back_vacuum(database, cli, monkeypatch):
    queuety.migrate()
    with closing(database.connect(application_name="reports")) as connection:
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        (pid,) = connection.execute("SELECT pg_backend_pid()").fetchone()
        assert not problems(cli)
        monkeypatch.setattr(doctor_checks, "_OLD_TRANSACTION_SECONDS", 0.1)
        assert f"process {pid} (reports)" in until(lambda: problems(cli))["old_transaction"]
    until(lambda: not problems(cli))
