from pathlib import Path

import pytest
from sample_jobs import Fail
from support.processes import write

import queuety
from queuety import Queuety, SettingsError
from queuety.settings import process_settings


def files():
    return sorted(str(path) for path in Path().rglob("*.db"))


def test_the_default_database_is_beside_the_nearest_pyproject(monkeypatch):
    Queuety().migrate()
    write("project/pyproject.toml", "")
    write("project/deep/file", "")
    with monkeypatch.context() as patch:
        patch.chdir("project/deep")
        Queuety().migrate()
    assert files() == ["project/queuety.db", "queuety.db"]


def test_each_source_beats_those_after_it(monkeypatch, cli):
    write("pyproject.toml", '\ufeff[tool.queuety]\r\ndatabase_url = "sqlite:///4.db"\r\n')
    Queuety().migrate()
    monkeypatch.setenv("QUEUETY_DATABASE_URL", "sqlite:///3.db")
    Queuety().migrate()
    queuety.configure("sqlite:///2.db")
    queuety.migrate()
    cli("migrate", "--database-url", "sqlite:///1.db")
    assert files() == ["1.db", "2.db", "3.db", "4.db"]


@pytest.mark.parametrize(("text", "wait"), [("linear", 60), ("7", 7), ("5, 9", 5), ("[5,9]", 5)])
def test_a_variable_is_read_as_its_setting_needs(sqlite, monkeypatch, text, wait):
    monkeypatch.setenv("QUEUETY_RETRY_BACKOFF", text)
    monkeypatch.setenv("QUEUETY_AUTO_MIGRATE", "True")
    monkeypatch.setenv("QUEUETY_PORT", "tcp://set-by-kubernetes")
    job_id = Fail.dispatch().id()
    queuety.drain()
    job = queuety.get_job(job_id)
    assert round((job.available_at - job.failures[0].failed_at).total_seconds()) == wait


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("database_url", "redis://localhost"),
        ("database_url", "sqlite:///:memory:"),
        ("app", 7),
        ("retry_backoff", "often"),
        ("max_execution_time", -1),
        ("stale_timeout", 0),
        ("retention_days", "week"),
        ("worker_max_jobs", -5),
        ("max_payload_bytes", 0),
        ("table_prefix", "a; DROP"),
        ("auto_migrate", "perhaps"),
    ],
)
def test_a_bad_value_is_named_with_its_source(name, value):
    with pytest.raises(SettingsError, match=rf"^{name} in configure\(\) must"):
        queuety.configure(**{name: value})


def test_errors_say_where_the_setting_came_from(monkeypatch):
    write("pyproject.toml", "[tool.queuety]\nstale_timout = 5")
    with pytest.raises(SettingsError, match=r"stale_timout.*pyproject.toml; did you mean 'stale_t"):
        Queuety()
    write("pyproject.toml", "[tool.queuety")
    with pytest.raises(SettingsError, match=r"cannot read .*pyproject.toml"):
        Queuety()
    Path("pyproject.toml").unlink()
    monkeypatch.setenv("QUEUETY_KILL_GRACE", "soon")
    with pytest.raises(SettingsError, match="kill_grace in the variable QUEUETY_KILL_GRACE"):
        Queuety()


def test_configure_adds_to_earlier_calls_and_touches_no_file():
    queuety.configure("sqlite:///chosen.db")
    queuety.configure(max_payload_bytes=10)
    assert files() == []
    with pytest.raises(queuety.PayloadError):
        queuety.enqueue("x", {"too": "long"})
    queuety.enqueue("x")
    assert files() == ["chosen.db"]


@pytest.mark.parametrize("off", [0, "off"])
def test_a_stronger_source_turns_a_limit_off(monkeypatch, off):
    monkeypatch.setenv("QUEUETY_WORKER_MAX_JOBS", "100")
    queuety.configure(worker_max_jobs=off)
    assert not process_settings.current().worker_max_jobs


def test_a_url_with_no_scheme_does_not_show_its_password():
    with pytest.raises(queuety.SettingsError, match=r"not 'me:\*\*\*@host/db'"):
        queuety.configure("me:sesame@host/db")
