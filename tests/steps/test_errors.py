"""A step's exceptions: which are saved, how they come back, and retrying the step alone."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from http import HTTPStatus
from types import SimpleNamespace

import pydantic
import pytest
from django.core.exceptions import ValidationError as DjangoValidationError
from step_jobs import async_work, work
from support.events import events, labels, note

import queuety
from queuety.durable.running import Running


def fail_once(label):
    note("tried", label=label)
    if len(events("tried", label=label)) == 1:
        raise OSError("down")
    return label


flaky = queuety.step(name="flaky")(fail_once)
flaky_by_key = queuety.step(name="flaky_by_key", key=lambda label: label)(fail_once)


def test_an_error_that_escapes_fails_the_attempt_and_the_step_runs_again(job, database):
    handle = job(lambda: [work("a"), flaky("b")])
    queuety.drain()
    assert handle.wait(0) == ["a", "b"]
    assert (labels("work"), labels("tried")) == (["a"], ["b", "b"])
    assert [it.status for it in handle.steps()] == ["completed", "completed"]
    traceback = handle.record().failures[0].traceback
    assert "in fail_once" in traceback and "durable" not in traceback


@pytest.mark.timeout(30)
def test_ctrl_c_just_as_a_step_ends_stops_drain(job, sqlite, monkeypatch):
    def interrupt(running, operation):
        monkeypatch.setattr(Running, "remove", remove)
        raise KeyboardInterrupt

    remove = Running.remove
    monkeypatch.setattr(Running, "remove", interrupt)
    job(lambda: work("a"))
    with pytest.raises(KeyboardInterrupt):
        queuety.drain()


def test_a_caught_error_is_raised_again_so_that_a_replay_takes_the_same_path(job, travel):
    def code():
        try:
            path = flaky("charge")
        except OSError:
            path = work("refund")
        queuety.sleep(60)
        return path

    handle = job(code)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert (handle.wait(0), labels("tried")) == ("refund", ["charge"])
    assert [(it.name, it.error) for it in handle.steps()][:2] == [
        ("flaky", "OSError: down"),
        ("work", None),
    ]


def test_a_caught_error_is_not_saved_if_nothing_else_is(job, sqlite):
    def code():
        try:
            return flaky("charge")
        except OSError:
            raise ValueError from None

    handle = job(code)
    queuety.drain()
    assert handle.wait(0) == "charge"


class DeclinedError(Exception):
    def __init__(self, code, *, response):
        super().__init__(f"declined with {code}")
        self.code, self.response = code, response


class Amount(pydantic.BaseModel):
    cents: int


def invalid_amount():
    with pytest.raises(pydantic.ValidationError) as caught:
        Amount(cents="many")
    return caught.value


def with_a_cause():
    (error := LookupError()).__cause__ = KeyError("first")
    return error


def of_a_local_class():
    class LocalError(LookupError):
        pass

    return LocalError("gone")


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("error", "is_alike"),
    [
        (KeyError("a"), lambda it: type(it) is KeyError and it.args == ("a",)),
        (
            FileNotFoundError(2, "No file", "a.csv"),
            lambda it: (it.errno, it.filename) == (2, "a.csv"),
        ),
        (
            DeclinedError("no_funds", response=SimpleNamespace(status_code=402, token="secret")),
            lambda it: (
                (type(it), str(it), it.code, vars(it.response))
                == (DeclinedError, "declined with no_funds", "no_funds", {"status_code": 402})
            ),
        ),
        (
            invalid_amount(),
            lambda it: (
                [(e["type"], e["loc"]) for e in it.errors()] == [("int_parsing", ("cents",))]
            ),
        ),
        (
            DeclinedError(HTTPStatus.GONE, response=(Decimal("1.50"), {date.min: None}, b"\xff")),
            lambda it: (
                it.code is HTTPStatus.GONE
                and it.response == (Decimal("1.50"), {date.min: None}, b"\xff")
            ),
        ),
        (
            DjangoValidationError({"age": DjangoValidationError("Over %(n)s", "max", {"n": 9})}),
            lambda it: (
                it.error_dict["age"][0].error_list[0].code == "max"
                and it.message_dict == {"age": ["Over 9"]}
            ),
        ),
        (with_a_cause(), lambda it: it.__cause__.args == ("first",)),
        (DeclinedError(1, response=[*range(10**5)]), lambda it: not hasattr(it.response, "pop")),
        (of_a_local_class(), lambda it: type(it) is LookupError and str(it) == "gone"),
        (ExceptionGroup("both", [KeyError(1)]), lambda it: type(it.exceptions[0]) is KeyError),
        (ValueError("a\0\ud800"), lambda it: type(it) is ValueError),
        (StopIteration(3), lambda it: type(it) is StopIteration and it.value == 3),
    ],
    ids=lambda it: type(it).__name__,
)
def test_a_replay_raises_the_errors_own_class(job, travel, error, is_alike):
    caught = []

    @queuety.step
    def fails():
        raise error

    def code():
        try:
            fails()
        except Exception as raised:
            caught.append(raised)
        queuety.sleep(60)

    job(code)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert caught[0] is error
    assert caught[1] is not error and is_alike(caught[1])


@pytest.mark.parametrize("error", [queuety.RetryJob(), queuety.DeferJob(5), queuety.Throttled(5)])
@pytest.mark.engines("sqlite")
def test_control_flow_is_never_a_steps_answer(job, travel, error):
    @queuety.step(max_attempts=3, backoff=0)
    def asks():
        note("asked")
        raise error

    def code():
        with pytest.raises(type(error)):
            asks()
        queuety.sleep(60)

    handle = job(code)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert (len(events("asked")), [it.name for it in handle.steps()]) == (2, ["sleep"])


def test_a_step_is_retried_by_waiting_and_spends_no_attempt(job, travel):
    @queuety.step(name="charge", max_attempts=3, backoff=[10, 100])
    def charge():
        note("tried", label=queuety.current_job().step_id)
        raise OSError("down")

    def code():
        try:
            charge()
        except OSError:
            return "gave up"

    handle = job(code, max_attempts=1)
    for seconds, tries in ((0, 1), (9, 1), (2, 2), (99, 2)):
        travel(seconds)
        queuety.drain()
        assert len(events("tried")) == tries
        assert handle.record().waiting_for.startswith("the next try of the step charge, at ")
    assert [(it.status, it.error) for it in handle.steps()] == [("waiting", "OSError: down")]
    travel(2)
    queuety.drain()
    assert (handle.wait(0), len(events("tried")), len(set(labels("tried")))) == ("gave up", 3, 1)


def test_a_step_that_never_succeeds_cannot_keep_its_job_alive(job, sqlite):
    fails = queuety.step(max_attempts=3, backoff=0)(lambda: note("tried") or 1 / 0)
    handle = job(fails, max_attempts=2)
    queuety.drain()
    assert (handle.record().status, len(events("tried"))) == ("buried", 4)


def test_a_key_that_has_failed_can_be_tried_again_in_a_loop(job, travel):
    def code():
        while True:
            try:
                return flaky_by_key("a")
            except OSError:
                queuety.sleep(60)

    handle = job(code)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert handle.wait(0) == "a"
    assert [it.name for it in handle.steps()] == ["flaky_by_key[a]", "sleep", "flaky_by_key[a]#2"]


@queuety.step
async def async_flaky(label):
    return fail_once(label)


def test_steps_beside_a_failed_one_are_saved_and_do_not_make_its_error_final(job, database):
    async def branch():
        await async_work("b1")
        await async_work("b2", 0.1)

    async def code():
        return await asyncio.gather(async_flaky("a"), branch(), async_work("c", 0.2))

    handle = job(code)
    queuety.drain()
    assert handle.wait(0) == ["a", None, "c"]
    assert sorted(labels("work")) == ["b1", "b2", "c"]


def test_nor_does_a_wait_beside_it(job, sqlite):
    async def code():
        return await asyncio.gather(async_flaky("a"), queuety.aio.wait_for_signal("go"))

    handle = job(code)
    queuety.drain()
    assert labels("tried") == ["a", "a"]
    assert handle.record().waiting_for == "the signal go"


def test_nor_do_the_other_items_of_a_thread_pool(job, sqlite):
    @queuety.step(key=lambda number: number)
    def item(number):
        time.sleep(0.01)
        return fail_once(number) if number == 0 else work(number)

    def code():
        with ThreadPoolExecutor(2) as pool:
            return [it.result() for it in [pool.submit(item, it) for it in range(6)]]

    handle = job(code)
    queuety.drain()
    assert (handle.wait(0), sorted(labels("work"))) == ([*range(6)], [1, 2, 3, 4, 5])


def test_an_error_is_final_once_its_handler_has_saved_steps_in_other_tasks(job, sqlite):
    async def code():
        try:
            await asyncio.wait_for(async_flaky("charge"), 5)
        except OSError:
            await asyncio.gather(async_work("undo a"), async_work("undo b"))
            raise

    handle = job(code)
    queuety.drain()
    assert (handle.record().status, labels("tried")) == ("buried", ["charge"])
    assert "fork the job from async_flaky" in handle.record().failures[-1].traceback


def test_after_a_cancellation_nothing_is_saved_and_no_step_starts(job, database):
    @queuety.step
    def cancels():
        handle.cancel()

    def code():
        try:
            cancels()
        finally:
            work("after")

    handle = job(code)
    queuety.drain()
    assert (handle.record().status, handle.steps(), labels("work")) == ("cancelled", [], [])
