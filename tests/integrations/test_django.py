"""The Django integration, in a real project on each database."""

import json
from importlib.util import find_spec

import pytest
from support.django import as_djangos, count_checks

import queuety

pytestmark = pytest.mark.no_tables

DRIVERS = [("sqlite", ""), ("postgres", ""), ("mysql", "pymysql"), ("mysql", "mysqlclient")]


@pytest.mark.parametrize(("engine", "driver"), DRIVERS)
def test_djangos_own_test_runner_passes_the_checks(manage, driver):
    """On SQLite its database is in memory. On a server it must be able to drop it afterwards."""
    if driver == "mysqlclient" and not find_spec("MySQLdb"):
        pytest.skip("mysqlclient is not installed")
    names = ("transactions", "tasks_api", "draining", "eager", "steps")
    modules = [f"django_site.checks.{name}" for name in names]
    output = manage("test", "--noinput", *modules, SITE_DRIVER=driver).succeed(90)
    assert f"Ran {count_checks(*modules)} tests" in output


@pytest.mark.engines("sqlite")
def test_the_transaction_checks_pass_on_a_file_too(manage, database):
    entry = json.dumps(as_djangos(database) | {"TEST": {"NAME": "on disk?.db"}})
    module = "django_site.checks.transactions"
    output = manage("test", module, SITE_DATABASE=entry).succeed()
    assert f"Ran {count_checks(module)} tests" in output


def test_the_dashboard_is_served_behind_the_admins_login(manage):
    module = "django_site.checks.dashboard"
    output = manage("test", "--noinput", module, "--settings=django_site.admin_settings").succeed(
        90
    )
    assert f"Ran {count_checks(module)} tests" in output


ENQUEUE = """
from django_site.orders import tasks
print(tasks.count_orders.enqueue().id, tasks.elsewhere.using(backend="default").enqueue().id)
"""


@pytest.mark.parametrize(
    ("engine", "slots"), [("sqlite", 1), ("postgres", 1), ("postgres", 4), ("mysql", 4)]
)
def test_a_worker_runs_the_projects_jobs_and_replaces_dead_connections(manage, database, slots):
    manage("migrate", "--run-syncdb").succeed()
    assert database.count("queuety_jobs") == 0
    jobs = "django_site.orders.jobs"
    links = [{"handler": f"{jobs}.place", "payload": {"label": "a"}, "max_attempts": 1}]
    if database.server:  # Django takes any SQLite connection for usable
        links.insert(0, {"handler": f"{jobs}.lose_the_connection"})
    queuety.chain(links).dispatch()
    queuety.batch({"handler": f"{jobs}.place_async", "payload": {"label": n}} for n in "bcdefg")
    nested = queuety.enqueue(f"{jobs}.place_from_sync_code", {"label": "h"})
    counted, moved = map(int, manage("shell", "-c", ENQUEUE).succeed().split()[-2:])
    manage("queuety", "drain", "--workers", 1, "--concurrency", slots).succeed()
    assert {(job.status, job.attempts) for job in queuety.list_jobs()} == {("completed", 1)}
    assert (database.count("orders_order"), queuety.wait(moved)) == (8, "here")
    assert queuety.wait(nested) == "h"
    assert 0 <= queuety.wait(counted) <= 8


@pytest.mark.engines("sqlite")
def test_the_commands_use_the_projects_settings(manage, processes):
    queuety.enqueue("invoice", queue="billing")
    assert "billing" in manage("queuety", "status", "--settings=django_site.settings").succeed()
    assert "django_site.orders.tasks.add" in processes.queuety("discover").succeed()
    ours = {"database_url": "sqlite:///apart.db", "autodiscover": False}
    assert "apart.db" in manage("queuety", "drain", SITE_QUEUETY=json.dumps(ours)).succeed()
    missing = manage("queuety", "inspect", 404)
    assert (missing.wait(), missing.output) == (1, "queuety: there is no job 404\n")


@pytest.mark.engines("sqlite")
def test_mistakes_in_the_settings_are_named(manage, database):
    misspelt = manage("check", SITE_QUEUETY='{"kil_grace": 1}')
    deferred = manage("check", SITE_DATABASE=json.dumps(as_djangos(database) | {"OPTIONS": {}}))
    assert misspelt.wait() == 1
    assert "'kil_grace' in Django's QUEUETY setting; did you mean 'kill_grace'" in misspelt.output
    manage("check", SITE_DATABASE="{}").succeed()
    for words, ours, problem in (
        (["check"], {"carry": ["timezone"]}, "did you mean 'time_zone'"),
        (["check"], {"carry": ["tenant"]}, "needs django_tenants"),
        (["queuety", "drain"], {"eager": True}, "eager is on"),
    ):
        refused = manage(*words, SITE_QUEUETY=json.dumps(ours))
        assert refused.wait() == 1 and problem in refused.output
    assert "queuety.W001" in deferred.succeed()
