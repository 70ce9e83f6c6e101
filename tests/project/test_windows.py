"""Windows, as far as it can be had here: an interpreter without what only Unix has."""

from textwrap import dedent

import pytest
from support.processes import write

import queuety

# Libraries choose by `sys.platform` what to import, so they are imported before it changes.
AS_ON_WINDOWS = """
    import asyncio, ctypes, multiprocessing.util, os, select, signal, sqlite3, sys, sysconfig, time
    import click.testing, psutil, rich.console, sqlalchemy.dialects.sqlite, uuid, zoneinfo

    sysconfig.get_paths()
    UNIX_ONLY = {
        os: "fork register_at_fork killpg setsid getuid fchdir pread set_blocking O_CLOEXEC O_PATH",
        select: "poll epoll POLLIN POLLOUT",
        signal: "SIGHUP SIGUSR1 SIGUSR2 SIGCHLD SIGPIPE SIGKILL SIGSTOP SIGALRM ITIMER_REAL alarm "
        "getitimer setitimer pthread_kill pthread_sigmask",
        time: "tzset",
    }
    for module, names in UNIX_ONLY.items():
        for name in names.split():
            vars(module).pop(name, None)
    sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
    ctypes.CDLL = None  # which has no C library under the name None there
    signal.SIGBREAK = signal.SIGQUIT
    sys.platform = "win32"
"""

SHOP = """
    import os, time
    import queuety

    @queuety.task
    def double(n: int) -> int:
        os.environ["TZ"] = "UTC"
        os.chdir("..")
        return 2 * n

    @queuety.task(timeout=0.05, max_attempts=1)
    def late():
        time.sleep(0.2)
"""


@pytest.fixture
def windows(sqlite, processes):
    write("as_on_windows.py", AS_ON_WINDOWS)
    write("shop.py", SHOP)
    return lambda code: processes.python(f"import as_on_windows\n{dedent(code)}")


def test_importing_dispatching_draining_and_the_fake_work(windows):
    windows("""
        import os, queuety, queuety.aio, shop
        with queuety.fake() as fake:
            shop.double.dispatch(1)
            fake.assert_pushed(shop.double)
        here, job_id, late = os.getcwd(), shop.double.dispatch(2).id(), shop.late.dispatch().id()
        try:
            queuety.wait(job_id, timeout=0.1)
        except queuety.WaitTimeout:
            assert queuety.drain() == 2
        assert (queuety.wait(job_id), os.getcwd()) == (4, here)
        assert "TimeoutException" in queuety.get_job(late).error
        at_exit = shop.double.dispatch(3)
    """).succeed()
    assert [job.payload for job in queuety.list_jobs(status="pending")] == [{"n": 3}]


def test_a_job_that_cannot_be_stored_fails_the_exit(windows):
    script = windows("""
        import queuety, shop
        at_exit = shop.double.dispatch(3)
        import sqlite3
        sqlite3.connect("test.db").execute("DROP TABLE queuety_jobs")
    """)
    assert script.wait() == 1
    assert "queuety: " in script.output
    assert "Traceback" not in script.output


def test_commands_work_but_a_worker_refuses(windows):
    queuety.enqueue("shop.double", {"n": 1})
    output = windows("""
        from queuety.cli import main
        for command in ("status", "doctor", "work", "drain"):
            try:
                main([command, "--app", "shop"])
            except SystemExit as exit:
                print(command, "exits with", exit.code or 0)
    """).succeed()
    assert "status exits with 0" in output
    assert "no worker serves" in output
    assert output.count("queuety: a worker needs Linux or macOS") == 2
    assert "work exits with 1" in output
