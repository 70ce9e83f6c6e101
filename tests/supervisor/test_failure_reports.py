"""Each failure reaches the app's own logging once, with its exception."""

import os
import signal
from contextlib import suppress

import pytest
from sample_jobs import Fail, crash, overrun
from support.events import await_event, events, until
from support.processes import write

import queuety

SHOP = """
    import logging, traceback, sample_jobs
    from support.events import note

    class Noting(logging.Handler):
        def emit(self, record):
            kind, _, frames = record.exc_info or (None, None, None)
            names = [it.name for it in traceback.extract_tb(frames)]
            note("logged", level=record.levelname, type=kind and kind.__name__, frames=names,
                 job=record.job_id)

    logging.basicConfig(filename="shop.log")
    logging.getLogger("queuety").addHandler(Noting(logging.WARNING))
"""


@pytest.fixture(autouse=True)
def shop(sqlite):
    write("shop.py", SHOP)


@pytest.mark.parametrize("slots", [1, 4])
def test_an_exception_reaches_the_file_and_the_console_once(processes, tmp_path, slots):
    job_id = Fail.dispatch().max_attempts(2).backoff(0).id()
    console = processes.drain("--concurrency", slots, app="shop")
    assert [(it["level"], it["type"], it["frames"], it["job"]) for it in events("logged")] == [
        (level, "PaymentDeclined", ["handle"], job_id) for level in ("WARNING", "ERROR")
    ]
    for text in (console, (tmp_path / "shop.log").read_text()):
        assert (text.count("was buried"), text.count("raise PaymentDeclined")) == (1, 2)


def test_a_console_handler_of_the_apps_prints_it_in_place_of_the_supervisor(processes):
    write("shop.py", "import logging, sample_jobs; logging.basicConfig(format='> %(message)s')")
    Fail.dispatch().max_attempts(1)
    crash.dispatch("sigkill").max_attempts(1)
    burials = [it for it in processes.drain(app="shop").splitlines() if "was buried" in it]
    assert [it[:5] for it in burials] == ["> job"] * 2


@pytest.mark.parametrize("slots", [1, 4])
@pytest.mark.parametrize(
    ("job", "kind", "frame"),
    [
        (crash.job("segfault"), "WorkerLost", "crash"),
        (crash.job("sigkill"), "WorkerLost", None),
        (overrun.job("sleep"), "TimeoutException", "overrun"),
        (overrun.job("C call"), "TimeoutException", None),
    ],
    ids=["segfault", "sigkill", "sleep", "C call"],
)
def test_so_do_crashes_and_kills(processes, job, kind, frame, slots):
    job_id = queuety.enqueue(job, max_attempts=1, timeout=1)
    processes.drain("--concurrency", slots, app="shop", kill_grace=0.5)
    (logged,) = events("logged", level="ERROR")
    assert (logged["type"], logged["job"]) == (kind, job_id)
    assert frame is None or frame in logged["frames"]


MAIL = """
    import logging, django, sample_jobs
    from django.conf import settings
    from django.utils.log import AdminEmailHandler

    backend = "django.core.mail.backends.filebased.EmailBackend"
    admins = [("Operations", "ops@example.com")]
    settings.configure(SECRET_KEY="k", ADMINS=admins, EMAIL_BACKEND=backend, EMAIL_FILE_PATH="mail")
    django.setup()
    (handler := AdminEmailHandler()).setLevel("ERROR")
    logging.getLogger("queuety").addHandler(handler)
"""


def test_djangos_mail_has_the_stack_of_a_crash(processes, tmp_path):
    write("shop.py", MAIL)
    queuety.enqueue(crash.job("segfault"), max_attempts=1)
    assert "Logging error" not in processes.drain(app="shop")
    (mail,) = (tmp_path / "mail").iterdir()
    assert "in crash\n    ctypes.string_at(0)" in mail.read_text()


SLOW = """
    import logging, os, time, queuety
    from support.events import note

    class Slow(logging.Handler):
        def emit(self, record):
            note("logged")
            if os.environ["QUEUETY_TEST_HANDLER"] == "crashes":
                os._exit(1)
            time.sleep(1.5)

    logging.getLogger("queuety").addHandler(Slow(logging.ERROR))

    @queuety.task(timeout=0.5, backoff=0)
    def decline():
        raise queuety.BuryJob("declined")
"""


@pytest.mark.parametrize(("slots", "handler"), [(1, "slow"), (4, "slow"), (1, "crashes")])
def test_a_handler_cannot_change_the_outcome(processes, slots, handler):
    write("shop.py", SLOW)
    job_id = queuety.enqueue("shop.decline")
    processes.drain("--concurrency", slots, app="shop", kill_grace=0.2, test_handler=handler)
    job = queuety.get_job(job_id)
    assert (job.status, job.attempts, job.error) == ("buried", 1, "BuryJob: declined")
    assert len(events("logged")) == (1 if handler == "slow" else 4)


def test_and_so_does_the_loss_of_a_worker(processes):
    job_id = queuety.enqueue(overrun.job("catch-all loop"), max_attempts=1)
    lost = processes.worker(app="shop", stale_timeout=1)
    children = await_event("start")["children"]
    lost.end()
    for pid in children:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    processes.worker(app="shop", stale_timeout=1)
    (logged,) = until(lambda: events("logged", level="ERROR"))
    assert (logged["type"], logged["job"]) == ("WorkerLost", job_id)
