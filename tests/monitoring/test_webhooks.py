import json
import re
import ssl
import subprocess
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from composed_jobs import a, break_step
from sample_jobs import Fail, crash, nothing, refuse
from standardwebhooks import Webhook, WebhookVerificationError
from support.events import until
from support.servers import find_program

import queuety
from queuety.default_client import default_client
from queuety.store.owners import webhooks

SECRET = "whsec_" + "abcd" * 8
on_sqlite = pytest.mark.engines("sqlite")


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Hearing)
        self.url = f"http://127.0.0.1:{self.server_port}/hook?from=queuety"
        self.status, self.retry_after = 204, None
        self.requests = []

    def heard(self):
        """As a library for the scheme reads them."""
        return [Webhook(SECRET).verify(body, headers) for _, headers, body in self.requests]


class Hearing(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.path, dict(self.headers), body))
        self.send_response(self.server.status)
        self.send_header("location", "/elsewhere")
        if self.server.retry_after is not None:
            self.send_header("retry-after", self.server.retry_after)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver(database):
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def subscribe(receiver, cli):
    def add(*events, flags=()):
        for event in events:
            assert cli("webhook", "add", event, receiver.url, "--secret", SECRET, *flags).code == 0

    return add


def deliveries():
    return queuety.list_jobs(handler="queuety.webhook")


def test_each_event_is_delivered_once_and_signed(receiver, subscribe):
    subscribe("job.completed", "job.failed", "job.buried", "workflow.failed")
    done, failed = nothing.dispatch().id(), Fail.dispatch().max_attempts(2).backoff(0).id()
    break_step("a")
    run_id = queuety.workflow("order").then(a).dispatch()
    queuety.drain()

    (step,) = queuety.list_jobs(handler="composed_jobs.a")
    heard = receiver.heard()
    assert sorted((it["type"], it["data"]["id"]) for it in heard) == [
        *(("job.buried", it) for it in (failed, step.id)),
        ("job.completed", done),
        *(("job.failed", it) for it in (failed, failed, step.id)),
        ("workflow.failed", run_id),
    ]
    (run,) = (it["data"] for it in heard if it["type"] == "workflow.failed")
    assert (run["name"], run["step"]) == ("order", "a") and "a is broken" in run["error"]
    assert {
        "id": failed,
        "handler": "sample_jobs.Fail",
        "queue": "default",
        "status": "pending",
        "attempts": 1,
        "max_attempts": 2,
        "error": "PaymentDeclined: attempt 1 was declined",
        "batch_id": None,
        "workflow_id": None,
    } in [it["data"] for it in heard]
    assert {path for path, _, _ in receiver.requests} == {"/hook?from=queuety"}
    with pytest.raises(WebhookVerificationError):
        Webhook("whsec_" + "dcba" * 8).verify(receiver.requests[0][2], receiver.requests[0][1])


def test_a_running_worker_hears_of_a_new_webhook_and_tells_of_a_crash(
    receiver, subscribe, processes
):
    processes.worker("--queue", "media")
    subscribe("job.buried")
    crash.dispatch("sigkill").max_attempts(1).on_queue("media")
    (message,) = until(receiver.heard)
    assert "WorkerLost" in message["data"]["error"]


def test_a_delivery_is_retried_with_one_id_and_raises_no_events(receiver, subscribe, travel):
    subscribe("job.completed", "job.failed", "job.buried")
    receiver.status = 500
    nothing.dispatch()
    for _ in range(12):
        queuety.drain()
        travel(86400)
    (delivery,) = deliveries()
    assert (delivery.status, delivery.attempts) == ("buried", 9)
    assert "answered 500" in delivery.error

    receiver.status = 200
    queuety.retry(delivery.id)
    queuety.drain()
    assert [it.status for it in deliveries()] == ["completed"]
    assert len(receiver.heard()) == 10
    assert len({headers["webhook-id"] for _, headers, _ in receiver.requests}) == 1


@on_sqlite
@pytest.mark.parametrize(
    ("status", "outcome"), [(302, "pending"), (307, "pending"), (410, "buried")]
)
def test_a_redirect_is_not_followed_and_gone_is_final(receiver, subscribe, status, outcome):
    subscribe("job.completed")
    receiver.status = status
    nothing.dispatch()
    queuety.drain()
    assert len(receiver.requests) == 1
    assert [(it.status, str(status) in it.error) for it in deliveries()] == [(outcome, True)]


@on_sqlite
def test_a_failing_receiver_is_left_alone_for_a_while(receiver, subscribe, cli):
    subscribe("job.completed")
    receiver.status = 503
    queuety.batch([nothing.job()] * 30)
    queuety.drain()
    assert len(receiver.requests) == 10
    assert "webhook 1 to stop failing" in deliveries()[0].waiting_for
    assert "webhook 1 has 30 undelivered messages: DeliveryFailed" in cli("doctor").out


def test_gone_disables_the_webhook_until_it_is_enabled(receiver, subscribe, cli, caplog):
    subscribe("job.completed")
    receiver.status = 410
    queuety.batch([nothing.job()] * 5)
    queuety.drain()
    nothing.dispatch()
    queuety.drain()
    assert len(receiver.requests) == 1
    assert sorted(it.status for it in deliveries()) == ["buried"] + ["cancelled"] * 4
    assert "answered 410, so the webhook is disabled" in caplog.text
    assert "disabled" in cli("webhook", "list").out
    assert "queuety webhook enable 1" in cli("doctor").out
    assert "webhook enable 1" in cli("webhook", "add", "job.completed", receiver.url).err

    receiver.status = 200
    assert cli("webhook", "enable", 1).out == "enabled webhook 1\n"
    assert cli("webhook", "enable", 2).err == "queuety: there is no webhook 2\n"
    nothing.dispatch()
    queuety.drain()
    assert deliveries()[0].status == "completed"


@on_sqlite
@pytest.mark.parametrize(
    ("header", "least", "most"),
    [
        ("3600", 3590, 3610),
        (lambda: formatdate(time.time() + 600, usegmt=True), 590, 610),
        ("1", 4, 7),
        ("soon", 4, 7),
        ("999999999", 86390, 86410),
    ],
)
def test_retry_after_is_obeyed(receiver, subscribe, header, least, most):
    subscribe("job.completed")
    receiver.status, receiver.retry_after = 429, header() if callable(header) else header
    nothing.dispatch()
    queuety.drain()
    (delivery,) = deliveries()
    assert least < (delivery.available_at - delivery.created_at).total_seconds() < most
    assert (delivery.attempts, "answered 429" in delivery.error) == (1, True)


def test_a_dead_receivers_backlog_is_buried_on_time(receiver, subscribe, travel, caplog):
    subscribe("job.completed")
    receiver.status = 503
    queuety.batch([nothing.job()] * 60)
    queuety.drain()
    travel(36 * 3600)
    queuety.drain()
    assert {it.status for it in deliveries()} == {"pending"}
    travel(2 * 3600)
    queuety.drain()
    late = [it for it in deliveries() if "not delivered in a day and a half" in (it.error or "")]
    assert len(late) >= 40 and {it.status for it in late} == {"buried"}
    assert not [it for it in deliveries() if it.status == "pending" and not it.attempts]
    assert f"buried {len(late)} webhook messages" in caplog.text

    queuety.retry_buried()
    queuety.drain()
    queuety.drain()  # by now the retried ones are blocked again, and must not be buried for it
    receiver.status = 200
    for _ in range(2):
        travel(3600)
        queuety.drain()
    assert {queuety.get_job(it.id).status for it in late if not it.attempts} == {"completed"}


@on_sqlite
def test_a_short_failure_after_a_long_wait_buries_nothing(receiver, subscribe, travel):
    subscribe("job.completed", flags=["--queue", "hooks"])
    queuety.batch([nothing.job()] * 30)
    queuety.drain("default")
    travel(2 * 86400)
    receiver.status = 503
    queuety.drain()
    receiver.status = 200
    travel(301)
    queuety.drain()
    assert {it.status for it in deliveries()} == {"completed"}


@on_sqlite
def test_https_needs_a_certificate_that_is_trusted(database, cli, travel, monkeypatch):
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=receiver"]
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run([find_program("openssl"), *request, *files], check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("cert.pem", "key.pem")
    with Receiver() as receiver:
        receiver.socket = context.wrap_socket(receiver.socket, server_side=True)
        threading.Thread(target=receiver.serve_forever, args=[0.01], daemon=True).start()
        url = receiver.url.replace("http:", "https:")
        cli("webhook", "add", "job.completed", url, "--secret", SECRET)
        nothing.dispatch()
        queuety.drain()
        assert "CERTIFICATE_VERIFY_FAILED" in deliveries()[0].error
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        travel(60)
        queuety.drain()
        receiver.shutdown()
    assert len(receiver.heard()) == 1


def test_removing_one_cancels_what_it_has_not_delivered(receiver, subscribe, cli):
    subscribe("job.buried", flags=["--queue", "hooks"])
    assert json.loads(cli("webhook", "list", "--format=json").out) == [
        {"id": 1, "event": "job.buried", "url": receiver.url, "queue": "hooks", "status": "enabled"}
    ]
    queuety.bury(nothing.dispatch().id())
    assert cli("webhook", "remove", 1).out == "removed webhook 1\n"
    refuse.dispatch("no")
    queuety.drain()
    assert [(it.queue, it.status) for it in deliveries()] == [("hooks", "cancelled")]
    assert not receiver.requests
    assert cli("webhook", "remove", 1).err == "queuety: there is no webhook 1\n"


def test_workers_cancel_what_a_removal_has_missed(receiver, subscribe, processes, travel):
    subscribe("job.buried", flags=["--queue", "hooks"])
    queuety.bury(nothing.dispatch().id())
    travel(-7200)
    default_client._open().write(webhooks.remove, 1)  # as if the command then died
    processes.worker()
    until(lambda: deliveries()[0].status == "cancelled")
    assert not default_client._open().read(webhooks.removed)


@on_sqlite
def test_a_new_secret_signs_and_is_shown_only_once(receiver, cli, web):
    secret = re.search(r"whsec_\S+", cli("webhook", "add", "job.completed", receiver.url).out)[0]
    nothing.dispatch()
    queuety.drain()
    ((_, headers, body),) = receiver.requests
    assert Webhook(secret).verify(body, headers)["type"] == "job.completed"
    shown = [cli(*it, "--format=json").out for it in (["webhook", "list"], ["list"], ["log"])]
    assert secret[6:] not in "".join([*shown, web.page("/jobs/2").html])


@on_sqlite
def test_a_bad_webhook_is_refused_with_its_cause(receiver, subscribe, cli):
    subscribe("job.buried")
    for arguments, cause in (
        (["job.started", receiver.url], "'job.completed', 'job.failed'"),
        (["job.failed", "file:///hook"], "must be http:// or https://"),
        (["job.failed", "http://127.0.0.1:port/"], "must be http:// or https://"),
        (["job.failed", "http://me:sesame@127.0.0.1/"], "must hold no user or password"),
        (["job.failed", f"{receiver.url}\r\nx: y"], "ASCII characters"),
        (["job.failed", receiver.url, "--secret", "sesame"], "24 to 64 bytes"),
        (["job.buried", receiver.url], "webhook 1 already sends"),
    ):
        ran = cli("webhook", "add", *arguments)
        assert ran.code and cause in ran.err and "sesame" not in ran.err
    assert len(json.loads(cli("webhook", "list", "--format=json").out)) == 1
