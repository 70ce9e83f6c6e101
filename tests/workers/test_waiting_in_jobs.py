"""A job that waits for its own child, while every runner is doing the same."""

import pytest
from support.events import events
from waiting_jobs import async_parent, double, parent, parent_in_its_childs_group

import queuety

WAYS = ["plain", "delayed", "dependent", "limited", "nested", "workflow"]


def enqueue_parents():
    return queuety.batch([*(parent.job(*it) for it in enumerate(WAYS)), async_parent.job(6)])


def assert_all_doubled(ids):
    assert [queuety.wait(it, timeout=0) for it in ids] == [2 * n for n in range(len(ids))]


def test_the_children_run_although_more_parents_are_ahead_of_them(database, processes):
    ids = enqueue_parents()
    processes.drain(app="waiting_jobs")
    assert_all_doubled(ids)


def test_so_they_do_where_jobs_share_a_runner(sqlite, processes):
    ids = enqueue_parents()
    processes.drain("--concurrency", 2, app="waiting_jobs")
    assert_all_doubled(ids)


def test_and_in_the_calling_process(database):
    ids = enqueue_parents()
    queuety.drain()
    assert_all_doubled(ids)


def test_a_worker_for_one_job_runs_its_child_and_no_other(sqlite, processes):
    first, other = queuety.batch([parent.job(4), double.job(5)])
    processes.queuety("work", "--once", app="waiting_jobs").succeed()
    assert (queuety.wait(first, timeout=0), queuety.get_job(other).status) == (8, "pending")


def test_a_wait_for_a_job_that_needs_the_waiters_own_slot_fails_at_once(sqlite):
    job_id = queuety.enqueue(parent_in_its_childs_group.job())
    queuety.drain()
    with pytest.raises(queuety.JobError, match=r"would wait for ever: .* its own group acme"):
        queuety.wait(job_id, timeout=0)
    assert len(events("child")) == 1
