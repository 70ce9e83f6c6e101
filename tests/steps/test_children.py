"""`spawn` and `gather`."""

import asyncio
from pathlib import Path

import pytest
from step_jobs import (
    Label,
    grandparent,
    listener,
    napper,
    parent_of_sleepers,
    plain,
    print_label,
    square,
    sum_of_squares,
    work,
)
from support.events import events, labels, note

import queuety
from queuety.default_client import default_client
from queuety.store.db import quota
from queuety.supervisor.maintenance.cleanup import ChildSweep


def statuses(handler):
    return [it.status for it in queuety.list_jobs(handler=f"step_jobs.{handler}")][::-1]


def test_spawn_dispatches_once_with_its_options(job, travel):
    def code():
        child = queuety.spawn(plain.job("child"), queue="other", priority="high")
        note("id", label=child.id)
        queuety.sleep(60)

    job(code)
    queuety.drain()
    travel(61)
    queuety.drain()
    first, second = labels("id")
    assert (first, labels("plain")) == (second, ["child"])
    assert (queuety.get_job(first).queue, queuety.get_job(first).priority) == ("other", 2)


def test_gather_returns_typed_results_in_order_for_jobs_dicts_and_handles(job, database):
    seen, done = [], print_label.enqueue(4)
    queuety.drain()
    later = print_label.with_options(queue="other").enqueue(5)

    def code():
        spawned = queuety.spawn(print_label.job(3))
        given = [print_label.job(1), print_label.with_options(priority=3).job(2), spawned, done]
        seen.append(queuety.gather([*given, later, done]))
        assert queuety.gather([]) == []

    handle = job(code)
    queuety.drain("default")
    assert handle.record().waiting_for == "1 child job to end"
    queuety.drain()
    assert handle.record().status == "completed"
    assert seen == [[Label(it, f"L{it}") for it in (1, 2, 3, 4, 5, 4)]]


def test_the_parent_wakes_once(database):
    handle = sum_of_squares.enqueue(30)
    queuety.drain()
    assert (handle.wait(0), len(events("parent"))) == (sum(it**2 for it in range(30)), 2)
    assert handle.steps()[0].result == [it**2 for it in range(30)]


def test_need_takes_the_first_to_complete_and_cancels_only_its_own_children(job, database):
    Path("jam-1").touch()
    other = napper.enqueue()
    items = [napper.job(), print_label.job(1), other, square.job(2), square.job(3), listener.job()]
    handle = job(lambda: queuety.gather(items, need=2))
    queuety.drain()
    assert handle.wait(0) == [4, 9]
    assert (statuses("napper"), statuses("listener")) == (["pending", "cancelled"], ["cancelled"])


def test_need_fails_as_soon_as_it_cannot_be_met(job, sqlite):
    Path("jam-1").touch(), Path("jam-2").touch()
    items = [print_label.job(1), print_label.job(2), napper.job()]
    handle = job(lambda: queuety.gather(items, need=2), max_attempts=1)
    queuety.drain()
    assert handle.record().error == "JobError: OSError: parcel 1 is jammed"


@queuety.task
def unstorable():
    return object()


def test_each_kind_of_failure_is_returned_as_a_job_error(job, database):
    Path("jam-1").touch()
    seen = []
    items = [print_label.job(1), napper.job(), napper.job(), unstorable.job(), square.job(2)]
    handle = job(lambda: seen.extend(queuety.gather(items, return_exceptions=True)))
    queuety.drain()
    _, cancelled, deleted, *_ = handle.steps()[0].job_ids
    queuety.cancel(cancelled), queuety.delete(deleted)
    queuety.drain()
    assert all(isinstance(it, queuety.JobError) for it in seen[:4])
    assert (seen[0].type_name, seen[0].message) == ("OSError", "parcel 1 is jammed")
    assert [str(it) for it in seen[1:3]] == [
        f"job {cancelled} was cancelled",
        f"job {deleted} was deleted",
    ]
    assert "the result was dropped" in str(seen[3])
    assert seen[4] == 4


def test_retrying_a_parent_retries_the_children_that_buried_it_and_keeps_the_rest(job, travel):
    Path("jam-2").touch()
    items = [print_label.job(1), print_label.job(2), napper.job(60)]
    handle = job(lambda: len(queuety.gather(items)))
    queuety.drain()
    assert (handle.record().status, labels("child")) == ("buried", [1, 2])
    ids = handle.steps()[0].job_ids
    queuety.cancel(ids[2])
    Path("jam-2").unlink()
    handle.retry()
    queuety.drain()
    travel(61)
    queuety.drain()
    assert (handle.wait(0), labels("child")) == (3, [1, 2, 2])
    assert handle.steps()[0].job_ids[:2] == ids[:2]
    assert statuses("napper") == ["cancelled", "completed"]


def test_a_child_whose_failure_was_handled_is_not_retried_with_its_parent(job, sqlite):
    Path("jam-1").touch()

    def code():
        try:
            queuety.gather([print_label.job(1)])
        except queuety.JobError as error:
            note("caught", label=error.type_name)
            work("by hand")
        raise queuety.BuryJob

    handle = job(code)
    queuety.drain()
    handle.retry()
    queuety.drain()
    assert (labels("child"), labels("caught")) == ([1], ["OSError"] * 2)


def test_a_buried_child_that_is_retried_while_its_parent_waits_counts(job, database):
    Path("jam-1").touch()
    handle = job(lambda: queuety.gather([print_label.job(1), listener.job()], need=1)[0].code)
    queuety.drain()
    Path("jam-1").unlink()
    queuety.retry_buried()
    queuety.drain()
    assert handle.wait(0) == "L1"


def test_a_timeout_cancels_the_children_and_is_raised_again_on_replay(job, travel):
    def code():
        with pytest.raises(queuety.WaitTimeout):
            queuety.gather([square.job(2), listener.job()], timeout=60)
        queuety.sleep(60)

    handle = job(code)
    for _ in range(3):
        queuety.drain()
        travel(61)
    assert (handle.record().status, statuses("listener")) == ("completed", ["cancelled"])


def test_a_child_that_ended_before_the_clock_was_set_back_counts_at_once(job, travel):
    travel(3600)
    child = square.enqueue(3)
    queuety.drain()
    travel(-3600)

    def code():
        note("began")
        assert len(events("began")) == 1
        return queuety.gather([child], timeout=60)

    handle = job(code)
    queuety.drain()
    assert handle.wait(0) == [9]


@queuety.task
def cancels(job_id):
    queuety.cancel(job_id)


def test_a_child_that_is_running_when_its_parent_is_cancelled_says_why(job, database):
    handle = job(lambda: queuety.gather([cancels.job(queuety.current_job().id)]))
    queuety.drain()
    (child,) = queuety.list_jobs(handler=f"{__name__}.cancels")
    assert child.error == f"cancelled because its parent, job {handle.id}, no longer needs it"


@pytest.mark.parametrize("end", [queuety.cancel, queuety.delete])
def test_ending_a_job_cancels_its_descendants_unless_they_are_detached(job, database, end):
    def code():
        queuety.spawn(listener.job(), detached=True)
        queuety.gather([grandparent.job()])

    handle = job(code)
    queuety.drain()
    end(handle)
    assert (statuses("napper"), statuses("listener")) == (["cancelled"] * 2, ["pending"])
    (child,) = queuety.list_jobs(handler="step_jobs.grandparent")
    assert child.error == f"cancelled because its parent, job {handle.id}, no longer needs it"
    queuety.drain()
    queuety.purge(0)
    assert [database.count(f"queuety_{it}") for it in ("children", "child_endings")] == [0, 0]


@pytest.mark.parametrize("end", [queuety.cancel, queuety.delete])
def test_workers_cancel_the_children_beyond_a_transactions_quota(database, monkeypatch, end):
    handle = parent_of_sleepers.enqueue(7)
    queuety.drain()
    with monkeypatch.context() as patch:
        patch.setattr(quota.Quota.__init__, "__defaults__", (3, 3, 1))
        end(handle)
    assert statuses("napper").count("cancelled") == 3
    queuety.drain()
    assert statuses("napper") == ["cancelled"] * 7
    queuety.purge(0)
    assert [database.count(f"queuety_{it}") for it in ("children", "child_endings")] == [0, 0]


def test_a_live_duplicate_is_gathered_but_is_not_the_parents_to_cancel(job, database):
    existing = listener.with_options(unique=True).enqueue()
    handles = [
        job(lambda: queuety.gather([listener.with_options(unique=True).job()])) for _ in "ab"
    ]
    queuety.drain()
    handles[0].cancel()
    existing.signal("go", 1)
    queuety.drain()
    assert handles[1].wait(0) == [1]


def test_a_child_in_its_parents_sequence_must_be_detached(job, sqlite):
    def code():
        with pytest.raises(queuety.OptionError, match="detached=True"):
            queuety.spawn(plain.job("attached"), sequence="s")
        queuety.spawn(plain.job("detached"), detached=True, sequence="s")

    handle = job(code, sequence="s")
    queuety.drain()
    assert (handle.record().status, labels("plain")) == ("completed", ["detached"])


def test_a_childs_result_outlives_it_and_is_purged_with_its_parent(job, travel, database):
    def code():
        early = queuety.spawn(square.job(3))
        first = queuety.gather([square.job(2)])
        queuety.wait_for_signal("go")
        return first + queuety.gather([early])

    handle = job(code)
    queuety.drain()
    assert queuety.purge(0) == 2
    handle.signal("go", key="k"), handle.signal("unread")
    queuety.drain()
    assert handle.wait(0) == [4, 9]
    queuety.purge(0)
    tables = ("checkpoints", "signals", "children", "child_endings")
    assert [database.count(f"queuety_{it}") for it in tables] == [0] * 4


@pytest.mark.engines("sqlite")
def test_a_replay_that_gathers_other_jobs_is_buried(job, travel):
    numbers = iter([[1, 2], [2, 1]])
    handle = job(lambda: queuety.gather([square.job(it) for it in next(numbers)]))
    queuety.drain()
    assert "gather:square was saved with another value for its jobs" in handle.record().error


def test_a_parent_is_woken_for_a_child_that_was_ended_with_sql(job, database):
    handle = job(lambda: [str(it) for it in queuety.gather([napper.job()] * 2, None, True)])
    queuety.drain()
    first, second = handle.steps()[0].job_ids
    database.execute(f"UPDATE queuety_jobs SET state = 5, error = NULL WHERE id = {first}")
    database.execute(f"DELETE FROM queuety_jobs WHERE id = {second}")
    ChildSweep(default_client._open()).step()
    queuety.drain()
    assert handle.wait(0) == ["None", f"job {second} was deleted"]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((square.job(1),), "takes a list"),
        (([7],), "expected a job instance"),
        (([square.job(1)], 2), "need is 2, but gather was given only 1"),
        (([square.job(1), square.job(object())],), "field number"),
    ],
)
def test_a_bad_gather_dispatches_nothing(job, sqlite, arguments, error):
    handle = job(lambda: queuety.gather(*arguments), max_attempts=1)
    queuety.drain()
    assert error in handle.record().error
    assert not statuses("square")


def test_two_gathers_at_once_each_wake_the_parent(job, database):
    async def then_signals(waiting):
        await queuety.aio.gather([square.job(2)])
        await queuety.aio.signal(waiting, "go", "sent")

    async def code():
        waiting = await queuety.aio.spawn(listener.job())
        return (await asyncio.gather(queuety.aio.gather([waiting]), then_signals(waiting)))[0]

    handle = job(code)
    queuety.drain()
    assert handle.wait(0) == ["sent"]


def test_a_handle_that_is_given_twice_fails_twice(job, sqlite):
    Path("jam-1").touch()

    def code():
        twice = queuety.spawn(print_label.job(1))
        queuety.gather([twice, twice, napper.job()], need=2)

    handle = job(code, max_attempts=1)
    queuety.drain()
    assert "jammed" in handle.record().error
    assert sqlite.execute("SELECT count(is_awaited) FROM queuety_children") == [(0,)]


def test_a_child_that_a_fork_shares_is_cancelled_only_with_both(job, database):
    original = job(lambda: [queuety.spawn(listener.job()), queuety.wait_for_signal("a")])
    queuety.drain()
    child, fork = queuety.find_job(original.id + 1), original.fork("signal:a")
    original.cancel()
    queuety.drain()
    assert child.record().status == "pending"
    fork.cancel()
    assert child.record().status == "cancelled"
