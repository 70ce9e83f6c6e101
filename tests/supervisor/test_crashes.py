"""Processes that die, freeze, or only seem to."""

import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
from sample_jobs import catch, crash, fail_with_crashing_hook, hog, hold, overrun, record
from support.databases import one_engine_per_case
from support.events import await_event, await_heartbeats, events, labels, set_flag, until
from support.processes import is_alive

import queuety
from queuety.default_client import default_client
from queuety.supervisor.maintenance.heartbeat import Heartbeat
from queuety.supervisor.maintenance.recovery import Recovery

pytestmark = pytest.mark.usefixtures("database")


@one_engine_per_case(
    ("how", "error"),
    [
        ("segfault", "WorkerLost: the job's process was killed by SIGSEGV (signal 11)"),
        ("os._exit", "WorkerLost: the job's process exited with code 17"),
        ("sys.exit", "SystemExit: 17"),
    ],
)
def test_a_job_that_kills_its_process_is_buried_and_its_neighbours_are_untouched(
    processes, how, error
):
    ids = queuety.batch(crash.job(how if n == 300 else "not", n) for n in range(600))
    processes.drain()
    culprit = queuety.get_job(ids[300])
    assert (culprit.status, culprit.attempts, culprit.error) == ("buried", 3, error)
    assert Counter(labels("start")) == Counter([*range(600), 300, 300])
    assert [job.attempts for job in queuety.list_jobs(status="completed", limit=600)] == [1] * 599
    assert [event["type"] for event in events("failed")] == [error.partition(":")[0]]


def test_a_hook_survives_a_crash_of_its_own(processes):
    fail_with_crashing_hook.dispatch()
    processes.worker()
    until(lambda: len(events("hook")) == 2)
    seen = [(event["type"], event["original"]) for event in events("hook")]
    assert seen == [("PaymentDeclined", None), ("JobError", "PaymentDeclined")]


def test_a_killed_supervisor_leaves_no_process_and_another_recovers_its_job(processes):
    job = {"handler": overrun.job("C call"), "max_attempts": 1}
    job_id = queuety.chain([job]).catch(catch).dispatch()
    doomed = processes.worker(workers=2, stale_timeout=1)
    await_event("start")
    family = [process.pid for process in doomed.descendants()]
    doomed.signal(signal.SIGKILL)
    until(lambda: not any(map(is_alive, family)))
    processes.drain()
    assert "stopped sending heartbeats" in queuety.get_job(job_id).error
    assert len(events("failed", type="WorkerLost")) == len(events("caught", type="WorkerLost")) == 1


def test_recover_takes_only_the_jobs_of_silent_workers(processes, travel, cli):
    lost = hold.dispatch("lost").id()
    doomed = processes.worker(stale_timeout=15)
    await_event("start")
    doomed.signal(signal.SIGKILL)
    assert queuety.recover() == 0
    travel(3600)
    assert queuety.recover() == 1
    job = queuety.get_job(lost)
    assert (job.status, job.attempts, job.failures[0].type_name) == ("pending", 1, "WorkerLost")
    assert cli("recover").out == "recovered 0 jobs\n"


def test_a_heartbeating_worker_is_not_recovered_however_old_its_heartbeat_looks(processes, travel):
    job_id = hold.dispatch().id()
    processes.worker(stale_timeout=20)
    await_event("start")
    travel(3600)
    assert queuety.recover() == 0
    assert queuety.get_job(job_id).status == "processing"


def test_a_job_that_holds_the_gil_for_ten_stale_timeouts_runs_once(processes):
    job_id = hog.dispatch(10).id()
    for _ in range(2):
        processes.worker(stale_timeout=1)
    queuety.wait(job_id, timeout=40)
    assert (len(events("start")), queuety.get_job(job_id).attempts) == (1, 1)


def test_the_late_result_of_a_frozen_supervisor_is_discarded(database, processes):
    job_id = hold.dispatch().id()
    frozen = processes.worker(stale_timeout=1)
    first = await_event("start")
    database.freeze_between_transactions(frozen)
    set_flag()
    await_event("end")
    rescuer = processes.worker()
    second_run = queuety.wait(job_id, timeout=30)
    rescuer.signal(signal.SIGTERM)
    rescuer.succeed()
    frozen.signal(signal.SIGCONT)
    assert queuety.wait(record.dispatch("awake"), timeout=30) == "awake"
    job = queuety.get_job(job_id)
    assert (job.attempts, job.result) == (2, second_run)
    assert second_run != first["pid"]


def test_a_supervisor_that_wakes_stops_the_job_that_it_lost(database, processes):
    job_id = hold.dispatch().id()
    frozen = processes.worker(stale_timeout=1)
    first = await_event("start")
    database.freeze_between_transactions(frozen)
    processes.worker()
    second = await_event("start", attempt=2)
    frozen.signal(signal.SIGCONT)
    until(lambda: not is_alive(first["pid"]))
    queuety.wait(record.dispatch("its news has been delivered"), timeout=30)
    assert queuety.get_job(job_id).status == "processing"
    set_flag()
    assert queuety.wait(job_id, timeout=30) == second["pid"]


def test_a_runner_that_wakes_starts_nothing_that_may_have_been_recovered(database, processes):
    frozen = processes.worker(stale_timeout=1)
    (runner,) = frozen.runners()
    runner.suspend()
    job_id = record.dispatch("once").id()
    until(lambda: queuety.get_job(job_id).status == "processing")
    time.sleep(0.2)  # for the batch to reach the runner's pipe, which nothing outside can see
    database.freeze_between_transactions(frozen)
    processes.drain()
    runner.resume()
    until(lambda: runner.status() == psutil.STATUS_SLEEPING)
    frozen.signal(signal.SIGCONT)
    queuety.wait(record.dispatch("next"), timeout=30)
    assert labels("start") == ["once", "next"]


@pytest.mark.engines("sqlite")
def test_a_runner_frozen_between_jobs_is_replaced(processes):
    (runner,) = processes.worker().runners()
    runner.suspend()
    job_id = record.dispatch("a").id()
    queuety.wait(job_id, timeout=30)
    assert (queuety.get_job(job_id).attempts, is_alive(runner.pid)) == (1, False)


def start_a_probation(travel, stale_timeout):
    """For a silent worker with this stale timeout. Return the recovery that watches it."""
    store = default_client._open()
    Heartbeat(store, (), stale_timeout).beat()
    travel(600)
    recovery = Recovery(store, Heartbeat(store, (), stale_timeout=600), on_failure=print)
    recovery.step()
    return recovery


def test_a_probation_starts_again_after_a_gap_in_our_own_writes(travel):
    recovery = start_a_probation(travel, stale_timeout=1)
    time.sleep(1.1)  # the whole probation, but nobody can say that the database was there
    recovery.step()
    assert [*recovery.on_probation.values()] == [0.0]


@pytest.mark.engines("sqlite")
def test_nor_does_it_count_the_time_in_which_our_own_writes_wait(database, travel):
    recovery = start_a_probation(travel, stale_timeout=1)
    with closing(database.connect()) as connection, ThreadPoolExecutor() as threads:
        for _ in range(3):  # longer than the probation, with no long gap
            connection.execute("BEGIN IMMEDIATE")
            step = threads.submit(recovery.step)
            time.sleep(0.5)
            connection.commit()
            step.result()
            assert len(recovery.on_probation) == 1
    until(lambda: recovery.step() and not recovery.on_probation)
    assert database.count("queuety_workers") == 1


def test_a_slow_write_does_not_start_a_longer_probation_again(travel):
    recovery = start_a_probation(travel, stale_timeout=100)
    time.sleep(1.1)
    recovery.step()
    assert [*recovery.on_probation.values()] == [0.2]


def worker_whose_heartbeats(processes, go_wrong):
    """Once the worker has started a job, each heartbeat first runs the code `go_wrong`."""
    code = f"""
        import threading
        from support.events import events
        from queuety.cli import main
        from queuety.store.db.database import Database

        def write(self, work, *arguments, write=Database.write, **keywords):
            if getattr(work, "__name__", "") == "_beat" and events("start"):
                {go_wrong}
            return write(self, work, *arguments, **keywords)

        Database.write = write
        main()
    """
    hold.dispatch()
    processes.python(code, "work", "--app=sample_jobs", "--workers=1", QUEUETY_STALE_TIMEOUT="1")
    await_event("start")


@pytest.mark.engines("sqlite")
def test_exchanges_renew_a_heartbeat_that_waits_for_the_lock(database, processes):
    worker_whose_heartbeats(processes, "threading.Event().wait()")
    await_heartbeats(database, 4)


@pytest.mark.engines("sqlite")
def test_exchanges_do_not_renew_a_heartbeat_that_fails(processes):
    worker_whose_heartbeats(processes, "raise OSError")
    until(queuety.recover)


@pytest.mark.engines("sqlite")
def test_an_orphan_killer_that_dies_is_replaced(processes):
    def killers():
        return [it for it in worker.running("orphan_killer.py") if is_alive(it.pid)]

    overrun.dispatch("C call")
    worker = processes.worker()
    runner = await_event("start")["pid"]
    (first,) = killers()
    first.kill()
    until(lambda: killers() not in ([], [first]))
    until(lambda: killers()[0].status() == psutil.STATUS_SLEEPING and worker.is_waiting())
    worker.signal(signal.SIGKILL)
    until(lambda: not is_alive(runner))


def test_sigkill_at_any_moment_loses_no_job(processes):
    chance, total = random.Random(1), 2000
    queuety.batch({"handler": record.job(n), "backoff": 0} for n in range(total))
    family = []
    for _ in range(3):
        worker = processes.worker(workers=2, stale_timeout=1)
        for victim in ("runner", "supervisor"):
            mark = min(len(events()) + chance.randrange(1, 300), total)
            until(lambda mark=mark: len(events()) >= mark)
            family += [process.pid for process in worker.descendants()]
            if victim == "supervisor":
                worker.signal(signal.SIGKILL)
            else:
                with suppress(psutil.Error, IndexError):
                    chance.choice(worker.runners()).kill()
    processes.drain(workers=2)
    jobs = queuety.list_jobs(limit=total)
    assert {job.status for job in jobs} <= {"completed", "buried"}
    runs = Counter(labels("start"))
    assert all(1 <= runs[job.payload["label"]] <= job.attempts for job in jobs)
    until(lambda: not any(map(is_alive, family)))
