"""`spend`, and the caps that it counts toward."""

from decimal import Decimal, localcontext

import output_jobs as jobs
import pytest
from output_jobs import first_time
from support.events import labels, note

import queuety
from queuety import current_job


@queuety.step
def ask(label, cost, fails_once=False):
    note("ask", label=label)
    current_job().spend(cost)
    if fails_once and first_time(label):
        raise RuntimeError
    return int(cost)


def test_past_the_cap_no_step_starts_until_it_is_raised(database, job):
    def code():
        try:
            return [ask(it, 50) for it in "abcd"]
        except Exception:
            ask("refund", 0)

    handle = job(code, max_spend=100)
    queuety.drain()
    record = handle.record()
    assert (record.status, record.spent, record.max_spend) == ("buried", 150, 100)
    assert record.error.startswith("BudgetExceeded: max_spend is 100, and the job has spent 150")
    handle.retry()
    queuety.drain()
    assert (handle.record().status, labels("ask")) == ("buried", [*"abc"])
    queuety.retry(handle, max_spend=150)
    queuety.drain()
    assert (handle.wait(0), labels("ask")) == ([50] * 4, [*"abcd"])
    assert (handle.record().spent, handle.record().max_spend) == (200, 150)


def test_what_a_failed_step_spent_stays_spent(database, job):
    handle = job(lambda: (ask("a", 5), ask("b", 7, fails_once=True)))
    queuety.drain()
    assert handle.record().spent == 19
    assert queuety.metrics()["step_jobs.run_code"].spent == 19


def test_a_replay_counts_nothing_twice(database, job, travel):
    def code():
        current_job().spend(1)
        ask("first", 0, fails_once=True)
        current_job().spend(ask("a", 10))
        queuety.sleep(60)
        current_job().spend(100)
        ask("b", 0, fails_once=True)
        current_job().spend(100)

    handle = job(code)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert (handle.record().status, handle.record().spent) == ("completed", 221)


def test_nor_does_a_retry_with_a_higher_cap(sqlite, job):
    handle = job(lambda: (current_job().spend(20), ask("a", 1)), max_spend=10)
    queuety.drain()
    handle.retry(max_spend=25)
    queuety.drain()
    assert (handle.record().status, handle.record().spent) == ("completed", 21)


def test_a_job_without_steps_pays_for_each_attempt_and_is_not_retried_past_its_cap(sqlite, job):
    handle = job(lambda: (current_job().spend(6), 1 / 0), max_spend=10, max_attempts=5)
    queuety.drain()
    assert (handle.record().spent, handle.record().failures[-1].type_name) == (12, "BudgetExceeded")


def test_a_job_without_steps_may_finish_past_its_cap_but_not_go_on_spending(sqlite, job):
    finishes = jobs.spends.with_options(max_spend=10).enqueue(11)
    loops = job(lambda: [current_job().spend(6) for _ in range(9)], max_spend=10)
    queuety.drain()
    assert (finishes.wait(0), loops.record().status, loops.record().spent) == (11, "buried", 18)


def test_work_after_the_last_step_is_paid_for_each_time_and_stops_at_the_cap(sqlite, job):
    handle = job(lambda: (ask("a", 0), current_job().spend(6), 1 / 0), max_spend=10, max_attempts=8)
    queuety.drain()
    assert (handle.record().spent, handle.record().failures[-1].type_name) == (18, "BudgetExceeded")
    loops = job(lambda: (ask("a", 0), [current_job().spend(6) for _ in range(9)]), max_spend=10)
    queuety.drain()
    assert (loops.record().status, loops.record().spent) == ("buried", 18)
    loops.retry(max_spend=60)
    queuety.drain()
    assert (loops.record().status, loops.record().spent) == ("completed", 54)


def test_the_apps_own_precision_rounds_nothing(sqlite, job):
    def code():
        with localcontext(prec=2):
            ask("a", 1249)
            ask("b", 1249)

    handle = job(code)
    queuety.drain()
    with localcontext(prec=2):
        assert handle.record().spent == queuety.metrics()["step_jobs.run_code"].spent == 2498


def test_fractions_add_up_exactly(sqlite, job):
    amounts = [0.1] * 9 + [Decimal("0.1"), 0]
    handle = job(
        lambda: [ask(str(at), it) and 0 for at, it in enumerate(amounts)] and 0, max_spend=1
    )
    queuety.drain()
    assert (handle.record().status, repr(handle.record().spent)) == ("completed", "1")


@pytest.mark.parametrize("units", [-1, "5", None, True, float("nan"), float("inf"), 10**16])
def test_a_bad_amount_is_refused(sqlite, job, units):
    handle = job(lambda: current_job().spend(units), max_attempts=1)
    queuety.drain()
    assert "OptionError: spend's units must be a number from 0" in handle.record().error


@queuety.task(max_spend=5)
def frugal():
    ask("a", 6)
    ask("b", 1)


def test_a_definitions_cap_holds_for_a_dispatcher_that_does_not_know_it(sqlite, processes):
    processes.python(f"import queuety; queuety.enqueue('{__name__}.frugal')").succeed()
    queuety.drain()
    record = queuety.get_job(1)
    assert (record.status, record.max_spend, labels("ask")) == ("buried", 5, ["a"])


@pytest.mark.parametrize(("attribute", "cap"), [(2.5, 2.5), ("a lot", None), (property(abs), None)])
def test_a_job_class_can_have_its_cap_as_an_attribute(sqlite, attribute, cap):
    members = {"job_name": f"capped at {attribute}", "handle": lambda self: 0}
    handle = type("Capped", (queuety.Job,), members | {"max_spend": attribute}).enqueue()
    assert handle.record().max_spend == cap


def test_gathered_children_count_once_even_when_they_are_purged(database, job):
    def code():
        child = queuety.spawn(jobs.spends.job(100))
        queuety.spawn(jobs.spends.job(5000))
        queuety.wait_for_signal("go")
        items = [child, child, jobs.gathers.job([10, 20]), jobs.spends.job(7, fails=True)]
        queuety.gather(items, return_exceptions=True)
        queuety.gather([child])
        queuety.spawn(jobs.spends.job(0))

    handle = job(code, max_spend=137)
    queuety.drain()
    queuety.purge(0)
    handle.signal("go")
    queuety.drain()
    assert (handle.record().status, handle.record().spent) == ("buried", 138)
    assert "BudgetExceeded" in handle.record().error
    handle.retry(max_spend=138)
    queuety.drain()
    assert (handle.record().status, handle.record().spent) == ("completed", 138)
    assert queuety.metrics()["output_jobs.gathers"].spent == 1


def test_a_retried_child_adds_only_what_it_spends_anew(database, job):
    handle = job(lambda: queuety.gather([jobs.spends.job(7, fails=True)]), max_attempts=1)
    queuety.drain()
    handle.retry()
    queuety.drain()
    assert handle.record().spent == 14
