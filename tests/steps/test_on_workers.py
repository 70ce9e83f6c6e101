"""Steps in real workers, which are shared, stopped, frozen and killed."""

import signal
import time

import pytest
import step_jobs as jobs
from support.events import await_event, events, labels, set_flag, until

import queuety

APP = {"app": "step_jobs"}
SLOTS = pytest.mark.parametrize("slots", [1, 8])


@pytest.fixture
def ledger(database):
    database.execute("CREATE TABLE ledger (amount INTEGER)")
    yield lambda: [it for (it,) in database.execute("SELECT amount FROM ledger ORDER BY amount")]
    database.execute("DROP TABLE ledger")


@SLOTS
def test_sync_and_async_jobs_run_to_their_ends(database, processes, slots):
    processes.worker("--concurrency", slots, workers=2, **APP)
    handles = [(jobs.order, jobs.async_order)[it % 2].enqueue(it) for it in range(20)]
    pooled = jobs.in_a_pool.enqueue()
    until(lambda: len(queuety.list_jobs(signal="approved")) >= 10)
    for number, handle in enumerate(handles):
        handle.signal("approved", number)
    assert [it.wait(40) for it in handles] == [[f"{n} shipped", n, ["L1", "L2"]] for n in range(20)]
    assert pooled.wait(40) == [*range(8)]
    assert (len(labels("work")), len(set(labels("work"))), len(labels("child"))) == (48, 48, 40)


@pytest.mark.slow
def test_a_job_that_is_killed_between_any_two_lines_repeats_nothing(ledger, processes):
    handles = [jobs.dies_at.enqueue(moment) for moment in range(7)]
    processes.worker(workers=2, **APP)
    results = [it.wait(80) for it in handles]
    assert results == [[f"{it} a", it, None, None, [9], f"{it} b"] for it in range(7)]
    assert all(len(it.record().failures) == 1 for it in handles)
    assert (len(labels("work")), ledger()) == (14, [*range(7)])
    until(lambda: len(labels("plain")) == 7)
    assert queuety.stats()["completed"] <= 21


@pytest.mark.slow
@pytest.mark.engines("postgres", "mysql")
def test_a_frozen_worker_saves_nothing_and_its_transaction_rolls_back(database, ledger, processes):
    handle = jobs.pays.enqueue("flag")
    frozen = processes.worker(stale_timeout=1, **APP)
    await_event("holding")
    database.freeze_between_transactions(frozen)
    processes.worker(stale_timeout=1, **APP)
    until(lambda: len(events("holding")) == 2)
    set_flag()
    assert handle.wait(40) == 12
    frozen.signal(signal.SIGCONT)
    frozen.signal(signal.SIGTERM)
    frozen.wait()
    assert (ledger(), len(handle.steps())) == ([5, 7], 2)


WAITS_FOR_THE_LOCK = """
from contextlib import contextmanager
from support.events import await_flag, note
from queuety.store.sink import DatabaseSink

@contextmanager
def transaction(self, begin=DatabaseSink.transaction):
    note("waiting")
    await_flag("lock")
    try:
        with begin(self) as connection:
            yield connection
    finally:
        note("over")

DatabaseSink.transaction = transaction
"""


@pytest.mark.engines("sqlite")
def test_a_step_does_not_start_if_its_job_moved_on_while_it_waited_for_the_lock(
    database, ledger, processes, tmp_path
):
    (tmp_path / "slow_lock.py").write_text(WAITS_FOR_THE_LOCK)
    handle = jobs.pays.enqueue("flag")
    frozen = processes.worker(stale_timeout=1, app=f"{APP['app']},slow_lock")
    await_event("waiting")
    database.freeze_between_transactions(frozen)
    processes.worker(stale_timeout=1, **APP)
    set_flag()
    assert handle.wait(40) == 12
    started = len(events("holding"))
    set_flag("lock")
    await_event("over")
    assert (len(events("holding")), ledger()) == (started, [5, 7])


@pytest.mark.slow
def test_a_worker_that_wakes_in_a_job_that_has_moved_on_starts_no_step(database, processes):
    handle = jobs.pauses_between_steps.enqueue("flag")
    frozen = processes.worker(stale_timeout=1, **APP)
    await_event("between")
    database.freeze_between_transactions(frozen)
    processes.worker(stale_timeout=1, **APP)
    until(lambda: len(events("between")) == 2)
    set_flag()
    handle.wait(40)
    frozen.signal(signal.SIGCONT)
    frozen.signal(signal.SIGTERM)
    frozen.wait()
    assert (labels("work"), database.count("queuety_checkpoints")) == (["first", "last"], 2)


@SLOTS
def test_a_stopping_worker_gives_the_job_back_at_its_next_step(sqlite, processes, slots):
    handle = jobs.held.with_options(max_attempts=1).enqueue("flag")
    worker = processes.worker("--concurrency", slots, **APP)
    await_event("holding")
    worker.signal(signal.SIGTERM)
    worker.await_output("stopping")
    set_flag()
    worker.succeed()
    assert (handle.record().status, labels("work")) == ("pending", ["first", "flag"])
    processes.drain(**APP)
    assert (handle.wait(0), labels("work")) == ("done", ["first", "flag", "last"])
    assert labels("plain") == ["between"]


@pytest.mark.slow
@SLOTS
def test_the_timeout_runs_from_the_last_saved_step(sqlite, processes, slots):
    handle = jobs.longer_than_its_timeout.enqueue()
    processes.drain("--concurrency", slots, **APP)
    assert handle.wait(0) == "done"


@pytest.mark.slow
@SLOTS
def test_a_step_that_times_out_leads_to_no_refund(sqlite, processes, slots):
    handle = jobs.refunds_on_any_error.enqueue()
    processes.drain("--concurrency", slots, **APP)
    assert (handle.wait(0), labels("work")) == ("done", ["charge", "charge"])
    assert [it.type_name for it in handle.record().failures] == ["TimeoutException"]


def test_cancelling_a_parent_stops_its_running_child(database, processes):
    processes.worker(**APP)
    handle = jobs.parent_of_held.enqueue()
    await_event("holding")
    handle.cancel()
    until(lambda: queuety.stats()["cancelled"] == 2)


@pytest.mark.slow
def test_of_a_signal_and_its_timeout_exactly_one_wins_on_every_replay(database, processes):
    for _ in range(2):
        processes.worker("--concurrency", 4, **APP)
    handles = []
    for number in range(40):
        handles.append(handle := jobs.races_its_timeout.enqueue(0.02))
        time.sleep(number * 0.002)
        try:
            handle.signal("go")
        except queuety.JobStateError:
            assert handle.wait(0) == "timeout"
    for handle in handles:
        assert [handle.wait(40)] * 2 == [it["by"] for it in events("won", job=handle.id)]


def test_a_parent_wakes_once_for_children_on_several_workers(database, processes):
    for _ in range(2):
        processes.worker(workers=2, **APP)
    handles = [jobs.sum_of_squares.enqueue(count) for count in (1, 2, 3, 2000)]
    assert [it.wait(60) for it in handles] == [0, 1, 5, sum(it**2 for it in range(2000))]
    assert len(events("parent")) <= 8


def test_a_job_can_block_on_a_parent_with_one_runner(sqlite, processes):
    processes.worker(**APP)
    assert jobs.blocks_on_a_parent.enqueue().wait(40) == 5


@SLOTS
def test_a_step_on_a_bare_thread_is_saved_or_refused(sqlite, processes, slots):
    processes.worker("--concurrency", slots, **APP)
    errors = jobs.on_a_bare_thread.enqueue().wait(40)
    if slots == 1:
        assert (errors, labels("work")) == ([], ["bare"])
    else:
        assert "belongs to no job" in errors[0] and not labels("work")


@pytest.mark.engines("sqlite")
def test_a_step_is_refused_while_its_job_has_the_files_write_lock(database, ledger, processes):
    handle = jobs.leaves_a_transaction_open.enqueue(str(database.path))
    processes.drain(**APP)
    assert "cannot be saved inside a transaction" in handle.record().error
    assert not labels("work")


@pytest.mark.slow
@pytest.mark.engines("postgres", "mysql")
def test_a_step_waits_for_a_server_that_restarts(server, processes):
    handle = jobs.held.with_options(max_attempts=1, timeout=4).enqueue("flag")
    processes.worker(**APP)
    await_event("holding")
    server.kill()
    set_flag()
    await_event("work", label="flag")
    time.sleep(5)  # longer than its timeout
    server.start()
    assert (handle.wait(60), labels("work")) == ("done", ["first", "flag", "last"])
