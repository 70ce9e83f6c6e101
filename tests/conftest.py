import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from support.databases import SQLiteDatabase
from support.processes import Processes

import queuety
from queuety.cli import main
from queuety.front import default_client
from queuety.settings import process_settings

TESTS = Path(__file__).parent

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def fresh_process(tmp_path, monkeypatch):
    """Each test starts in an empty folder, with no settings."""
    for name in os.environ:
        if name.startswith("QUEUETY_") and not name.startswith("QUEUETY_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(tmp_path)
    process_settings.__init__()
    yield
    if default_client._latest:
        default_client._latest.close()


@pytest.fixture
def sqlite(tmp_path, monkeypatch):
    """For what only SQLite does, or what no database has a say in."""
    return _use(SQLiteDatabase(tmp_path), monkeypatch)


@pytest.fixture
def database(sqlite):
    """An empty database, which this process and those that it starts will use."""
    return sqlite


def _use(database, monkeypatch):
    monkeypatch.setenv("QUEUETY_DATABASE_URL", database.url)
    return database


@pytest.fixture
def travel(database):
    """Move the database's clock, as the default client sees it."""
    return lambda seconds: default_client._open().travel(seconds)


@pytest.fixture
def processes(tmp_path_factory):
    started = Processes(tmp_path_factory.mktemp("logs"))
    yield started
    started.end()


@pytest.fixture
def fake():
    with queuety.fake() as recorded:
        yield recorded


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
