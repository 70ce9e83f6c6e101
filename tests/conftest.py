import gc
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from support.databases import SQLiteDatabase
from support.fork_server import ForkServer
from support.processes import Processes
from support.proxy import Proxy
from support.servers import Servers
from support.web import serving

import queuety
from queuety.builders import schedules
from queuety.cli import main
from queuety.default_client import default_client
from queuety.durable.step_definition import defined_functions, defined_names
from queuety.settings import process_settings
from queuety.submit.carried_context import carriers
from queuety.web import Dashboard

TESTS = Path(__file__).parent

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    """A test that uses a database runs on each, or on those that its `engines` mark names."""
    given = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "engine" in metafunc.fixturenames and not any("engine" in names for names in given):
        mark = metafunc.definition.get_closest_marker("engines")
        metafunc.parametrize("engine", mark.args if mark else ["sqlite", "postgres", "mysql"])


@pytest.hookimpl(tryfirst=True)  # so that -m sees the marks
def pytest_collection_modifyitems(items):
    """Mark the quick tests, and run the longest first so that no process is left to end alone."""
    for item in items:
        if _is_quick(item):
            item.add_marker("quick")
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def _is_quick(item):
    """It starts no server, browser or other process, and is not marked `slow`."""
    engine = item.callspec.params.get("engine") if hasattr(item, "callspec") else None
    costly = {"processes", "browser"} | (set() if engine == "sqlite" else {"servers"})
    is_marked = item.get_closest_marker("slow") or item.get_closest_marker("scale")
    return not is_marked and costly.isdisjoint(item.fixturenames)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through every test and library again


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    mark = item.get_closest_marker("timeout")
    limit = mark.args[0] if mark else float(item.config.getini("timeout"))
    if report.passed and report.duration > limit:  # drain() took the timeout for a job's failure
        report.outcome, report.longrepr = "failed", f"It took more than {limit:.0f} s."
    if report.skipped and os.environ.get("QUEUETY_TEST_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def fresh_process(tmp_path, monkeypatch):
    """Each test starts in an empty folder, with no settings."""
    for name in os.environ:
        if name.startswith("QUEUETY_") and not name.startswith("QUEUETY_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(schedules, "_declared", {})
    process_settings.__init__()
    yield
    carriers.clear()
    if default_client._latest:
        default_client._latest.close()
    default_client.__init__()  # or the next test on this database would inherit a moved clock


@pytest.fixture
def sqlite(tmp_path, monkeypatch):
    """For what only SQLite does, or what no database has a say in."""
    return _use(SQLiteDatabase(tmp_path), monkeypatch)


@pytest.fixture(scope="session")
def servers():
    started = Servers()
    yield started
    started.remove()


@pytest.fixture
def database(request, engine, servers, tmp_path, monkeypatch):
    """An empty database, which this process and those that it starts will use.

    On a server it already has queuety's tables, unless the test is marked `no_tables`.
    """
    if engine == "sqlite":
        made = SQLiteDatabase(tmp_path)
    else:
        made = servers.database(engine, has_tables=not request.node.get_closest_marker("no_tables"))
    yield _use(made, monkeypatch)
    made.empty()


@pytest.fixture
def server(database):
    """The database's server, to kill, restart or reconfigure."""
    if not database.server.is_ours:
        pytest.skip("this needs a throwaway server")
    return database.server


def _use(database, monkeypatch):
    monkeypatch.setenv("QUEUETY_DATABASE_URL", database.url)
    return database


@pytest.fixture
def travel(database):
    """Move the database's clock, as the default client sees it."""
    return lambda seconds: default_client._open().travel(seconds)


@pytest.fixture(scope="session")
def fork_server():
    with closing(ForkServer(os.environ | {"PYTHONPATH": str(TESTS)})) as server:
        yield server


@pytest.fixture
def processes(request, fork_server, tmp_path_factory):
    if "database" in request.fixturenames:
        request.getfixturevalue("database")  # so that it is emptied after they have ended
    started = Processes(tmp_path_factory.mktemp("logs"), fork_server)
    yield started
    started.end()


@pytest.fixture
def fake():
    with queuety.fake() as recorded:
        yield recorded


@pytest.fixture
def job(monkeypatch):
    """Enqueue a job whose code is this function. `job.deploy` gives it other code."""
    import step_jobs  # only now: importing it defines jobs and steps

    def deploy(code):
        monkeypatch.setattr(step_jobs, "code", code)

    def enqueue(code, **options):
        deploy(code)
        return step_jobs.run_code.with_options(**({"backoff": 0} | options)).enqueue()

    enqueue.deploy = deploy
    before, functions = set(defined_names), set(defined_functions)
    yield enqueue
    defined_names.intersection_update(before)
    defined_functions.intersection_update(functions)


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command's own entry point here, which saves starting an interpreter."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["queuety", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        process_settings.set_flags({})
        return Ran(exit.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def web(database):
    """A visitor to a dashboard of the default client."""
    with serving(Dashboard(authorize=lambda request: True)) as visitor:
        yield visitor


@pytest.fixture
def proxy(database, server):
    with closing(Proxy(database.url)) as relay:
        yield relay
