"""Output in real workers, which are shared, cancelled, killed and cut off."""

import asyncio
import os
import signal
import sys
import threading
import time
from contextlib import closing

import output_jobs as jobs
import pytest
from support.events import await_event, events, labels, set_flag, until
from support.streams import Follower, discards_in, values_of

import queuety
from queuety import aio
from queuety.model.output.new_artifacts import PART_BYTES
from queuety.readers import stream_poller

APP = {"app": "output_jobs"}
SLOTS = pytest.mark.parametrize("slots", [1, 8])


@SLOTS
def test_streams_are_live_and_complete(database, processes, slots):
    processes.worker("--concurrency", slots, workers=2, **APP)
    held = Follower(jobs.count_to.enqueue(3, "flag"))
    until(lambda: held.values == [0, 1, 2])
    set_flag()
    assert held.finish() == [0, 1, 2, "after"]
    handles = [jobs.count_async.enqueue(200 + it) for it in range(12)]
    for size, handle in enumerate(handles, 200):
        handle.wait(40)
        assert values_of(handle.stream()) == [*range(size), "woke"]
        assert (handle.record().spent, handle.artifacts()[0].size) == (size, 3)
    assert database.count("queuety_chunks") < 12 * 200 / 4


@SLOTS
@pytest.mark.parametrize("victim", ["runner", "worker"])
def test_a_kill_doubles_no_text(database, processes, slots, victim):
    worker = processes.worker("--concurrency", slots, stale_timeout=1, **APP)
    follower = Follower(handle := jobs.dies_in_its_second_turn.enqueue())
    await_event("holding")
    until(lambda: follower.values[-1:] == ["b2"] and handle.record().spent == 20)
    if victim == "worker":
        worker.signal(signal.SIGKILL)
        processes.worker(stale_timeout=1, **APP)
    set_flag("die")
    assert follower.finish() == ["begin", "a1", "a2", "a3", "between", "b1", "b2", "b3", "end"]
    assert (discards_in(follower.chunks), labels("turn")) == ([4], [*"abb"])
    assert handle.record().spent == 30


def test_a_step_that_is_saved_after_its_runner_has_died_keeps_all_its_chunks(sqlite, processes):
    worker = processes.worker(**APP)
    follower = Follower(handle := jobs.speaks.enqueue())
    until(lambda: follower.values)
    with closing(sqlite.connect()) as connection:
        connection.execute("BEGIN IMMEDIATE")
        time.sleep(1)  # for an exchange to begin, which the step's checkpoint must wait behind
        set_flag()
        runner = await_event("returning")["pid"]
        time.sleep(0.2)
        os.kill(runner, signal.SIGKILL)
        until(lambda: runner not in [it.pid for it in worker.descendants()])
    assert (follower.finish(), handle.record().status) == (["first", "second"], "completed")


def test_a_crash_repeats_spending_outside_a_step_only_until_the_next_is_saved(database, processes):
    handles = [jobs.spends_between_steps.enqueue(f"{it} the wait") for it in ("before", "after")]
    processes.worker(**APP)
    assert [it.wait(40) or it.record().spent for it in handles] == [2000, 1000]


def test_what_a_job_wrote_just_before_it_crashed_or_was_cancelled_is_kept(database, processes):
    crashed, cancelled = jobs.spends_and_dies.enqueue(), jobs.spends_until_stopped.enqueue()
    processes.worker(**APP)
    await_event("holding")
    cancelled.cancel()
    assert (values_of(crashed.stream()), [*cancelled.stream()]) == (["last words"], [])
    assert (crashed.record().spent, cancelled.record().spent) == (7, 3)


@SLOTS
def test_a_job_that_emits_faster_than_the_database_stores_loses_nothing(database, processes, slots):
    handle = jobs.floods.enqueue(300, 100_000)
    processes.drain("--concurrency", slots, **APP)
    assert sum(len(it.value) for it in handle.stream()) == 300 * 100_000


@pytest.mark.parametrize("runs_in", ["a worker", "drain"])
def test_a_steps_transaction_takes_its_output_along(database, processes, runs_in):
    database.execute("CREATE TABLE ledger (amount INTEGER)")
    try:
        handle = jobs.books.enqueue()
        queuety.drain() if runs_in == "drain" else processes.drain(**APP)
        assert [it[:6] for it in values_of(handle.stream())] == ["before", *["xxxxxx"] * 5, "after"]
        assert (database.count("ledger"), handle.record().spent) == (1, 10)
        assert handle.open_artifact("receipt").read() == bytes(1_200_000)
    finally:
        database.execute("DROP TABLE ledger")


@pytest.mark.engines("postgres", "mysql")
def test_an_open_transaction_hides_no_output_and_locks_nothing(database, processes):
    processes.worker(**APP)
    follower = Follower(handle := jobs.books_slowly.enqueue())
    await_event("holding")
    until(lambda: follower.values == ["booking"] and handle.record().spent == 50)
    assert handle.cancel()
    assert (follower.finish(), handle.record().status) == (["booking"], "cancelled")


def test_a_crash_in_a_transaction_loses_no_spending(database, processes):
    handle = jobs.books_slowly.enqueue()
    set_flag("die")
    set_flag()
    processes.drain(**APP)
    assert (handle.record().status, handle.record().spent) == ("buried", 50)


@pytest.mark.engines("postgres")
def test_a_transaction_at_repeatable_read_can_commit_its_output(database, processes):
    handle = jobs.books_slowly.enqueue()
    command = [sys.executable, "-m", "queuety", "work", "--app=output_jobs", "--workers=2"]
    options = "-c default_transaction_isolation=repeatable\\ read"
    processes.start(*command, PGOPTIONS=options)
    await_event("holding")
    assert values_of(jobs.count_to.enqueue(1).stream()) == [0]
    set_flag()
    handle.wait(40)
    assert (values_of(handle.stream()), handle.record().spent) == (["booking"], 50)
    assert handle.open_artifact("receipt").read() == b"paid"


def test_quick_items_are_not_claimed_ahead_of_their_runs_budget(sqlite, processes):
    flow = queuety.workflow("wide").for_each("items", jobs.item, "done").max_cost_units(150)
    run_id = flow.dispatch({"items": [*range(100)], "item_cost": 10})
    processes.drain(**APP)
    assert (queuety.find_workflow(run_id).status, len(labels("item"))) == ("failed", 6)


def test_a_half_saved_artifact_is_never_seen_and_is_removed(database, processes):
    handle = jobs.dies_while_saving.enqueue()
    processes.worker(workers=2, **APP)
    await_event("holding")
    assert database.count("queuety_artifact_parts") == 4
    assert handle.open_artifact("report").read() == b"old"
    assert jobs.spends.enqueue(1).wait(40) == 1
    set_flag()
    handle.wait(40)
    assert handle.open_artifact("report").read() == b"n" * 5 * PART_BYTES
    assert (len(events("holding")), database.count("queuety_artifact_parts")) == (2, 5)


@SLOTS
def test_a_threads_output_is_its_jobs_or_is_refused(sqlite, processes, slots):
    handle = jobs.uses_threads.enqueue()
    processes.drain("--concurrency", slots, **APP)
    values, errors = values_of(handle.stream()), handle.wait(0)
    assert (values[:4], handle.record().spent) == (["a1", "a2", "a3", "pooled"], 10)
    if slots == 1:
        assert (values[4:], errors) == (["bare"], [])
    else:
        assert not values[4:] and "emit was called on a thread that belongs to no job" in errors[0]


def test_a_parent_follows_its_child_on_a_worker_with_one_runner(sqlite, processes):
    processes.worker(**APP)
    assert values_of(jobs.relays.enqueue().stream()) == [0, 1, 2]


def test_the_branches_of_a_run_on_two_workers_share_its_stream_and_budget(database, processes):
    items = [f"i{it}-" for it in range(40)]
    flow = queuety.workflow("wide").for_each("items", jobs.item, "done", backoff=0)
    state = {"items": items, "failing": items[::7], "item_cost": 2}
    follower = Follower(run := queuety.find_workflow(flow.dispatch(state)))
    for _ in range(2):
        processes.worker("--concurrency", 4, **APP)
    values = follower.finish()
    assert all([it[-1] for it in values if it.startswith(name)] == [*"12"] for name in items)
    assert (run.wait(0) and values_of(run.stream())) == values
    assert run.budget["cost_units"]["used"] == 40 + 2 * 46


def test_many_readers_share_one_poll(database, processes, monkeypatch):
    polls, next_pages = [], stream_poller.next_pages

    def counted(tx, positions):
        polls.append((threading.get_ident(), len(positions)))
        return next_pages(tx, positions)

    async def read(handle):
        return values_of([it async for it in aio.stream(handle)])

    async def main():
        reading = asyncio.gather(*map(read, handles * 4))
        while not polls or polls[-1][1] < len(handles):
            await asyncio.sleep(0.01)
        processes.worker(**APP)
        return await reading

    monkeypatch.setattr(stream_poller, "next_pages", counted)
    handles = [jobs.count_to.enqueue(3) for _ in range(50)]
    assert asyncio.run(main()) == [[0, 1, 2]] * 200
    assert len({thread for thread, _ in polls}) == 1


@pytest.mark.slow
@pytest.mark.engines("postgres", "mysql")
def test_a_job_and_its_reader_outlast_a_restart_of_the_server(server, processes):
    processes.worker(**APP)
    follower = Follower(jobs.count_to.enqueue(2, "flag"))
    until(lambda: follower.values == [0, 1])
    server.kill()
    set_flag()
    server.start()
    assert follower.finish() == [0, 1, "after"]


def test_a_job_whose_chunks_are_refused_does_not_complete_without_them(sqlite, processes):
    refuse = "WHEN NEW.job_id = 1 BEGIN SELECT RAISE(ABORT, 'audit says no'); END"
    refused, other = jobs.count_to.enqueue(3), jobs.count_to.enqueue(2)
    sqlite.execute(f"CREATE TRIGGER audit BEFORE INSERT ON queuety_chunks {refuse}")
    worker = processes.worker(**APP)
    assert values_of(other.stream()) == [0, 1]
    worker.await_output("audit says no")
    assert refused.record().status == "processing"
    sqlite.execute("DROP TRIGGER audit")
    assert values_of(refused.stream()) == [0, 1, 2]
