"""A deploy half done: the release's workers and producers run beside today's."""

import json

import pytest
from support.claiming import Worker
from support.events import events, labels, until
from upgrades import side_by_side_jobs as app

import queuety
from queuety.model.encryption import new_key

pytestmark = pytest.mark.no_tables

APP = app.__name__


def test_a_released_worker_runs_only_what_it_reads_rightly(database, release, processes, cli, web):
    old = release.worker(app=APP)
    misread = [app.remind.enqueue(app.NOON).id, app.update.enqueue(app.Patch(name="a")).id]
    queuety.workflow("both").parallel([app.branch, app.branch]).dispatch()
    app.plain.enqueue(1).wait(timeout=30)
    until(lambda: len([it for it in queuety.list_jobs(status="pending") if it.error]) == 4)
    assert labels("ran") == ["plain"]
    assert [queuety.get_job(it).attempts for it in misread] == [0, 0]
    assert [it.id for it in queuety.list_jobs(handler=f"{APP}.remind")] == misread[:1]
    assert release.queuety("list").succeed().count("needs queuety") >= 4
    assert "upgrade Queuety on the workers" in cli("doctor").out

    database.freeze_between_transactions(old)  # so that the new worker is sure to come first
    processes.worker(app=APP)
    until(lambda: len(events("ran")) == 5, patience=20)  # sooner than they would be offered again
    assert sorted(labels("ran")) == ["Europe/Vilnius", "branch", "branch", "name", "plain"]
    versions = sorted(it["version"] for it in json.loads(cli("workers", "--format", "json").out))
    assert (versions[0], versions[1] > "0.2") == ("0.1.0", True)
    assert "version 0.1.0" in web.page("/").text


def test_a_released_worker_leaves_encrypted_jobs_alone(sqlite, release, cli):
    release.worker(app=APP)
    queuety.configure(encryption_keys=new_key())
    job = app.plain.enqueue(1)
    until(lambda: queuety.get_job(job).error)
    assert (queuety.get_job(job).attempts, labels("ran")) == (0, [])
    with pytest.raises(queuety.QueuetyError, match=r"while a worker of queuety 0\.1 runs"):
        queuety.workflow("both").parallel([app.branch, app.branch]).dispatch()
    assert "0.1 is running" in cli("keys", "rotate").err


def test_nor_does_it_run_such_a_job_of_a_schedule_that_it_ticks(sqlite, release, cli):
    queuety.schedule(app.remind.job(app.NOON), every=3600, name="noon")
    queuety.drain()
    release.queuety("schedule", "run", "noon").succeed()
    release.queuety("drain", "--workers", 1).succeed()
    assert labels("ran") == []
    assert (
        json.loads(cli("schedule", "list", "--format", "json").out)[0]["handler"] == f"{APP}.remind"
    )
    sqlite.execute("UPDATE queuety_jobs SET available_at = 0")
    assert (queuety.drain(), labels("ran")) == (1, ["Europe/Vilnius"])


def test_nor_the_hooks_of_such_a_job(sqlite, release):
    queuety.chain([app.Meeting(app.NOON), app.plain.job(1)]).catch(app.caught).dispatch()
    Worker().turn()
    sqlite.execute("UPDATE queuety_workers SET heartbeat_at = 1, stale_after = 1000000")
    assert queuety.recover() == 1
    release.queuety("drain", "--workers", 1, app=APP).succeed()
    assert labels("ran") == []
    sqlite.execute("UPDATE queuety_jobs SET available_at = 0")
    queuety.drain()
    assert sorted(labels("ran")) == ["caught ['at']", "failed in Europe/Vilnius"]


def test_what_it_counts_of_such_a_job_is_shown_under_the_jobs_own_name(sqlite, release):
    app.remind.enqueue(app.NOON)
    Worker().turn()
    sqlite.execute("UPDATE queuety_workers SET heartbeat_at = 1, stale_after = 1000000")
    release.queuety("recover").succeed()
    assert {name: it.failed for name, it in queuety.metrics().items()} == {f"{APP}.remind": 1}


@pytest.mark.parametrize("first", ["release", "today"])
def test_unique_keys_match_in_both_directions(sqlite, release, first):
    def in_the_release():
        return json.loads(
            release.python(f"import {APP} as app; print(app.enqueue_unique())").succeed()
        )

    ways = [in_the_release, app.enqueue_unique]
    one, other = (way() for way in (ways if first == "release" else reversed(ways)))
    assert one == other == [1, 2, 3, 4, 5]


@queuety.task(name=f"{APP}.later_with_steps")
def with_steps():
    return queuety.gather([app.plain.job(1)])


def test_a_released_worker_runs_no_job_that_has_saved_a_step_and_no_child(sqlite, release):
    parent = with_steps.with_options(queue="parents").enqueue()
    queuety.drain("parents")
    (child,) = parent.steps()[0].job_ids
    release.queuety("drain", "--workers", 1, "--queue", "parents,default").succeed()
    assert (labels("ran"), queuety.get_job(child).attempts) == ([], 0)
    assert release.queuety("list").succeed().count("needs queuety") >= 2
    sqlite.execute(f"UPDATE queuety_jobs SET available_at = 0 WHERE id = {child}")
    queuety.drain()
    assert (parent.record().status, labels("ran")) == ("completed", ["plain"])


def test_nor_does_it_run_a_job_that_has_a_cap_or_chunks_to_discard(sqlite, release):
    streamed = emits_and_fails.enqueue()
    queuety.drain()
    capped = app.plain.with_options(max_spend=5).enqueue(1)
    sqlite.execute("UPDATE queuety_jobs SET available_at = 0")
    release.queuety("drain", "--workers", 1, app=APP).succeed()
    assert release.queuety("list").succeed().count("needs queuety") >= 2
    assert (labels("ran"), capped.record().attempts, streamed.record().attempts) == ([], 0, 1)


@queuety.task(backoff=60)
def emits_and_fails():
    queuety.current_job().emit("half")
    raise RuntimeError
