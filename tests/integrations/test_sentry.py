"""Sentry's real SDK, in its current and its previous major version, in real workers."""

import json
import os
import sys
from pathlib import Path

import pytest
from support.events import events, until
from support.processes import write

import queuety
from queuety.model.encryption import new_key

PREVIOUS = Path(sys.prefix) / "previous-sentry"  # which the Makefile installs

SHOP = """
    import asyncio, ctypes, json, os, time, pydantic, queuety, sentry_sdk
    from queuety.contrib.sentry import QueuetyIntegration
    from sentry_sdk.integrations.logging import LoggingIntegration
    from sentry_sdk.transport import Transport
    from support.events import note

    class Noting(Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                note(item.type, body=json.loads(item.get_bytes()), version=sentry_sdk.VERSION)

    ours, theirs = json.loads(os.environ["SHOP_OPTIONS"])
    sentry_sdk.init(
        "http://key@localhost/1",
        transport=Noting,
        integrations=[QueuetyIntegration(**ours), LoggingIntegration(level=None, event_level=40)],
        auto_enabling_integrations=False,
        **theirs,
    )

    @queuety.task(max_attempts=2, backoff=0)
    def charge(card: str):
        sentry_sdk.set_tag(f"only_{queuety.current_job().id}", "yes")
        sentry_sdk.add_breadcrumb(message=f"charging job {queuety.current_job().id}")
        raise ValueError("declined")

    @queuety.task(max_attempts=1)
    def sign_in(password: pydantic.SecretStr):
        text = password.get_secret_value()
        sentry_sdk.add_breadcrumb(message=f"trying {text}")
        raise ValueError(f"{text} is wrong")

    @queuety.task(max_attempts=1, timeout=0.3)
    def hang():
        time.sleep(60)

    @queuety.task(max_attempts=1, timeout=0.3)
    async def hang_async():
        await asyncio.sleep(60)

    @queuety.task(max_attempts=1)
    def crash():
        ctypes.string_at(0)

    @queuety.task
    async def parent():
        await charge.dispatch("child")

    @queuety.task(max_attempts=1)
    def report(fails: bool):
        assert not fails

    queuety.schedule(report.job(False), cron="0 9 * * *", tz="Europe/Vilnius", name="Daily report")
    queuety.schedule(report.job(True), every=3600, name="hourly")
"""


@pytest.fixture(params=["current", "previous"])
def version(request, sqlite, monkeypatch):
    write("shop.py", SHOP)
    if request.param == "previous":
        if not PREVIOUS.exists():
            pytest.skip("the previous sentry-sdk is not installed")
        monkeypatch.setenv("PYTHONPATH", f"{PREVIOUS}{os.pathsep}{os.environ['PYTHONPATH']}")
    yield request.param
    assert {it["version"].startswith("2.") for it in events()} == {request.param == "previous"}


@pytest.fixture
def init(version, monkeypatch):
    def set_options(ours=None, **theirs):
        monkeypatch.setenv("SHOP_OPTIONS", json.dumps([ours or {}, theirs]))

    set_options()
    return set_options


def sent(kind="event"):
    return [it["body"] for it in events(kind)]


def error_of(event):
    error = event["exception"]["values"][-1]
    return error["type"], [it["function"] for it in error["stacktrace"]["frames"]]


@pytest.mark.parametrize("slots", [1, 4])
def test_each_burial_is_one_event_with_its_stack_and_tags(init, processes, slots):
    ids = [queuety.enqueue("shop.charge", {"card": "4242-4242"}) for _ in range(2)]
    # These go first. If a neighbour's crash cut a report short, it would come without its scope.
    processes.drain("--concurrency", slots, app="shop")
    ids += [queuety.enqueue(f"shop.{it}") for it in ("hang", "hang_async", "crash")]
    processes.drain("--concurrency", slots, app="shop", kill_grace=1)
    assert sorted(int(it["tags"]["queuety.id"]) for it in sent()) == ids
    by_id = {int(it["tags"]["queuety.id"]): it for it in sent()}
    for job_id in ids[:2]:
        event = by_id[job_id]
        assert event["tags"] == {
            "queuety.name": "shop.charge",
            "queuety.id": str(job_id),
            "queuety.queue": "default",
            "queuety.attempt": "2",
            f"only_{job_id}": "yes",
        }
        assert error_of(event) == ("ValueError", ["charge"])
        crumbs = [it["message"] for it in event["breadcrumbs"]["values"]]
        assert crumbs == [f"charging job {job_id}"]
    errors = [error_of(by_id[it]) for it in ids[2:]]
    assert [it[0] for it in errors] == ["TimeoutException", "TimeoutException", "WorkerLost"]
    assert all(
        name in it[1] for name, it in zip(("hang", "hang_async", "crash"), errors, strict=True)
    )
    assert "4242-4242" not in json.dumps(sent())


def test_retries_and_payloads_are_options(init, version, processes):
    if version == "previous":
        init({"report_retries": True}, send_default_pii=True)
    else:
        init({"report_retries": True, "send_payloads": True})
    queuety.enqueue("shop.charge", {"card": "4242"})
    processes.drain(app="shop")
    assert [(it["level"], it["extra"]["payload"]) for it in sent()] == [
        (level, {"card": "4242"}) for level in ("warning", "error")
    ]


def test_a_secret_is_masked_even_then(init, processes, monkeypatch):
    init({"send_payloads": True})
    monkeypatch.setenv("QUEUETY_ENCRYPTION_KEYS", new_key())
    processes.python(
        "import shop; shop.queuety.enqueue('shop.sign_in', {'password': 'sesame'})"
    ).succeed()
    processes.drain(app="shop")
    (event,) = sent()
    assert event["exception"]["values"][-1]["value"] == "********** is wrong"
    assert error_of(event) == ("ValueError", ["sign_in"])
    assert "sesame" not in json.dumps(event)


REQUEST = """
    import sentry_sdk, shop
    start = getattr(sentry_sdk, "start_transaction", sentry_sdk.start_span)
    with start(name="request"):
        shop.parent.enqueue()
        shop.crash.enqueue()
"""


def test_traces_continue_from_the_dispatch(init, processes):
    init(traces_sample_rate=1.0)
    processes.python(REQUEST).succeed()
    processes.drain(app="shop")
    spans = [it["contexts"]["trace"] | {"name": it["transaction"]} for it in sent("transaction")]
    spans += [span for it in sent("span") for span in it["items"]]
    by_name = {it["name"]: it for it in spans}
    request, parent, child = (by_name[it] for it in ("request", "shop.parent", "shop.charge"))
    assert parent["parent_span_id"] == request["span_id"]
    assert child["parent_span_id"] == parent["span_id"]
    assert (parent["status"], "error" in child["status"]) == ("ok", True)
    assert [it["contexts"]["trace"]["trace_id"] for it in sent()] == [request["trace_id"]] * 2


def test_schedules_check_in(init, processes):
    init({"monitor_schedules": True})
    processes.worker(app="shop")
    for name in ("Daily report", "hourly"):
        processes.queuety("schedule", "run", name).succeed()
    until(lambda: len(sent("check_in")) == 4)
    daily, done, hourly, failed = sent("check_in")
    assert [(it["monitor_slug"], it["status"]) for it in sent("check_in")] == [
        ("daily-report", "in_progress"),
        ("daily-report", "ok"),
        ("hourly", "in_progress"),
        ("hourly", "error"),
    ]
    assert daily["check_in_id"] == done["check_in_id"] != failed["check_in_id"]
    assert daily["monitor_config"] == {
        "schedule": {"type": "crontab", "value": "0 9 * * *"},
        "timezone": "Europe/Vilnius",
    }
    assert hourly["monitor_config"]["schedule"] == {
        "type": "interval",
        "value": 60,
        "unit": "minute",
    }
