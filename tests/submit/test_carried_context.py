"""Metadata, and the context that travels from a dispatch to its job."""

import json
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from uuid import UUID, uuid4

import pytest
from support.events import events
from support.processes import write

import queuety
from queuety.submit.carried_context import carriers

tenant = ContextVar("tenant", default=None)
seen = []


@queuety.task(max_attempts=1, failed=lambda error: look("hook"))
def look(label: str = "job", fails: bool = False) -> None:
    seen.append((label, tenant.get(), queuety.current_job().metadata))
    assert not fails


def step(state):
    look("step")


def callback(batch):
    look("callback")


@pytest.fixture(autouse=True)
def nothing_seen():
    seen.clear()


def as_tenant(value, call, *args, **kwargs):
    context = copy_context()
    context.run(tenant.set, value)
    return context.run(call, *args, **kwargs)


def test_metadata_is_read_and_shown_but_is_no_part_of_uniqueness(database, cli, web):
    first = queuety.enqueue(look.job(fails=True), unique=True, metadata={"request": "<é>"})
    assert look.dispatch(fails=True).unique().metadata({"request": 2}).id() == first
    other = int(cli("dispatch", f"{__name__}.look", "--metadata", '{"by": "cli"}').out)
    assert queuety.get_job(first).metadata == {"request": "<é>"}
    assert json.loads(cli("inspect", other, "--format=json").out)["metadata"] == {"by": "cli"}
    assert '"request": "<é>"' in web.page(f"/jobs/{first}").text
    look.enqueue()
    queuety.drain()
    assert [it[2] for it in seen] == [{"request": "<é>"}] * 2 + [{"by": "cli"}, {}]


@pytest.mark.parametrize(
    ("metadata", "problem"),
    [(["a"], "a dict"), ({"a": "x" * 5000}, "4,096 bytes"), ({"a": object()}, "plain JSON")],
)
def test_bad_metadata_is_refused(sqlite, metadata, problem):
    with pytest.raises(queuety.OptionError, match=problem):
        queuety.enqueue(look.job(), metadata=metadata)


def test_metadata_takes_a_subclass_of_int(sqlite):
    job_id = queuety.enqueue(look.job(), metadata={"id": type("Id", (int,), {})(7), "on": True})
    assert repr(queuety.get_job(job_id).metadata) == "{'id': 7, 'on': True}"


def test_a_variable_reaches_hooks_steps_and_callbacks(database):
    def dispatch():
        look.enqueue(fails=True)
        queuety.workflow("flow").then(step).dispatch()
        queuety.create_batch([look.job("member")]).then(callback).dispatch()
        return look.dispatch("sent later")

    queuety.carry(tenant)
    as_tenant("acme", dispatch).id()
    look.enqueue("none")
    queuety.drain()
    labels = ["job", "hook", "step", "member", "callback", "sent later"]
    assert {it[0]: it[1] for it in seen} == dict.fromkeys(labels, "acme") | {"none": None}


def test_a_value_keeps_its_type_and_can_be_part_of_unique_keys(sqlite):
    ids = uuid4(), uuid4()
    queuety.carry(tenant)
    with pytest.raises(queuety.PayloadError, match="hint="):
        as_tenant(ids[0], look.enqueue)
    queuety.carry(tenant, hint=UUID, in_unique_keys=True)
    jobs = [as_tenant(it, queuety.enqueue, look.job(), unique=True) for it in (*ids, ids[0])]
    assert jobs[0] == jobs[2] != jobs[1]
    queuety.drain()
    assert [it[1] for it in seen] == [*ids]


def test_drain_does_not_lend_its_own_value_and_none_is_a_value(sqlite):
    region = ContextVar("region", default="eu")
    queuety.register("region", lambda payload: seen.append((region.get(), tenant.get())))
    queuety.carry(tenant)
    queuety.carry(region)
    region.set(None)
    queuety.enqueue("region")
    as_tenant("beta", queuety.drain)
    assert seen == [(None, None)]
    with pytest.raises(queuety.DefinitionError, match="two carried values"):
        queuety.carry(ContextVar("region"))


def test_a_job_never_runs_without_its_context(sqlite):
    queuety.carry(tenant)
    job = as_tenant("acme", look.enqueue)
    carriers.clear()
    queuety.drain()
    record = queuety.get_job(job)
    assert (seen, record.status, record.attempts) == ([], "pending", 0)
    assert "carries 'tenant'" in record.error


def test_a_restore_can_fail_a_job_but_cannot_hide_a_failure(sqlite):
    @contextmanager
    def restore(value):
        if value == "gone":
            raise LookupError("no such tenant")
        with suppress(Exception):
            yield

    queuety.carry("tenant", tenant.get, restore)
    failing, gone = look.enqueue(fails=True), as_tenant("gone", look.enqueue)
    queuety.drain()
    assert queuety.get_job(failing).status == queuety.get_job(gone).status == "buried"
    assert "no such tenant" in queuety.get_job(gone).error


SHOP = """
    import asyncio, contextvars, queuety
    from support.events import note

    tenant = contextvars.ContextVar("tenant")
    queuety.carry(tenant)

    @queuety.task
    async def parent(expected: str | None):
        await asyncio.sleep(0.01)
        await child.dispatch(expected)

    @queuety.task
    def child(expected: str | None):
        note("ran", is_right=tenant.get(None) == expected)
"""
DISPATCH = """
    import shop
    shop.parent.enqueue(None)
    for n in range(20):
        shop.tenant.set(f"t{n}")
        shop.parent.enqueue(f"t{n}")
"""


@pytest.mark.parametrize("slots", [1, 8])
def test_workers_hand_it_on_and_keep_jobs_apart(sqlite, processes, slots):
    write("shop.py", SHOP)
    processes.python(DISPATCH).succeed()
    processes.drain("--concurrency", slots, app="shop")
    assert [it["is_right"] for it in events("ran")] == [True] * 21
