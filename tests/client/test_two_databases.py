"""An id is never used in another database than its own, where it would be something else's."""

import asyncio

import pytest
from composed_jobs import a
from sample_jobs import nothing

import queuety
from queuety import DispatchError, OptionError, aio
from queuety.testing import eager


@pytest.fixture
def other(sqlite):
    with queuety.Queuety("sqlite:///other.db") as client:
        yield client


def start_a_run():
    return queuety.find_workflow(queuety.workflow("w").then(a).wait_for_signal("ok").dispatch())


@queuety.task
def cancels_its_own_dispatch():
    return queuety.cancel(queuety.enqueue(nothing.job()))


def test_a_job_that_another_client_drains_acts_on_that_clients_database(other):
    queuety.batch([nothing.job()] * 2)
    job_id = other.enqueue(cancels_its_own_dispatch.job())
    other.drain()
    assert (other.wait(job_id), other.stats()["cancelled"]) == (True, 1)
    assert queuety.stats()["pending"] == 2


def test_a_pending_job_keeps_its_database(other):
    async def follow_in_a_coroutine():
        await nothing.dispatch().after(other.dispatch(nothing.job()))

    own, foreign = nothing.enqueue(), other.dispatch(nothing.job())
    assert foreign.id() == own.id
    for follow in (lambda: nothing.dispatch().after(foreign), follow_in_a_coroutine):
        with pytest.raises(OptionError, match="is in another database"):
            asyncio.run(follow())
    assert queuety.cancel(foreign) and other.get_job(own.id).status == "cancelled"
    assert [it.status for it in queuety.list_jobs()] == ["pending"]


def test_a_run_keeps_its_database(sqlite):
    first = start_a_run()
    queuety.configure("sqlite:///second.db")
    assert start_a_run().id == first.id
    assert first.signal("ok") and first.cancel()
    assert queuety.find_workflow(first.id).status == "running"


def test_a_run_never_crosses_between_a_fake_and_the_real_queue(sqlite):
    real = start_a_run()
    with eager():
        faked = start_a_run()
        with pytest.raises(DispatchError, match="this run was not dispatched inside the fake"):
            real.cancel()
    with pytest.raises(DispatchError, match="a fake, which has ended"):
        faked.cancel()
    assert queuety.find_workflow(real.id).status == "running"


def test_nor_does_a_batch_or_an_async_signal(sqlite):
    job, batch = nothing.enqueue(), queuety.create_batch([nothing.job()]).dispatch()
    with queuety.fake() as fake:
        queuety.create_batch([nothing.job()]).dispatch()
        for act in (batch.cancel, lambda: asyncio.run(aio.signal(job, "go"))):
            with pytest.raises(DispatchError, match="not dispatched inside the fake"):
                act()
        assert not fake.signals() and not fake.batches()[0].is_cancelled
