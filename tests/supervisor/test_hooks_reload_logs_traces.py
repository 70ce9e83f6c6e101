"""Start and stop hooks, reloading, logs and traces."""

import json
import signal
from pathlib import Path

import pytest
from async_jobs import speak
from support.events import await_event, events, set_flag, until
from support.processes import write

import queuety

pytestmark = pytest.mark.usefixtures("sqlite")

HOOKED = """
    import asyncio, queuety
    from support.events import note

    @queuety.on_runner_start
    def load():
        note("load")

    @queuety.on_runner_start
    async def connect():
        global loop, ticks
        loop, ticks = asyncio.get_running_loop(), asyncio.Queue()
        ticks.task = asyncio.create_task(tick())
        note("connect")

    async def tick():
        while True:
            await asyncio.sleep(0.01)
            ticks.put_nowait(1)

    @queuety.on_runner_stop
    async def disconnect():
        note("disconnect", same_loop=asyncio.get_running_loop() is loop)

    @queuety.on_runner_stop
    def complain():
        note("complain")
        raise OSError("no goodbye")

    @queuety.task
    async def use():
        note("use", same_loop=asyncio.get_running_loop() is loop, tick=await ticks.get())
"""
LIFE = ["load", "connect", "use", "use", "complain", "disconnect"]


@pytest.mark.parametrize(("slots", "app"), [(1, "shop"), (4, "shop"), (1, ""), (4, "")])
def test_hooks_run_once_around_a_runners_jobs_on_their_loop(processes, slots, app):
    write("shop.py", HOOKED)
    queuety.batch([{"handler": "shop.use"}] * 2)
    output = processes.drain("--concurrency", slots, app=app)
    assert [it["kind"] for it in events()] == LIFE
    assert len(events(same_loop=True)) == 3
    assert "stop hook failed" in output
    assert "no goodbye" in output


def test_drain_runs_the_hooks_only_if_it_has_jobs(processes):
    write("shop.py", HOOKED)
    program = "import queuety, shop; queuety.drain(); shop.use.dispatch(); shop.use.dispatch()"
    processes.python(f"{program}; queuety.drain()").succeed()
    assert [it["kind"] for it in events()] == LIFE


def test_a_start_hook_that_fails_stops_the_worker(processes):
    write("shop.py", "import queuety; queuety.on_runner_start(lambda: 1 / 0)")
    worker = processes.queuety("work", app="shop")
    assert worker.wait() == 1
    assert "start hook failed: ZeroDivisionError" in worker.output
    write("late.py", "import queuety, shop; job = queuety.task(name='late.job')(lambda: None)")
    job_id = queuety.enqueue("late.job", max_attempts=1)
    assert "start hook failed" in processes.drain(app="")
    assert (queuety.get_job(job_id).status, queuety.get_job(job_id).attempts) == ("pending", 0)
    with pytest.raises(queuety.DefinitionError, match="no arguments"):
        queuety.on_runner_stop(lambda runner: None)


def edition(number):
    return f"""
        import queuety
        from support.events import await_flag, note

        @queuety.task
        def version(waits=False):
            note("start")
            if waits:
                await_flag()
            return {number}
    """


def test_reload_follows_edits_survives_a_broken_one_and_interrupts_nothing(processes):
    def version():
        return queuety.wait(queuety.enqueue("shop.version"), timeout=30)

    write("shop.py", edition(1))
    worker = processes.worker("--reload", app="shop").await_output("watching")
    running = queuety.enqueue("shop.version", {"waits": True})
    await_event("start")
    write("shop.py", edition(2))
    assert version() == 2
    write("shop.py", edition("unclosed("))
    worker.await_output("SyntaxError")
    write("shop.py", edition(3))
    assert version() == 3
    set_flag()
    assert (queuety.wait(running, timeout=30), queuety.get_job(running).attempts) == (1, 1)
    until(lambda: len(worker.runners()) == 1)
    worker.signal(signal.SIGTERM)
    worker.succeed()


def test_a_jobs_own_log_lines_name_it(processes):
    job_id = speak.dispatch("hello\x1b[2J").id()
    assert rf"job {job_id} (async_jobs.speak): hello\x1b[2J" in processes.drain(app="async_jobs")


def test_json_logs_are_an_object_a_line_with_the_job_in_each(processes):
    write("shop.py", "import logging, async_jobs; logging.basicConfig(level='INFO')")
    ids = queuety.batch(speak.job(f"line\n{n}", fails=n == 0) for n in range(8))
    output = processes.drain("--log-format", "json", "--concurrency", 8, app="shop,async_jobs")
    entries = [json.loads(line) for line in output.splitlines()]
    said = {it["job_id"]: it["message"] for it in entries if it.get("order") == 2**70}
    assert said == {job_id: f"line\n{n}" for n, job_id in enumerate(ids)}
    (burial,) = [it for it in entries if it["level"] == "ERROR"]
    assert (burial["job_id"], burial["job_name"]) == (ids[0], "async_jobs.speak")
    assert "raise PaymentDeclined" in burial["exception"]


def test_the_apps_own_log_format_can_use_the_job(processes):
    setup = "logging.basicConfig(level='INFO', format='<%(job_id)s %(job_name)s> %(message)s')"
    write("shop.py", f"import logging, async_jobs; {setup}")
    speak.dispatch("hello")
    assert "<1 async_jobs.speak> hello" in processes.drain(app="shop,async_jobs")


TRACED = """
    import asyncio, time, queuety
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export

    provider = TracerProvider()
    line = lambda span: span.to_json(indent=None) + "\\n"
    exporter = export.ConsoleSpanExporter(out=open("spans.jsonl", "a"), formatter=line)
    provider.add_span_processor(export.BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)

    @queuety.task
    async def parent():
        await child.dispatch()

    @queuety.task(timeout=0.2, max_attempts=1, failed=lambda error: None)
    def child():
        while True:
            pass

    if __name__ == "__main__":
        with trace.get_tracer("shop").start_as_current_span("request"):
            unsent = parent.dispatch()
        unsent.id()
"""


@pytest.mark.parametrize("slots", [1, 4])
def test_a_jobs_span_continues_the_trace_that_dispatched_it(processes, slots):
    write("shop.py", TRACED)
    processes.python("import runpy; runpy.run_module('shop', None, '__main__', True)").succeed()
    processes.drain("--concurrency", slots, app="shop")
    spans = {it["name"]: it for it in map(json.loads, Path("spans.jsonl").read_text().splitlines())}
    request, parent, child, hook = (
        spans[name] for name in ("request", "shop.parent", "shop.child", "queuety.failed")
    )
    assert len({it["context"]["trace_id"] for it in spans.values()}) == 1
    assert parent["parent_id"] == request["context"]["span_id"]
    assert child["parent_id"] == hook["parent_id"] == parent["context"]["span_id"]
    assert parent["attributes"]["messaging.message.id"] == "1"
    assert parent["attributes"]["messaging.operation.name"] == "process"
    assert child["attributes"]["error.type"].endswith(".TimeoutException")
    assert "error.type" not in parent["attributes"]
    assert child["status"] == {"status_code": "ERROR", "description": "TimeoutException"}
