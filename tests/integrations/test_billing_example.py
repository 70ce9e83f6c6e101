"""The multi-tenant example, with django-tenants, a web server, a worker, mail and Sentry."""

import gzip
import json
import re
import shutil
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.django import as_djangos
from support.events import until
from support.servers import free_port
from support.web import Visitor

import queuety
from queuety.model.encryption import new_key

pytestmark = [pytest.mark.engines("postgres"), pytest.mark.no_tables, pytest.mark.slow]

EXAMPLE = Path(__file__).parents[2] / "examples/django_billing"
FORM = {"content_type": "application/x-www-form-urlencoded"}


class Sentry(BaseHTTPRequestHandler):
    def do_POST(self):
        lines = gzip.decompress(self.rfile.read(int(self.headers["content-length"]))).splitlines()
        self.server.events += [json.loads(it) for it in lines if b'"exception"' in it]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def sentry(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Sentry) as server:
        server.events = []
        monkeypatch.setenv("SENTRY_DSN", f"http://key@127.0.0.1:{server.server_port}/1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.events
        server.shutdown()


@pytest.fixture
def manage(database, processes, monkeypatch):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    queuety.configure(database.url)
    monkeypatch.delenv("QUEUETY_DATABASE_URL")
    monkeypatch.setenv("QUEUETY_ENCRYPTION_KEYS", new_key())
    entry = as_djangos(database)
    for name in ("HOST", "PORT", "USER", "PASSWORD"):
        monkeypatch.setenv(f"PG{name}", str(entry[name]))
    monkeypatch.setenv("PGDATABASE", database.name)
    yield lambda *words, **env: processes.start(sys.executable, "manage.py", *words, **env)
    processes.end()
    database.execute("DROP SCHEMA IF EXISTS acme, beta CASCADE")


def test_its_own_tests_pass(manage):
    assert "Ran 3 tests" in manage("test", "--noinput").succeed(120)


@pytest.mark.parametrize(("server", "slots"), [("wsgi", 1), ("asgi", 4)])
def test_each_job_runs_as_its_tenant(manage, processes, database, inbox, sentry, server, slots):
    manage("migrate_schemas").succeed(120)
    for name in ("acme", "beta"):
        manage("add_customer", name).succeed(120)
    root = {f"DJANGO_SUPERUSER_{it}": "root" for it in ("USERNAME", "PASSWORD")}
    manage("createsuperuser", "--noinput", "--email=root@example.com", **root).succeed()
    web = serve(manage, processes, server)

    def post(tenant, path, headers=(), **fields):
        answer = web.post(path, fields, host=f"{tenant}.localhost", **FORM, **dict(headers))
        assert answer.status < 300, answer.text

    def balances():
        pages = (web.get("/balance", host=f"{it}.localhost") for it in ("acme", "beta"))
        return [json.loads(it.html)["open_cents"] for it in pages]

    post("acme", "/invoices", email="a@example.com", cents=900)
    post("beta", "/invoices", {"accept_language": "de"}, email="b@example.com", cents=5000)
    post("acme", "/invoices/1/payments", cents=100, card="tok_visa")
    post("beta", "/invoices/1/payments", cents=1, card="stolen-4242")
    post("beta", "/invoices/1/payments", cents=2000, card="tok_visa")
    worker = manage("queuety", "work", "--workers", 1, "--concurrency", slots)
    until(lambda: balances() == [800, 3000])
    until(lambda: len(inbox) >= 3)
    until(lambda: sentry)
    database.execute("UPDATE beta.invoices_invoice SET cents = 2001")
    post("beta", "/balance")  # from an async view
    until(lambda: balances() == [800, 1])
    ((options,),) = database.execute("SELECT options FROM queuety_jobs ORDER BY id DESC LIMIT 1")
    assert json.loads(options)["fair_key"] == "beta"

    assert [it["Subject"] for name in "ab" for it in inbox.to(f"{name}@example.com")] == [
        "Invoice 1 from acme: 9.00",
        "Invoice 1 from beta: 50,00",
    ]
    (alert,), (event,) = inbox.to("ops@example.com"), sentry
    alert = alert.get_payload(decode=True).decode()
    assert 'raise ValueError(f"the card {card} was declined")' in alert
    assert event["tags"]["queuety.name"] == "invoices.jobs.take_payment"
    assert worker.output.count("was buried") == 1

    assert web.get("/jobs/").status == 302
    assert web.get("/jobs/", host="acme.localhost").status == 404
    token = re.search('name="csrfmiddlewaretoken" value="(.*?)"', web.page("/admin/login/").html)[1]
    login = {"username": "root", "password": "root", "csrfmiddlewaretoken": token}
    for cookie in web.post("/admin/login/", login, **FORM).headers.get_all("set-cookie"):
        web.cookies.load(cookie)
    page = f"/jobs/jobs/{event['tags']['queuety.id']}"
    assert "stolen" not in alert + json.dumps(event) + worker.output + web.page(page).html
    assert web.post(*web.page(page).form("Retry"), **FORM).status == 200
    until(lambda: len(sentry) == 2 and worker.output.count("was buried") == 2)


def serve(manage, processes, server):
    web = Visitor(free_port())
    if server == "wsgi":
        manage("runserver", "--noreload", f"127.0.0.1:{web.port}")
    else:
        app = ["--factory", "django.core.asgi:get_asgi_application", "--port", web.port]
        app += ["--lifespan", "off"]
        settings = {"DJANGO_SETTINGS_MODULE": "billing.settings"}
        processes.start(sys.executable, "-m", "uvicorn", *app, **settings)

    def answers():
        with suppress(ConnectionError):
            return web.get("/admin/login/")

    until(answers)
    return web
