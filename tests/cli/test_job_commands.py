"""The commands that look at jobs and act on them."""

import csv
import io
import json

import pytest
from sample_jobs import Fail, record
from support.claiming import Worker

import queuety
from queuety.cli import commands

pytestmark = pytest.mark.usefixtures("database")

HOSTILE = "=cmd() \x1b[2J[bold]red[/bold]\nsecond line"


@queuety.task(max_attempts=1)
def complain(text):
    raise ValueError(text)


@pytest.fixture
def buried():
    job_id = Fail.dispatch().max_attempts(2).backoff(0).on_queue("payments").id()
    queuety.drain()
    return job_id


def test_status(cli, buried):
    record.dispatch("a").delay(60)
    queuety.pause("mail")
    assert cli("status").out.splitlines() == [
        "queue     pending  processing  completed  buried  cancelled  paused  served  "
        "oldest_wait  waiting_for",
        "default         1           0          0       0          0  no      no",
        "mail            0           0          0       0          0  yes     no",
        "payments        0           0          0       1          0  no      no",
    ]
    (row,) = json.loads(cli("status", "--queue", "payments", "--format", "json").out)
    assert (row["queue"], row["buried"]) == ("payments", 1)


def test_list(cli, buried):
    record.dispatch(2**70)
    assert "PaymentDeclined: attempt 2 was declined" in cli("list", "--status", "buried").out
    newest, oldest = json.loads(cli("list", "--format", "json").out)
    assert (newest["payload"], oldest["id"]) == ({"label": 2**70}, buried)
    rows = csv.DictReader(io.StringIO(cli("list", "--queue", "payments", "--format", "csv").out))
    assert [(row["handler"], row["status"]) for row in rows] == [("sample_jobs.Fail", "buried")]
    assert cli("list", "--handler", "nobody").out == "no jobs\n"


def test_inspect_shows_every_attempt(cli, buried):
    shown = cli("inspect", buried).out
    assert "status        buried" in shown
    assert shown.count("raise PaymentDeclined") == 2
    assert len(json.loads(cli("inspect", buried, "--format", "json").out)["failures"]) == 2


def test_inspect_says_what_a_job_needs_of_a_worker(cli):
    job_id = queuety.enqueue("greet", {}, queue="default")
    assert "waiting_for   a worker that serves the queue default" in cli("inspect", job_id).out
    Worker().turn()
    queuety.cancel(job_id)
    shown = cli("inspect", job_id).out
    assert "worker        process 1 on here (alive)\nwill_be       cancelled" in shown


def test_users_text_stays_text(cli):
    job_id = complain.dispatch(HOSTILE).on_queue("=SUM(A1)").id()
    queuety.drain()
    for command in (["list"], ["inspect", job_id]):
        for style in ("table", "json", "csv"):
            shown = cli(*command, "--format", style).out
            assert "\x1b" not in shown
            assert "[bold]red[/bold]" in shown
    (row,) = csv.DictReader(io.StringIO(cli("list", "--format", "csv").out))
    assert row["queue"] == "'=SUM(A1)"


def test_acting_on_a_job(cli, buried):
    for command, said, status in [
        (["retry", buried], f"job {buried} is pending again", "pending"),
        (["bury", buried], f"job {buried} was buried", "buried"),
        (["retry-buried"], "retried 1 job", "pending"),
        (["cancel", buried], f"job {buried} was cancelled", "cancelled"),
        (["purge", "--older-than", 1], "purged 0 jobs", "cancelled"),
    ]:
        assert cli(*command) == (0, f"{said}\n", "")
        assert queuety.get_job(buried).status == status
    assert "already cancelled" in cli("bury", buried).err
    assert cli("purge", "--older-than", 0).out == "purged 1 job\n"
    assert cli("delete", record.dispatch("a").id()).code == 0
    assert queuety.list_jobs() == []


def test_retry_names_a_live_duplicate(cli):
    queuety.bury(first := record.dispatch("a").unique().id())
    duplicate = record.dispatch("a").unique().id()
    code, _, error = cli("retry", first)
    assert (code, f"duplicate, job {duplicate}" in error) == (1, True)


@pytest.mark.no_tables
def test_pause_resume_and_migrate(cli):
    assert cli("migrate").out == "applied 6 migrations\n"
    assert cli("migrate").out == "already up to date\n"
    cli("pause", "mail")
    assert queuety.is_paused("mail")
    cli("resume", "mail")
    assert not queuety.is_paused("mail")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(([name, 404], "no job 404") for name in ("inspect", "retry", "cancel", "bury", "delete")),
        (["inspect", "seven"], "not a valid integer"),
        (["inspect", 10**30], "there is no job"),
        (["list", "--status", "done"], "status must be"),
        (["list", "--limit", 0], "limit must be"),
        (["list", "--format", "xml"], "--format"),
        (["purge", "--older-than", -1], "--older-than"),
        (["purge", "--older-than", "nan"], "older_than must be"),
        (["work", "--workers", 0], "--workers"),
        (["work", "--queue", "a,,b"], "--queue must be"),
        (["status", "--app", "nowhere"], "no module 'nowhere'"),
        (["status", "--database-url", "redis://me:s3cret@host"], "redis://me:***@host"),
        (["stauts"], "No such command"),
    ],
    ids=str,
)
def test_a_mistake_gets_one_line_that_names_it(cli, arguments, cause):
    queuety.migrate()
    code, out, error = cli(*arguments)
    assert (code > 0, out, error.count("\n")) == (True, "", 1)
    assert cause in error


def test_a_worker_on_a_file_that_is_not_a_database_says_so_in_one_line(processes, tmp_path):
    (tmp_path / "notes.txt").write_text("my notes\n" * 100)
    worker = processes.queuety("work", "--database-url", "sqlite:///notes.txt")
    assert worker.wait() == 1
    assert worker.output == f"queuety: {tmp_path}/notes.txt: file is not a database\n"


def test_every_command_takes_the_app_and_the_database():
    groups = [getattr(it, "commands", {"": it}) for it in commands.commands.values()]
    for command in (command for group in groups for command in group.values()):
        assert {"app", "database_url"} <= {option.name for option in command.params}
