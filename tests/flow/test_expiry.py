"""No attempt starts after a job's expiry."""

from datetime import UTC, datetime, timedelta

import pytest
from flow_jobs import run, send_code
from support.claiming import Worker
from support.events import labels

import queuety

pytestmark = pytest.mark.usefixtures("database")


def has_expired(job_id):
    job = queuety.get_job(job_id)
    return job.status == "cancelled" and job.error.startswith("cancelled because it expired at 2")


def test_a_job_runs_in_time_or_is_cancelled_and_counted(database, travel):
    late = send_code.enqueue("late").id
    travel(30), send_code.enqueue("in time"), travel(31)
    assert (queuety.drain(), labels("start"), has_expired(late)) == (1, ["in time"], True)
    figures = queuety.metrics()["flow_jobs.send_code"]
    assert (figures.completed, figures.expired, figures.failed) == (1, 1, 0)
    assert database.count("queuety_deadlines") == 0
    with pytest.raises(queuety.JobError, match="expired"):
        queuety.wait(late)


def test_a_time_in_the_past_has_expired_already():
    job_id = run.dispatch("late").expires(datetime.now(UTC) - timedelta(seconds=5)).id()
    assert (queuety.drain(), has_expired(job_id)) == (0, True)


@pytest.mark.parametrize(("later", "runs"), [(590, True), (610, False)])
def test_a_duration_counts_from_when_it_is_first_due(travel, later, runs):
    queuety.pause("codes")
    parent = run.with_options(delay=1000).enqueue("parent")
    for options in ({"delay": 1000}, {"after": parent}):
        send_code.with_options(queue="codes", expires=600, **options).enqueue()
    travel(1000.1), queuety.drain(), travel(later - 10)
    queuety.resume("codes"), travel(0 if runs else 10), queuety.drain()
    assert labels("start") == ["parent"] + ["code", "code"] * runs


def test_retries_do_not_put_it_off(travel):
    job_id = run.with_options(expires=60, backoff=40).enqueue("flaky", fails=9).id
    for _ in range(3):
        queuety.drain(), travel(41)
    assert (labels("start"), has_expired(job_id)) == (["flaky"] * 2, True)


def test_nor_does_a_retry_by_hand(travel):
    job_id = run.with_options(expires=60, max_attempts=1).enqueue("flaky", fails=1).id
    queuety.drain(), travel(61), queuety.drain()
    assert queuety.get_job(job_id).status == "buried"
    queuety.retry(job_id)
    assert (queuety.drain(), has_expired(job_id)) == (0, True)


def test_a_running_job_is_left_alone(travel):
    worker, job_id = Worker(), send_code.enqueue().id
    worker.turn(), travel(61)
    assert worker.turn() == [job_id]
    worker.turn(job_id)
    assert queuety.get_job(job_id).status == "completed"


@pytest.mark.parametrize(
    "obstacle",
    [
        {"queue": "paused"},
        {"queue": "unserved"},
        {"rate_limit": (1, 3600, "api")},
        {"rate_limit": (1, 3600, "api"), "fair_key": "a"},
        {"sequence": "s"},
        {"after": 1, "expires": "a time"},
    ],
    ids=str,
)
def test_it_ends_wherever_it_waits_and_so_do_its_dependents(travel, obstacle):
    worker = Worker("default", "paused")
    queuety.pause("paused")
    run.with_options(rate_limit=(1, 3600, "api"), sequence="s").enqueue("running")
    if "expires" in obstacle:
        obstacle = obstacle | {"expires": datetime.now(UTC) + timedelta(seconds=60)}
    job_id = send_code.with_options(**obstacle).enqueue().id
    dependent = run.with_options(after=job_id).enqueue("dependent").id
    assert worker.turn() == [1]
    travel(61)
    assert (worker.turn(), has_expired(job_id)) == ([1], True)
    assert queuety.get_job(dependent).status == "cancelled"


def test_a_backlog_that_expires_starts_none_of_its_jobs(travel):
    batch = queuety.create_batch(send_code.job() for _ in range(2500)).dispatch()
    travel(61)
    assert queuety.drain() == 0
    assert queuety.find_batch(batch.id).cancelled_jobs == 2500
    assert queuety.metrics()["flow_jobs.send_code"].expired == 2500


def test_a_job_by_name_gets_the_expiry_of_its_definition(processes, travel):
    processes.python("import queuety; queuety.enqueue('flow_jobs.send_code')").succeed()
    travel(61)
    assert (queuety.drain(), has_expired(1)) == (0, True)


def test_an_expired_step_fails_its_run(travel):
    run_id = queuety.workflow("late").then(send_code).dispatch()
    travel(61), queuety.drain()
    assert (labels("start"), queuety.find_workflow(run_id).status) == ([], "failed")


def test_the_deadline_of_a_job_deleted_with_sql_goes_too(database, travel):
    send_code.enqueue()
    database.execute("DELETE FROM queuety_jobs")
    travel(61), queuety.drain()
    assert database.count("queuety_deadlines") == 0
