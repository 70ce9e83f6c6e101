"""Changes to a waiting job's code that could repeat its work, or lose it."""

import time
from datetime import datetime, timedelta, timezone

import pytest
from step_jobs import plain, print_label, work
from support.events import labels

import queuety
from queuety.durable.step_definition import defined_names

pytestmark = pytest.mark.engines("sqlite")


@pytest.fixture
def changed(job, travel):
    """Run the first code up to a sleep, and then the second."""

    def run(before, after, removed=None):
        handle = job(lambda: [before(), queuety.sleep(60)][0])
        queuety.drain()
        defined_names.discard(removed)
        job.deploy(lambda: [after(), queuety.sleep(60)][0])
        travel(61)
        queuety.drain()
        return handle

    return run


def test_a_retry_by_hand_goes_on_with_the_result_that_other_arguments_gave(changed):
    charge = queuety.step(name="charge")(lambda at: work("paid"))
    handle = changed(lambda: charge(time.time()), lambda: charge(time.time()))
    assert "Retry the job to go on with the saved result" in handle.record().error
    handle.retry()
    queuety.drain()
    assert [handle.wait(0)] == labels("work") == ["paid"]


def test_a_step_that_is_renamed_and_moved_does_not_run_again_unasked(changed):
    charge, pay = (queuety.step(name=it)(lambda order: work("paid")) for it in ("charge", "pay"))
    handle = changed(lambda: [work("log"), charge(7)], lambda: [pay(7), work("log")], "charge")
    assert "pay has the arguments with which charge was saved" in handle.record().error
    assert labels("work") == ["log", "paid"]


def test_a_later_step_may_have_the_arguments_of_a_removed_one(job, travel):
    gone, ship = (queuety.step(name=it)(lambda order: order) for it in ("gone", "ship"))
    handle = job(lambda: [gone(7), queuety.sleep(60)])
    queuety.drain()
    defined_names.remove("gone")
    job.deploy(lambda: [queuety.sleep(60), ship(7)])
    travel(61)
    queuety.drain()
    assert handle.wait(0) == [None, 7]


def send_in(module):
    def send(order):
        return work(module)

    send.__module__ = module
    return queuety.step(send)


def test_a_step_does_not_take_the_result_of_its_namesake_in_another_module(changed):
    mail, sms = send_in("mail"), send_in("sms")
    handle = changed(lambda: mail(7), lambda: [sms(7), mail(7)])
    assert "saved by the step in mail, and is now the one in sms" in handle.record().error
    assert labels("work") == ["mail"]


def test_a_job_that_is_put_first_in_a_gather_does_not_repeat_the_others(changed):
    handle = changed(
        lambda: queuety.gather([plain.job("pay")]),
        lambda: queuety.gather([print_label.job(1), plain.job("pay")]),
    )
    assert "has jobs that gather:plain has already spawned" in handle.record().error
    assert (labels("plain"), labels("child")) == (["pay"], [])


@queuety.task
def encode(n):
    return "encoded"


@queuety.task
def scan(n):
    return "scanned"


@queuety.task(aliases=[f"{__name__}.before_renaming"])
def renamed(n):
    return "renamed"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([encode], [scan]),
        ([encode, scan], [scan, encode]),
        ([encode, scan, scan], [encode, scan, encode]),
    ],
)
def test_a_gather_never_gives_one_job_the_result_of_another(changed, before, after):
    def code(tasks):
        return lambda: queuety.gather([plain.job("first"), *(it.job(1) for it in tasks)])

    handle = changed(code(before), code(after))
    assert handle.record().error.startswith("ReplayError: gather:plain was saved with")
    handle.retry()
    queuety.drain()
    assert handle.record().status == "buried"


def test_a_later_job_of_a_gather_may_be_renamed_with_an_alias(changed, monkeypatch):
    def code():
        return queuety.gather([plain.job("first"), renamed.job(1)])[1]

    def under_its_old_name():
        with monkeypatch.context() as patch:
            patch.setattr(renamed.__queuety__, "name", f"{__name__}.before_renaming")
            return code()

    assert changed(under_its_old_name, code).wait(0) == "renamed"


def test_a_step_takes_the_last_time_in_any_zone(job):
    never = datetime.max.replace(tzinfo=timezone(timedelta(hours=-5)))
    handle = job(lambda: queuety.step(name="keep")(lambda until: until.year)(never))
    queuety.drain()
    assert handle.wait(0) == 9999


def test_no_retry_gives_a_gather_the_results_of_fewer_jobs(changed):
    handle = changed(
        lambda: queuety.gather([plain.job("a")]),
        lambda: queuety.gather([plain.job("a"), plain.job("b")]),
    )
    handle.retry()
    queuety.drain()
    assert (handle.record().status, labels("plain")) == ("buried", ["a"])


def test_a_dispatch_that_is_added_above_another_is_sent_and_the_other_is_not_repeated(job, travel):
    def code(*names):
        return lambda: [*(plain.enqueue(it).id for it in names), *map(queuety.sleep, (60, 60))]

    handle = job(code("customer"))
    queuety.drain()
    job.deploy(code("ops", "customer"))
    for _ in range(2):
        travel(61)
        queuety.drain()
    assert (handle.wait(0), labels("plain")) == ([3, 2, None, None], ["customer", "ops"])


@pytest.mark.parametrize("was_answered", [True, False])
def test_a_wait_may_gain_a_name(job, was_answered):
    def code(*names):
        return lambda: [queuety.wait_for_signal(*it).data for it in (names, ["approved"])]

    handle = job(code("approved"))
    if was_answered:
        handle.signal("approved", 1)
    queuety.drain()
    job.deploy(code("approved", "rejected"))
    for number in (2,) if was_answered else (1, 2):
        assert handle.record().status == "pending"
        handle.signal("approved", number)
        queuety.drain()
    assert handle.wait(0) == [1, 2]
