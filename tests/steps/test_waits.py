"""Sleeps and signals."""

import asyncio
import contextvars
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest
from step_jobs import async_work, listener, napper, plain, work
from support.databases import run
from support.events import events, labels, note

import queuety
from queuety import aio


def test_a_sleep_spends_no_attempt_and_is_measured_from_when_it_was_first_reached(job, travel):
    handle = job(lambda: queuety.sleep(timedelta(hours=1)), max_attempts=1)
    queuety.drain()
    record = handle.record()
    assert (record.status, record.attempts, record.failures) == ("pending", 0, [])
    assert record.started_at and record.waiting_for.startswith("its sleep to end, at ")
    travel(3000)
    queuety.bury(handle), handle.retry()  # which replays it early
    queuety.drain()
    assert [it.status for it in handle.steps()] == ["waiting"]
    travel(601)
    queuety.drain()
    (step,) = handle.steps()
    assert (handle.record().status, step.status) == ("completed", "completed")
    assert abs(step.finished_at - step.started_at - timedelta(hours=1)) < timedelta(seconds=5)


@pytest.mark.engines("sqlite")
def test_a_sleep_takes_a_time_and_one_in_the_past_ends_at_once(job, travel):
    def code():
        queuety.sleep(datetime.now(UTC) - timedelta(days=1), name="past")
        queuety.sleep(timedelta(seconds=-5))
        with pytest.raises(queuety.OptionError, match="time zone"):
            queuety.sleep(datetime(2030, 1, 1))
        queuety.sleep(datetime.now(UTC) + timedelta(seconds=60), name="future")

    handle = job(code)
    assert queuety.drain() == 1
    assert [it.status for it in handle.steps()] == ["completed", "completed", "waiting"]
    travel(61)
    queuety.drain()
    assert handle.record().status == "completed"


def test_a_waiting_job_frees_its_slot_and_keeps_its_place_in_a_sequence(database):
    limit = {"concurrency_group": "g", "concurrency_limit": 1}
    first = listener.with_options(sequence="s", **limit).enqueue()
    plain.with_options(sequence="s").enqueue("behind")
    plain.with_options(**limit).enqueue("same group")
    queuety.drain()
    assert labels("plain") == ["same group"]
    first.signal("go")
    queuety.drain()
    assert labels("plain") == ["same group", "behind"]


def test_a_waiting_job_keeps_its_fair_key_its_unique_key_and_its_batch(database):
    options = {"fair_key": "tenant", "unique": True, "rate_limit": (10, 60)}
    batch = queuety.create_batch([listener.with_options(fair_key="t").job()]).dispatch()
    handle = listener.with_options(**options).enqueue()
    queuety.drain()
    assert listener.with_options(**options).enqueue() == handle
    for job in queuety.list_jobs(signal="go"):
        queuety.find_job(job.id).signal("go", 1)
    queuety.drain()
    assert (handle.wait(0), queuety.find_batch(batch.id).status) == (1, "completed")


@pytest.mark.parametrize("goes_on", [lambda: None, lambda: work("after")])
def test_a_job_that_swallows_a_wait_fails_and_says_so(job, sqlite, goes_on):
    def code():
        with suppress(BaseException):
            queuety.sleep(60)
        goes_on()

    handle = job(code, max_attempts=1)
    queuety.drain()
    assert "swallowed the exception with which a wait" in handle.record().error
    assert not labels("work")


def test_except_exception_and_exit_let_a_wait_pass(job, travel):
    @contextmanager
    def reserved():
        work("reserve")
        try:
            yield
        finally:
            work("release")

    def code():
        with suppress(Exception), reserved():
            queuety.sleep(60)

    job(code)
    queuety.drain()
    assert labels("work") == ["reserve"]
    travel(61)
    queuety.drain()
    assert labels("work") == ["reserve", "release"]


WAITS = [
    lambda: queuety.sleep(1),
    lambda: queuety.wait_for_signal("go"),
    lambda: queuety.spawn(plain.job(1)),
    lambda: queuety.gather([]),
]


def try_every_wait():
    for wait in WAITS:
        with pytest.raises(queuety.DispatchError) as caught:
            wait()
        note("refused", label=str(caught.value))


def waits_in_a_run(state):
    try_every_wait()
    work("in a run")


@queuety.task(max_attempts=1, failed=lambda error: try_every_wait())
def waits_in_its_hook():
    raise OSError


def test_a_wait_is_refused_outside_a_job_and_in_a_step_a_hook_or_a_builders_job(job, sqlite):
    try_every_wait()
    job(queuety.step(try_every_wait))
    waits_in_its_hook.enqueue()
    queuety.workflow("w").then(waits_in_a_run).dispatch()
    queuety.drain()
    for place in ("only in a job", "inside a step", "inside a hook", "inside a builder workflow"):
        assert sum(place in it for it in labels("refused")) == len(WAITS)
    assert events("work")[0]["step_id"]


def test_a_signal_wakes_the_job_with_its_name_data_and_time(job, database):
    seen = []
    handle = job(lambda: seen.append(queuety.wait_for_signal("approved", "rejected")))
    queuety.drain()
    assert handle.record().waiting_for == "the signal approved or rejected"
    handle.signal("other")
    assert queuety.drain() == 0
    assert queuety.signal(handle, "rejected", {"by": "ops\0"}) is True
    queuety.drain()
    assert (seen[0].name, seen[0].data) == ("rejected", {"by": "ops\0"})
    assert abs(seen[0].sent_at - datetime.now(UTC)) < timedelta(seconds=30)
    assert handle.steps()[0].result == {"name": "rejected", "data": {"by": "ops\0"}}


def test_early_signals_are_kept_and_each_is_read_once_oldest_first(job, database):
    handle = job(lambda: [queuety.wait_for_signal("a", "b").data for _ in range(3)])
    handle.signal("b", 1), handle.signal("a", 2)
    queuety.drain()
    handle.signal("b", 3), handle.signal("a", 4)
    queuety.drain()
    assert handle.wait(0) == [1, 2, 3]


def test_match_passes_over_signals_and_leaves_them_for_later(job, database):
    def code():
        paid = queuety.wait_for_signal("paid", match={"order": {"id": 1}})
        return [paid.data["n"], queuety.wait_for_signal("paid").data["n"]]

    handle = job(code)
    queuety.drain()
    handle.signal("paid", {"order": {"id": True}, "n": "other"})
    assert queuety.drain() == 1
    assert (handle.record().status, queuety.drain()) == ("pending", 0)
    handle.signal("paid", {"order": {"id": 1, "total": 5}, "n": "wanted"})
    queuety.drain()
    assert handle.wait(0) == ["wanted", "other"]


def test_a_timeout_is_raised_again_on_replay_and_a_late_signal_answers_the_next_wait(job, travel):
    def code():
        with pytest.raises(queuety.WaitTimeout):
            queuety.wait_for_signal("go", timeout=60)
        late = queuety.wait_for_signal("go", timeout=0)
        queuety.sleep(60)
        return late.data

    handle = job(code)
    queuety.drain()
    assert handle.record().waiting_for.startswith("the signal go, until ")
    travel(61)
    handle.signal("go", "late")
    queuety.drain()
    travel(61)
    queuety.drain()
    assert handle.wait(0) == "late"


def test_a_signal_that_came_in_time_wins_although_the_job_wakes_late(job, travel):
    handle = job(lambda: queuety.wait_for_signal("go", timeout=60).data)
    queuety.drain()
    handle.signal("go", "in time")
    travel(3600)
    queuety.drain()
    assert handle.wait(0) == "in time"


def test_a_signal_that_comes_while_the_job_unwinds_wakes_it(job, database):
    def code():
        try:
            return queuety.wait_for_signal("go").data
        finally:
            if not events("sent"):
                note("sent")
                contextvars.Context().run(handle.signal, "go", 7)  # as another process

    handle = job(code)
    assert queuety.drain() == 2
    assert handle.wait(0) == 7


def test_a_repeated_key_is_ignored_even_after_the_first_was_read(job, database):
    handle = job(lambda: [queuety.wait_for_signal("go").data for _ in range(2)])
    assert [handle.signal("go", 1, key="a"), handle.signal("go", 2, key="a")] == [True, False]
    queuety.drain()
    assert [handle.signal("go", 3, key="a"), handle.signal("go", 4, key="A")] == [False, True]
    queuety.drain()
    assert (handle.wait(0), handle.signal("go", key="A")) == ([1, 4], False)


def test_a_signal_can_name_the_one_wait_that_it_answers(job, database):
    handle = job(lambda: [queuety.wait_for_signal("go").data for _ in range(2)])
    queuety.drain()
    first = handle.steps()[-1].wait_id
    handle.signal("go", 1, wait_id=first)
    for _ in range(2):  # a double click, and then an old tab
        with pytest.raises(queuety.JobStateError, match="is not in the wait"):
            handle.signal("go", 2, wait_id=first)
        queuety.drain()
    handle.signal("go", 3, wait_id=handle.steps()[-1].wait_id)
    queuety.drain()
    assert handle.wait(0) == [1, 3]


def test_an_ended_job_refuses_a_signal_and_a_buried_one_keeps_it(database):
    done, cancelled, buried = plain.enqueue(1), listener.enqueue(), listener.enqueue()
    queuety.drain()
    cancelled.cancel(), queuety.bury(buried)
    for handle, status in ((done, "completed"), (cancelled, "cancelled")):
        with pytest.raises(queuety.JobStateError, match=f"is {status}, so it takes no signal"):
            handle.signal("go")
    buried.signal("go", 5)
    assert queuety.drain() == 0
    buried.retry()
    queuety.drain()
    assert buried.wait(0) == 5
    with pytest.raises(queuety.NotFound, match="no workflow run"):
        queuety.signal(buried.id, "go")


@pytest.mark.slow
def test_a_thousand_unread_signals_are_kept_and_no_more(sqlite):
    handle = napper.enqueue()
    for number in range(1000):
        handle.signal("go", number)
    with pytest.raises(queuety.JobStateError, match="already keeps 1,000 unread signals"):
        handle.signal("go")


def test_a_signal_in_the_callers_transaction_shares_its_fate(database):
    handle = listener.enqueue()
    queuety.drain()
    with closing(database.connect()) as connection:
        for data, end in (("lost", connection.rollback), ("kept", connection.commit)):
            run(connection, "SELECT 1")
            handle.signal("go", data, key="k", connection=connection)
            end()
    queuety.drain()
    assert handle.wait(0) == "kept"


def test_tasks_that_wait_for_different_things_let_the_others_finish_first(job, travel):
    async def chain():
        return [await async_work(it, 0.01) for it in "abc"]

    async def code():
        found = await asyncio.gather(aio.wait_for_signal("go"), aio.sleep(60), chain())
        return found[0].data

    handle = job(code)
    assert queuety.drain() == 1
    assert labels("work") == [*"abc"]
    travel(30)
    handle.signal("go", 1)
    assert queuety.drain() == 1
    travel(31)
    queuety.drain()
    assert (handle.wait(0), labels("work")) == (1, [*"abc"])


def test_a_wait_passes_through_a_task_group(job, travel):
    async def code():
        async with asyncio.TaskGroup() as group:
            group.create_task(aio.sleep(60))
            group.create_task(async_work("a", 0.05))
        return "done"

    handle = job(code, max_attempts=1)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert (handle.wait(0), labels("work")) == ("done", ["a"])


def test_jobs_are_listed_by_the_signal_that_they_wait_for(database, cli):
    waiting, _ = [listener.enqueue() for _ in range(3)], napper.enqueue()
    queuety.drain()
    waiting[1].signal("go")
    assert [it.id for it in queuety.list_jobs(signal="go")] == [waiting[2].id, waiting[0].id]
    assert not queuety.list_jobs(signal="g") + queuety.list_jobs(signal="go", status="buried")
    assert cli("list", "--signal", "go").out.count("waiting for the signal go") == 2
