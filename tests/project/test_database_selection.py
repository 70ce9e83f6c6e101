"""Every process uses the database that was meant, or says why it cannot."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sample_jobs import record
from support.processes import write

import queuety
from queuety import Queuety

pytestmark = pytest.mark.no_tables


def files():
    return sorted(str(path) for path in Path().rglob("*.db"))


def results_in(name):
    with Queuety(f"sqlite:///{name}") as client:
        return [(job.status, job.result) for job in client.list_jobs()]


WITH_DOTENV = """
    import dotenv
    import queuety

    @queuety.task
    def greet():
        return "hello"

    queuety.schedule(greet, cron="0 0 1 1 *")  # which reads the settings
    dotenv.load_dotenv(".env")
"""


@pytest.fixture
def dotenv():
    write("jobs.py", WITH_DOTENV)
    write(".env", "QUEUETY_DATABASE_URL=sqlite:///real.db")


def test_a_variable_that_the_app_sets_reaches_producers_workers_and_commands(dotenv, processes):
    processes.python("import jobs; jobs.greet.dispatch()").succeed()
    processes.drain(app="jobs")
    assert "hello" in processes.queuety("inspect", 1, app="jobs").succeed()
    assert (files(), results_in("real.db")) == (["real.db"], [("completed", "hello")])


def test_it_does_not_move_a_queue_in_silence(dotenv, processes):
    queuety.enqueue(record.job("left behind"))
    worker = processes.queuety("drain", "--workers", 1, app="jobs")
    assert worker.wait() == 1
    assert "real.db, but" in worker.output
    assert "queuety.db already holds one" in worker.output
    assert files() == ["queuety.db"]
    processes.drain("--database-url", "sqlite:///real.db", app="jobs")


WITH_CHILDREN = """
    import multiprocessing, subprocess, sys
    import queuety

    queuety.configure(kill_grace=1)

    @queuety.task
    def leaf():
        return "leaf"

    def dispatch():
        leaf.dispatch()

    def start_child(method, target=dispatch, *arguments):
        child = multiprocessing.get_context(method).Process(target=target, args=arguments)
        child.start()
        child.join()
        assert child.exitcode == 0

    @queuety.task(max_attempts=1)
    def root():
        start_child("spawn")
        start_child("forkserver")
        subprocess.run([sys.executable, "-c", "import jobs; jobs.dispatch()"], check=True)

    if __name__ == "__main__":
        start_child("forkserver", print)  # so that the server is older than the settings
        queuety.configure("sqlite:///real.db")
        start_child("forkserver", start_child, "spawn")
"""


def test_the_children_of_a_job_use_its_workers_database(processes):
    write("jobs.py", WITH_CHILDREN)
    with Queuety("sqlite:///real.db") as client:
        client.enqueue("jobs.root")
    processes.drain("--database-url", "sqlite:///real.db", app="jobs")
    assert results_in("real.db") == [("completed", "leaf")] * 3 + [("completed", None)]
    assert files() == ["real.db"]


def test_the_descendants_of_a_configured_process_use_its_database(processes):
    write("jobs.py", WITH_CHILDREN)
    processes.script("jobs.py").succeed()
    assert (files(), results_in("real.db")) == (["real.db"], [("pending", None)])


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize(
    ("before", "after", "file"),
    [("", "", "queuety.db"), ("", "real.db", "real.db"), ("old.db", "real.db", "real.db")],
)
def test_and_so_do_those_of_one_that_changes_its_folder_or_variable(
    processes, method, before, after, file
):
    program = """
        import multiprocessing, os, sys
        import queuety

        def start_child(target, *arguments):
            child = multiprocessing.get_context(sys.argv[1]).Process(target=target, args=arguments)
            child.start()
            child.join()

        def dispatch():
            queuety.enqueue("leaf")

        def use(file):
            os.environ["QUEUETY_DATABASE_URL"] = file and f"sqlite:///{file}"

        def dispatch_to(file):
            use(file)
            dispatch()

        if __name__ == "__main__":
            use(sys.argv[2])
            start_child(print)
            use(sys.argv[3])
            dispatch()
            os.chdir("elsewhere")
            start_child(dispatch)
            start_child(dispatch_to, "own.db")
    """
    write("program.py", program)
    Path("elsewhere").mkdir()
    processes.script("program.py", method, before, after).succeed()
    assert files() == ["elsewhere/own.db", file]
    assert results_in(file) == [("pending", None)] * 2


def test_a_child_does_not_leave_its_former_queue_in_silence(processes):
    write("jobs.py", WITH_CHILDREN)
    queuety.migrate()
    program = processes.script("jobs.py")
    assert program.wait() == 1
    assert "real.db, but" in program.output
    assert "queuety.db already holds one" in program.output


@pytest.mark.engines("postgres")
def test_a_program_that_a_job_starts_is_given_no_password(database, processes, monkeypatch):
    write(
        "jobs.py",
        """
        import subprocess, sys, queuety

        @queuety.task
        def root():
            code = "import os, queuety; print(os.environ); queuety.enqueue('leaf')"
            subprocess.run([sys.executable, "-m", "queuety", "discover"], check=True)
            ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
            return ran.stdout + ran.stderr
        """,
    )
    queuety.configure(database.url)
    job_id = queuety.enqueue("jobs.root")
    monkeypatch.delenv("QUEUETY_DATABASE_URL")
    processes.drain("--database-url", database.url.replace("@", ":hush-hush@"), app="jobs")
    assert "SettingsError: a job started this program" in queuety.wait(job_id)
    assert ("hush-hush" in queuety.wait(job_id), files()) == (False, [])


CHOOSING = """
    import multiprocessing, subprocess, sys
    import queuety

    queuety.configure(table_prefix="shop_")

    def dispatch_to(name):
        queuety.configure(f"sqlite:///{name}", table_prefix="queuety_")
        queuety.enqueue("leaf")

    @queuety.task(max_attempts=1)
    def root():
        subprocess.run([sys.executable, "-c", "import queuety; queuety.enqueue('a', queue='b')"])
        child = multiprocessing.get_context("spawn").Process(target=dispatch_to, args=["child.db"])
        child.start()
        child.join()
        dispatch_to("job.db")
"""


def test_a_job_and_its_children_keep_the_prefix_but_can_choose_a_database(sqlite, processes):
    write("jobs.py", CHOOSING)
    with Queuety(table_prefix="shop_") as client:
        client.enqueue("jobs.root")
    processes.drain(app="jobs")
    assert sqlite.count("shop_jobs") == 2
    assert results_in("child.db") == results_in("job.db") == [("pending", None)]


def test_a_child_that_dispatches_as_it_imports_its_target_uses_its_parents(processes):
    write("work.py", "import queuety\nqueuety.enqueue('poll')\ndef nothing(): pass")
    program = """
        import multiprocessing, queuety
        queuety.configure("sqlite:///real.db")
        import work
        multiprocessing.get_context("spawn").Process(target=work.nothing).start()
    """
    processes.python(program).succeed()
    assert (files(), len(results_in("real.db"))) == (["real.db"], 2)


def test_a_client_with_no_url_does_not_take_the_default_file_after_configure():
    queuety.configure("sqlite:///real.db")
    with pytest.raises(queuety.SettingsError, match="queue is elsewhere"):
        Queuety()


def test_a_client_with_no_url_does_not_take_the_default_file_in_a_worker(processes):
    write("jobs.py", "import queuety\n@queuety.task\ndef root(): queuety.Queuety().enqueue('a')")
    with Queuety("sqlite:///real.db") as client:
        client.enqueue("jobs.root")
        processes.drain("--database-url", "sqlite:///real.db", app="jobs")
        assert "this process's queue is elsewhere" in client.get_job(1).error
    assert files() == ["real.db"]


READING_OR_CONTROLLING = [
    *("doctor", "health", "status", "list", "inspect 1", "workers", "metrics", "log", "web"),
    *("pause default", "resume default", "cancel 1", "retry-buried", "recover", "purge"),
    *("budget set 5 --queue a", "schedule list", "batch list", "workflow list", "webhook list"),
]


@pytest.mark.parametrize("command", READING_OR_CONTROLLING)
def test_a_command_that_reads_or_controls_creates_no_file(cli, command):
    ran = cli(*command.split(), "--database-url", "sqlite:///mistyped.db")
    assert (ran.code, files()) == (1, [])
    assert "there is no queue in" in ran.out + ran.err
    assert "mistyped.db" in ran.out + ran.err


def test_nor_any_table(database, cli):
    database.execute("CREATE TABLE orders (id INTEGER)")
    assert "there is no queue in" in cli("pause", "default").err
    assert queuety.migrate() == 6


def test_nor_does_it_change_another_programs_file(sqlite, cli):
    sqlite.execute("CREATE TABLE orders (id INTEGER)")
    assert cli("doctor").code == 1
    with closing(sqlite3.connect(sqlite.path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)


@pytest.mark.parametrize("command", ["doctor", "pause default", "dispatch mail", "migrate"])
@pytest.mark.parametrize("was_created", [False, True], ids=["no file", "a stray file"])
def test_beside_manage_py_a_command_points_to_that(cli, command, was_created):
    if was_created:
        queuety.migrate()
    write("manage.py", "")
    write("shop/settings.py", 'INSTALLED_APPS = ["queuety.contrib.django"]')
    ran = cli(*command.split())
    assert (ran.code, bool(files())) == (1, was_created)
    assert "python manage.py queuety" in ran.err


def test_and_so_does_a_worker(processes):
    write("manage.py", "")
    write("shop/settings/base.py", 'INSTALLED_APPS = ["queuety.contrib.django"]')
    worker = processes.queuety("drain", "--workers", 1)
    assert (worker.wait(), files()) == (1, [])
    assert "python manage.py queuety" in worker.output


def test_the_fake_answers_for_its_own_jobs_and_leaves_the_real_ones(sqlite):
    real = queuety.enqueue(record.job("real"))
    with queuety.fake() as fake:
        first = queuety.enqueue(record.job("first"), unique=True)
        waiting = record.dispatch("waiting").after(first).id()
        assert queuety.enqueue(record.job("first"), unique=True) == first == real
        assert queuety.get_job(first).payload == {"label": "first"}
        assert queuety.cancel(first)
        assert queuety.get_job(waiting).status == "cancelled"
        again = queuety.enqueue(record.job("first"), unique=True)
        with pytest.raises(queuety.DispatchError, match="drain"):
            queuety.wait(again)
        assert (queuety.drain(), queuety.wait(again)) == (1, "first")
        queuety.pause("default")
        assert Queuety(sqlite.url).stats()["cancelled"] == 2
    fake.assert_pushed_times(record, 3)
    assert [job.status for job in queuety.list_jobs()] == ["pending"]
    assert not queuety.is_paused("default")


def test_the_fake_needs_no_real_database_for_that():
    queuety.configure("sqlite:///no/such/folder/jobs.db")
    with queuety.fake():
        assert queuety.cancel(queuety.enqueue(record.job("a")))
    assert files() == []
