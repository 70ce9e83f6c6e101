"""The web examples, each with its real server, worker and mail server."""

import json
import shutil
import sys
import urllib.error
import urllib.request
from pathlib import Path

from support.events import until
from support.servers import free_port

import queuety

EXAMPLES = Path(__file__).parents[2] / "examples"


def post(port, body, kind):
    request = urllib.request.Request(f"http://127.0.0.1:{port}/signups", body.encode())
    request.add_header("Content-Type", kind)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.status
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code
    except urllib.error.URLError:
        return None  # it is not listening yet


def check_sign_ups(sign_up, inbox, database):
    assert until(lambda: sign_up("a@example.com")) == 201
    assert [sign_up("a@example.com"), sign_up("b@example.com")] == [409, 201]
    queuety.configure(f"sqlite:///{database}")
    until(lambda: queuety.stats()["completed"] == 2)
    assert len(queuety.list_jobs()) == 2
    received = sorted((*it.recipients, it["Subject"]) for it in inbox)
    assert received == [("a@example.com", "Welcome"), ("b@example.com", "Welcome")]


def test_fastapi(processes, inbox):
    shutil.copytree(EXAMPLES / "fastapi_signup", ".", dirs_exist_ok=True)
    port = free_port()
    processes.start(sys.executable, "-m", "uvicorn", "signup:app", "--port", port)
    processes.worker("--concurrency", 10, app="signup")
    check_sign_ups(
        lambda it: post(port, json.dumps({"email": it}), "application/json"), inbox, "signup.db"
    )


def test_django(processes, inbox):
    def manage(*arguments):
        return processes.start(sys.executable, "site/manage.py", *arguments)

    shutil.copytree(EXAMPLES / "django_signup", "site", ignore=shutil.ignore_patterns("*.db*"))
    port = free_port()
    manage("migrate").succeed()
    manage("runserver", "--noreload", f"127.0.0.1:{port}")
    manage("queuety", "work", "--workers", 1).await_output("jobs: accounts.jobs.send_welcome")
    form = "application/x-www-form-urlencoded"
    check_sign_ups(lambda it: post(port, f"email={it}", form), inbox, "site/shop.db")
