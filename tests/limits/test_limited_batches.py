"""Limited jobs and last attempts are claimed in batches, and every promise still holds."""

import signal
import time
from contextlib import closing

import pytest
from limited_jobs import span, waits_in_its_group
from sample_jobs import hold, nothing, record
from support.claiming import BatchingWorker, Worker
from support.databases import run
from support.events import (
    await_event,
    await_heartbeats,
    events,
    labels,
    most_at_once,
    set_flag,
    until,
)

import queuety
from queuety.model.jobs.attempts import RateStart, Verdict
from queuety.store import workers
from queuety.store.jobs import claims
from queuety.store.limits import wait_lists

pytestmark = pytest.mark.usefixtures("database")


def add(count=1, **options):
    return queuety.batch([{"handler": nothing.job(), **options}] * count)


def group(limit, name="g"):
    return {"concurrency_group": name, "concurrency_limit": limit}


def test_a_runners_batch_takes_one_slot():
    ids = add(500, **group(3))
    first, second = BatchingWorker(), BatchingWorker()
    assert first.turn() == [ids[:200:2], ids[1:200:2]]
    assert second.turn() == [ids[200:300], []]
    assert Worker().turn() == []
    assert queuety.get_job(ids[-1]).waiting_for == "a slot in the group g (limit 3)"


def test_a_tenants_jobs_stay_with_the_runner_that_has_its_slot():
    ids = queuety.batch({"handler": nothing.job(), **group(1, it)} for it in "abaab" * 4)
    of_a = [it for at, it in enumerate(ids) if at % 5 in (0, 2, 3)]
    worker = BatchingWorker()
    assert worker.turn() == [of_a, sorted({*ids} - {*of_a})]
    later = add(2, **group(1, "a"))
    assert worker.turn(finish=10) == [[*of_a[10:], *later], []]


def test_a_runner_lets_go_of_a_slot_that_an_earlier_job_waits_for():
    first = add(5, queue="low", **group(1))
    worker = BatchingWorker("high", "low", runners=1)
    assert worker.turn() == [first]
    urgent = add(1, queue="high", **group(1))
    assert Worker("high").turn() == []
    later = add(5, queue="low", **group(1))
    assert worker.turn(finish=1) == [first[1:]]
    assert worker.turn() == [[*urgent, *later]]


def test_a_busy_runner_leaves_a_scarce_slot_to_another_worker():
    holder, first, second = Worker(), BatchingWorker(runners=1, room=4), BatchingWorker(runners=1)
    blockers = [add(1, **group(1, it))[0] for it in "ab"]
    ids = queuety.batch({"handler": nothing.job(), **group(1, it)} for it in "ab" * 50)
    assert holder.turn() == blockers
    first.seconds = 0.01
    first.worker, first.batches[1] = holder.worker, list(holder.running.values())
    (taken,) = first.turn()
    assert taken == ids[::2][: len(taken)]
    assert second.turn()[0][0] == ids[1]


def test_a_worker_leaves_a_freed_slot_to_an_earlier_job_of_another_queue():
    bulk, other = BatchingWorker(runners=1, room=3), BatchingWorker("other", runners=1)
    ids = add(9, **group(1))
    assert bulk.turn() == [ids[:3]]
    urgent = add(1, queue="other", priority="urgent", **group(1))
    assert (other.turn(), bulk.turn(), other.turn()) == ([[]], [[]], [urgent])
    assert (other.turn(), bulk.turn()) == ([[]], [ids[3:6]])


def test_slow_jobs_are_released_only_for_the_slots_that_are_free(database):
    worker = BatchingWorker()
    worker.seconds = 1.0
    ids = add(50, **group(1))
    assert worker.turn() == worker.turn(finish=0) == [ids[:1], []]
    assert worker.turn() == [ids[1:2], []]
    assert database.count("queuety_jobs WHERE state = 3") == 48


@pytest.mark.engines("postgres", "mysql")
def test_a_job_that_is_blocked_during_a_review_keeps_its_recheck(database, monkeypatch):
    def and_then_block(*arguments):
        found = first_jobs(*arguments)
        monkeypatch.undo()
        database.execute("UPDATE queuety_jobs SET state = 3")
        queuety.set_budget(None, group="g")  # which adds a recheck
        return found

    ids, first_jobs = add(1, **group(1)), wait_lists.first_jobs
    queuety.set_budget(None, group="g")
    with monkeypatch.context() as monkeypatch:
        monkeypatch.setattr(wait_lists, "first_jobs", and_then_block)
        assert Worker().turn() == ids


def test_a_new_job_does_not_overtake_one_that_is_blocked(database, travel):
    _, blocked = add(2, rate_limit=(1, 600))
    worker = Worker()
    worker.turn()
    database.execute("UPDATE queuety_nudges SET due_at = due_at + 60000000")  # a late review
    travel(611)
    add(1, rate_limit=(1, 600))
    assert worker.turn()[1:] == [blocked]


def test_blocked_jobs_are_released_in_batches_too(database):
    (blocker,) = add(1, **group(1))
    holder = Worker(runners=2)
    ids = add(300, **group(1))
    assert holder.turn() == [blocker]
    assert database.count("queuety_jobs WHERE state = 3") == 300
    worker = BatchingWorker(runners=1)
    worker.worker, worker.batches[1] = holder.worker, [holder.running[blocker]]
    assert [worker.turn() for _ in range(3)] == [[ids[at : at + 100]] for at in (0, 100, 200)]


@pytest.mark.parametrize("place", ["queue", "group"])
def test_a_batch_costs_a_budget_what_its_heaviest_job_does(place):
    queuety.set_budget(4, **{place: "default"})
    options = {"concurrency_group": "default"} if place == "group" else {}
    ids = [add(1, cost_units=cost, **options)[0] for cost in (1, 3, 2, 1, 2)]
    assert BatchingWorker(runners=1, room=3).turn() == [ids[:3]]
    assert Worker().turn() == [ids[3]]


def test_a_rate_counts_a_job_from_its_claim_until_a_window_after_its_start(travel):
    first, second = add(2, rate_limit=(1, 20))
    worker, other = BatchingWorker(runners=1), Worker()
    assert worker.turn() == [[first]]
    travel(22)
    assert other.turn() == []  # for all that anyone knows, it has yet to start
    (job,) = worker.batches[1]
    worker.turn(finish=0, starts={(job.id, job.claim): RateStart(job.limits, time.monotonic())})
    assert other.turn() == []
    travel(20.1)
    assert other.turn() == [second]


def test_a_job_that_is_taken_back_unstarted_is_refunded():
    ids = add(5, rate_limit=(3, 600))
    worker = BatchingWorker(runners=1)
    assert worker.turn() == worker.turn(verdict=Verdict.GIVEN_BACK) == [ids[:3]]
    assert worker.turn() == [[]]


def test_a_last_attempt_that_is_claimed_ahead_counts_only_once_it_is_permitted(database):
    ids = add(3, max_attempts=1)
    worker = BatchingWorker(runners=1)
    assert worker.turn() == [ids]
    assert [queuety.get_job(it).attempts for it in ids] == [1, 0, 0]
    claim = (ids[1], worker.batches[1][1].claim)
    for _ in range(2):  # as after a commit that was in doubt
        assert worker.database.write(claims.permit, {claim}) == {claim}
    silent = workers.SilentWorker(worker.worker.id, None, None)
    database.execute("DELETE FROM queuety_workers")
    worker.database.write(workers.recover, silent)
    found = [(job.status, job.attempts, len(job.failures)) for job in map(queuety.get_job, ids)]
    assert found == [("buried", 1, 1), ("buried", 1, 1), ("pending", 0, 0)]
    assert worker.database.write(claims.permit, {(ids[2], claim[1])}) == set()


def test_a_cancelled_last_attempt_is_not_permitted():
    _, second = add(2, max_attempts=1)
    worker = BatchingWorker(runners=1)
    worker.turn()
    queuety.cancel(second)
    assert worker.database.write(claims.permit, {(second, worker.batches[1][1].claim)}) == set()
    worker.turn(verdict=Verdict.GIVEN_BACK)
    assert (queuety.get_job(second).status, queuety.get_job(second).attempts) == ("cancelled", 0)


def test_a_killed_worker_repeats_no_last_attempt_and_buries_none_unstarted(processes):
    ids = queuety.batch({"handler": record.job(n), "max_attempts": 1} for n in range(600))
    doomed = processes.worker(workers=2, stale_timeout=1)
    until(lambda: len(labels("start")) > 100)
    doomed.signal(signal.SIGKILL)
    processes.drain()
    started = labels("start")
    assert len(started) == len(set(started))
    never_started = [queuety.get_job(ids[n]) for n in {*range(600)} - {*started}]
    # Only one that had its permit, as one that is claimed for a free runner always has.
    assert len(never_started) <= 2
    assert queuety.stats()["buried"] <= 4  # and those whose outcomes were still on their way
    assert all((job.status, job.attempts) == ("buried", 1) for job in never_started)


@pytest.mark.engines("postgres", "mysql")
def test_a_copied_outcome_survives_later_permits_and_heartbeats(database, processes):
    job_id = queuety.enqueue(hold.job(), max_attempts=1)
    doomed = processes.worker(stale_timeout=3)
    await_event("start")
    add(100, max_attempts=1)
    with closing(database.connect()) as other:
        run(other, f"SELECT id FROM queuety_jobs WHERE id = {job_id} FOR UPDATE")
        set_flag()
        until(lambda: queuety.stats()["completed"] == 100)
        await_heartbeats(database, 2)
        doomed.signal(signal.SIGKILL)
        doomed.wait()
        assert queuety.get_job(job_id).status == "processing"
    processes.drain()
    assert (queuety.get_job(job_id).status, labels("start")) == ("completed", ["held"])


def test_no_copy_of_a_result_stays_on_an_idle_workers_row(database, processes):
    def has_a_copy():
        return database.count("queuety_workers WHERE unsettled IS NOT NULL")

    processes.worker()
    until(lambda: add(30, max_attempts=1) and has_a_copy())
    until(lambda: not (queuety.stats()["pending"] or queuety.stats()["processing"]))
    until(lambda: not has_a_copy())


def test_a_slow_job_gives_back_the_limited_jobs_behind_it(processes):
    rated = {"rate_limit": (300, 600), "max_attempts": 1, **group(2)}
    quick = [{"handler": span.job("quick"), **rated}]
    queuety.batch([*quick * 150, {"handler": span.job("slow", 600), **rated}, *quick * 149])
    processes.worker(app="limited_jobs", workers=2)
    until(lambda: len(labels("span")) == 299)


def test_quick_jobs_on_three_supervisors_never_exceed_a_limit(processes):
    limits = {name: group(1, name) for name in "abc"} | {
        "pair": group(2),
        "rate": {"rate_limit": (60, 0.5)},
    }
    queuety.pause("default")
    queuety.batch({"handler": span.job(it, 0.001), **limits[it]} for it in [*limits] * 300)
    for worker in [processes.queuety("work", "--workers=2", app="limited_jobs") for _ in range(3)]:
        worker.await_output("jobs: ")
    queuety.resume("default")
    until(lambda: queuety.stats()["completed"] == 1500, patience=100)
    spans = {it: [(e["began"], e["at"]) for e in events(label=it)] for it in limits}
    assert [most_at_once(spans[it]) for it in "abc"] == [1, 1, 1]
    assert most_at_once(spans["pair"]) <= 2
    assert most_at_once((began, began + 0.498) for began, _ in spans["rate"]) <= 60


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("seconds", "window"), [(0.7, 0.5), pytest.param(10.7, 1.0, marks=pytest.mark.slow)]
)
def test_a_job_that_is_slow_to_build_does_not_crowd_starts_together(processes, seconds, window):
    job = {"handler": "limited_jobs.SlowAtFirst", "payload": {"seconds": seconds}}
    queuety.batch([job | {"rate_limit": (1, window)}] * 3)
    processes.worker(app="limited_jobs")
    until(lambda: len(events("call")) == 3)
    assert most_at_once((it["at"], it["at"] + window - 0.002) for it in events("call")) == 1


@pytest.mark.engines("sqlite")
def test_waiting_for_a_quick_job_that_needs_the_same_slot_raises(processes):
    processes.worker(app="limited_jobs")
    queuety.wait(add(30)[-1], timeout=30)
    with pytest.raises(queuety.JobError, match="would wait for ever"):
        waits_in_its_group.enqueue().wait(timeout=30)
