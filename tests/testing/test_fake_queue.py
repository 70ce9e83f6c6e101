import threading
from pathlib import Path

import pytest
from composed_jobs import Then
from sample_jobs import Fail, greet, record

import queuety
from queuety import Job, OptionError, PayloadError


def test_it_records_every_way_of_dispatching_with_no_database(fake):
    Fail.dispatch(1).delay(5)
    queuety.enqueue(Fail(2))
    queuety.batch([Fail(3)])
    queuety.Queuety("sqlite:///other.db").dispatch(Fail(4))
    thread = threading.Thread(target=Fail.dispatch, args=[5])
    thread.start()
    thread.join()
    unsent = Fail.dispatch(6)
    assert fake.pushed(Fail) == [Fail(number) for number in range(1, 7)]
    assert unsent.id() == 6
    assert list(Path().iterdir()) == []


def test_where_gets_the_instance_or_the_payload(fake):
    payload = {"name": "you"}
    queuety.enqueue("greet", payload)
    payload["name"] = "changed afterwards"
    record.dispatch("a")
    Fail.dispatch(2)
    fake.assert_pushed("greet", where=lambda payload: payload["name"] == "you")
    fake.assert_pushed(greet)
    fake.assert_pushed(record, where=lambda job: job.label == "a")
    fake.assert_pushed(Fail(2))
    fake.assert_not_pushed(Fail(3))
    fake.assert_pushed_times(Fail, 1)


@pytest.mark.parametrize(
    "assertion",
    [
        lambda fake: fake.assert_pushed(Fail),
        lambda fake: fake.assert_pushed(record, where=lambda job: job.label == "b"),
        lambda fake: fake.assert_pushed_times(record, 2),
        lambda fake: fake.assert_not_pushed(record),
        lambda fake: fake.assert_nothing_pushed(),
        lambda fake: fake.assert_chained([record]),
    ],
)
def test_a_failure_shows_what_was_pushed(fake, assertion):
    record.dispatch("a")
    with pytest.raises(AssertionError, match=r'record \{"label":"a"\} on default'):
        assertion(fake)


def test_assert_chained_minds_the_order(fake):
    Fail.with_chain([record.job("b"), {"handler": "greet"}]).dispatch(1)
    fake.assert_chained([Fail(1), record, "greet"])
    with pytest.raises(AssertionError):
        fake.assert_chained([record, Fail, "greet"])


def test_it_validates_as_usual(fake):
    with pytest.raises(PayloadError):
        Fail.dispatch("many")
    with pytest.raises(OptionError):
        queuety.enqueue(Fail(), delay=-1)
    fake.assert_nothing_pushed()
    assert record.dispatch("a").unique().id() == record.dispatch("a").unique().id()


def test_it_accepts_a_local_class(fake):
    class Local(Job):
        def handle(self): ...

    Local.dispatch()
    fake.assert_pushed(Local)


def test_a_builder_keeps_the_sink_that_it_was_made_with(sqlite):
    before = record.dispatch("real")
    with queuety.fake() as fake:
        inside = record.dispatch("fake")
    assert before.id() == inside.id() == 1
    assert [job.label for job in fake.pushed(record)] == ["fake"]
    assert [job.payload["label"] for job in queuety.list_jobs()] == ["real"]


def test_assert_chained_takes_the_items_that_chain_took(fake):
    items = [record.with_options(queue="own").job(1), Fail(2)]
    queuety.chain(items).dispatch()
    fake.assert_chained(items)


def test_it_records_batches(fake):
    batch = queuety.create_batch([record.job(1)]).name("import").then(Then).dispatch()
    fake.assert_batched("import", where=lambda it: it.jobs == [record.job(1)])
    fake.assert_pushed(record)
    assert (batch.cancel(), fake.batches()[0].is_cancelled) == (True, True)
    assert (queuety.stats()["cancelled"], queuety.drain()) == (1, 0)
    assert fake.batches()[0].then == ["composed_jobs.Then"]
    with pytest.raises(AssertionError, match=r"no batch export. Recorded:\n.*name='import'"):
        fake.assert_batched("export")


def test_it_records_workflows_and_signals(fake):
    flow = (
        queuety.workflow("order").then(lambda state: None, name="local").wait_for_signal("approved")
    )
    assert {flow.idempotency_key(7).dispatch({"order": 7}) for _ in range(2)} == {1}
    queuety.signal(1, "approved", {"by": "finance"})
    fake.assert_workflow_dispatched("order", where=lambda run: run.state == {"order": 7})
    fake.assert_signalled(
        "approved", where=lambda it: (it.run_id, it.data) == (1, {"by": "finance"})
    )
    assert [run.steps for run in fake.workflows()] == [["local", "approved"]]
    with pytest.raises(AssertionError, match="no workflow order matching the condition"):
        fake.assert_workflow_dispatched("order", where=lambda run: not run.state)
    with pytest.raises(AssertionError, match="no signal refused"):
        fake.assert_signalled("refused")
    with pytest.raises(AssertionError, match="something was dispatched"):
        fake.assert_nothing_pushed()


def test_it_records_schedules_and_keeps_its_own_from_workers():
    queuety.schedule(record.job("declared"), cron="0 3 * * *", tz="Europe/Vilnius")
    with queuety.fake() as fake:
        queuety.schedule("report", {"n": 1}, every=60)
    fake.assert_scheduled(record, where=lambda it: it.tz == "Europe/Vilnius")
    fake.assert_scheduled("report", where=lambda it: (it.every, it.payload) == (60, {"n": 1}))
    with queuety.fake() as later, pytest.raises(AssertionError, match="no schedule report"):
        later.assert_scheduled("report")
