"""What a step saves, what it is known by, and what a replay makes of it."""

import asyncio
import contextlib
import functools
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pydantic
import pytest
from sqlalchemy import orm
from step_jobs import Label, async_work, keyed, many_steps, plain, work
from support.events import events, labels, note

import queuety
from queuety.durable import matching
from queuety.durable.step_definition import defined_names


def names(handle):
    return [it.name for it in handle.steps()]


def replayed(handle, travel):
    """Run a job to its sleep, and then on from there."""
    queuety.drain()
    assert handle.record().status == "pending", handle.record().error
    travel(61)
    queuety.drain()
    return handle.record()


def test_saved_steps_return_their_results_without_running(job, database):
    def code():
        found = [work("a"), work("b")]
        if not events("failed"):
            note("failed")
            raise OSError
        return found

    handle = job(code)
    queuety.drain()
    assert handle.wait(0) == labels("work") == ["a", "b"]
    assert [(it.name, it.status, it.result) for it in handle.steps()] == [
        ("work", "completed", "a"),
        ("work#2", "completed", "b"),
    ]


def test_a_result_is_stored_before_the_call_returns(job, database):
    handle = job(lambda: [work("a"), database.count("queuety_checkpoints")])
    queuety.drain()
    assert handle.wait(0) == ["a", 1]


@queuety.task
def calls_work():
    return work("sync")


def test_a_step_is_a_plain_call_outside_a_job_in_a_step_and_under_dispatch_sync(job, sqlite):
    @queuety.step(name="outer")
    def outer():
        return work("inner")

    assert work(1) == 1
    assert queuety.dispatch_sync(calls_work.job()) == "sync"
    handle = job(lambda: [outer(), queuety.dispatch_sync(calls_work.job())])
    queuety.drain()
    assert handle.wait(0) == ["inner", "sync"]
    assert names(handle) == ["outer"]
    assert [it["step_id"] is None for it in events("work")] == [True, True, False, True]


class Mailer:
    @queuety.step
    def send(self, to):
        return work(to)

    @classmethod
    @queuety.step
    def of_class(cls):
        return cls.__name__

    @queuety.step
    @staticmethod
    def static():
        return "static"


def test_methods_are_steps(job, sqlite):
    mailer = Mailer()
    handle = job(lambda: [mailer.send("a"), mailer.send("b"), Mailer.of_class(), mailer.static()])
    queuety.drain()
    assert handle.wait(0) == ["a", "b", "Mailer", "static"]
    assert names(handle) == ["Mailer.send", "Mailer.send#2", "Mailer.of_class", "Mailer.static"]


class Receipt(pydantic.BaseModel):
    total: Decimal
    at: datetime
    labels: tuple[Label, ...]


@pytest.mark.engines("sqlite")
def test_a_result_is_rebuilt_from_its_hint_on_the_first_run_too(job, travel):
    made = Receipt(
        total="1.50", at=datetime(2026, 1, 1, tzinfo=ZoneInfo("Europe/Oslo")), labels=[Label(1)]
    )
    seen = []

    @queuety.step
    def charge() -> Receipt:
        return made

    @queuety.step
    def unhinted():
        return (1, 2)

    def code():
        seen.append((charge(), unhinted()))
        queuety.sleep(60)

    assert replayed(job(code), travel).status == "completed"
    assert seen == [(made, [1, 2])] * 2
    assert seen[0][0] is not made
    assert seen[1][0].at.tzinfo == ZoneInfo("Europe/Oslo")


def test_a_result_that_cannot_be_stored_buries_the_job_even_if_it_is_caught(job, sqlite):
    @queuety.step(name="fetch")
    def fetch() -> dict:
        return {"socket": object()}

    def code():
        try:
            fetch()
        except Exception:
            work("refund")

    handle = job(code)
    queuety.drain()
    record = handle.record()
    assert (record.status, record.attempts) == ("buried", 1)
    assert record.error.startswith("PayloadError: the step fetch: field result['socket']")
    assert not labels("work") and not handle.steps()


def test_a_result_may_be_as_large_as_a_payload_and_no_larger(job, database):
    queuety.configure(max_payload_bytes=100_000)

    @queuety.step(name="text")
    def text(size: int) -> str:
        return "x" * size

    handle = job(lambda: [len(text(99_998)), text(100_000)])
    queuety.drain()
    assert "max_payload_bytes is 100,000" in handle.record().error
    assert names(handle) == ["text"]


def test_step_id_is_the_same_for_each_run_of_a_step_and_for_no_other(job, database):
    @queuety.step
    def flaky():
        note("id", label=queuety.current_job().step_id)
        if len(events("id")) == 1:
            raise OSError

    def code():
        flaky(), flaky()
        assert queuety.current_job().step_id is None

    handles = [job(code), job(code)]
    queuety.drain()
    assert [it.record().status for it in handles] == ["completed"] * 2
    assert (len(labels("id")), len(set(labels("id")))) == (5, 4)


def test_adding_moving_and_removing_steps_strands_no_job(job, travel):
    a, b, c, gone = (
        queuety.step(name=it)(lambda it=it: work(it)) for it in ("a", "b", "c", "gone")
    )
    handle = job(lambda: [a(), gone(), b(), queuety.sleep(60)])
    queuety.drain()
    defined_names.remove("gone")
    job.deploy(lambda: [c(), b(), a(), queuety.sleep(60), work("last")])
    travel(61)
    queuety.drain()
    assert handle.wait(0) == ["c", "b", "a", None, "last"]
    assert labels("work") == ["a", "gone", "b", "c", "last"]


def test_a_step_that_follows_a_wait_does_not_stand_where_a_removed_one_did(job, travel):
    gone = queuety.step(name="gone")(lambda: 1)
    handle = job(lambda: [gone(), queuety.sleep(60)])
    queuety.drain()
    defined_names.remove("gone")
    job.deploy(lambda: [queuety.sleep(60), work("last")])
    travel(61)
    queuety.drain()
    assert handle.wait(0) == [None, "last"]


@pytest.fixture
def renamed(job, travel):
    """A job has saved two calls of `charge`. The function deploys it under another name."""

    def deploy(**options):
        step = queuety.step(**options)(lambda number: work(f"paid {number}"))
        job.deploy(lambda: [work("first"), step(1), step(2), queuety.sleep(60)])

    handle = job(None)
    deploy(name="charge")
    queuety.drain()
    defined_names.remove("charge")
    travel(61)
    return handle, deploy


def test_a_renamed_step_buries_the_job_and_a_retry_by_hand_runs_it(renamed):
    handle, deploy = renamed
    deploy(name="pay")
    queuety.drain()
    assert handle.record().status == "buried"
    assert handle.record().error.startswith("ReplayError: the new step pay stands where charge was")
    assert labels("work") == ["first", "paid 1", "paid 2"]
    handle.retry()
    queuety.drain()
    assert handle.record().status == "completed"
    assert labels("work")[3:] == ["paid 1", "paid 2"]


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("was_buried", [False, True])
def test_an_alias_accepts_the_old_name(renamed, was_buried):
    handle, deploy = renamed
    if was_buried:
        deploy(name="pay")
        queuety.drain()
        handle.retry()
    deploy(name="pay", aliases=["charge"])
    queuety.drain()
    assert handle.wait(0) == ["first", "paid 1", "paid 2", None]
    assert len(labels("work")) == 3


@pytest.mark.engines("sqlite")
def test_a_rename_is_noticed_behind_a_step_that_an_earlier_deploy_inserted(job, travel):
    charge, pay = (queuety.step(name=it)(lambda: 1) for it in ("charge", "pay"))
    handle = job(lambda: [charge(), queuety.sleep(60), queuety.sleep(60)])
    queuety.drain()
    job.deploy(lambda: [work("audit"), charge(), queuety.sleep(60), queuety.sleep(60)])
    travel(61)
    queuety.drain()
    defined_names.remove("charge")
    job.deploy(lambda: [work("audit"), pay()])
    travel(61)
    queuety.drain()
    assert "pay stands where charge was saved" in handle.record().error


class Base(orm.DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str]


def loaded_user(user_id, name):
    orm.make_transient_to_detached(user := User(id=user_id, name=name))
    return user


@dataclass
class Address:
    city: str


WITH_A_NEW_FIELD = make_dataclass("Address", ["city", ("zip", str, "")])
UTC_NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (random.random(), random.random(), False),
        (uuid.uuid4(), uuid.uuid4(), False),
        (UTC_NOON, UTC_NOON.replace(second=1), False),
        ([1, 2], [2, 1], False),
        (1, "1", False),
        (Address("Oslo"), Address("Rome"), False),
        (loaded_user(1, "a"), loaded_user(2, "a"), False),
        ({"client": object(), "n": 1}, {"client": object(), "n": 2}, False),
        (User, Address, False),
        ({"a": 1, "b": {2, 3}}, {"b": {3, 2}, "a": 1}, True),
        (float("nan"), float("nan"), True),
        ("\ud800", "\ud800", True),
        (10**5000, 10**5000, True),
        (Address("Oslo"), WITH_A_NEW_FIELD("Oslo"), True),
        (loaded_user(1, "a"), loaded_user(1, "renamed"), True),
        (object(), object(), True),
    ],
    ids=lambda it: type(it).__name__,
)
def test_a_replay_with_other_arguments_is_buried(job, travel, first, second, is_same):
    values = iter([first, second])
    use = queuety.step(name="use")(lambda value: 1)
    record = replayed(job(lambda: [use(next(values)), queuety.sleep(60)]), travel)
    if is_same:
        assert record.status == "completed", record.error
    else:
        assert record.status == "buried"
        assert record.error.startswith("ReplayError: use was saved with another value for value")
        assert "time, randomness or a query outside a step" in record.error


@pytest.mark.engines("sqlite")
def test_a_deploy_may_add_an_argument_or_pass_one_by_name(job, travel):
    use = queuety.step(name="use")(lambda value, more=0: work("ran"))
    handle = job(lambda: [use(1), queuety.sleep(60)])
    queuety.drain()
    job.deploy(lambda: use(value=1, more=2))
    travel(61)
    queuety.drain()
    assert [handle.wait(0)] == labels("work") == ["ran"]


def test_an_argument_with_no_fingerprint_must_stay_the_same_object_or_have_a_key(job, sqlite):
    use = queuety.step(name="use")(lambda client, number: number)
    by_key = queuety.step(name="by_key", key=lambda number: number)(lambda client, number: number)

    def code():
        client = Mailer()
        found = [use(client, 1), use(client, 2), by_key(Mailer(), 3), by_key(Mailer(), 4)]
        with pytest.raises(queuety.DispatchError, match=r"another object for client.*key="):
            use(Mailer(), 5)
        return found

    handle = job(code)
    queuety.drain()
    assert handle.wait(0) == [1, 2, 3, 4]


def test_keyed_steps_get_their_own_results_in_any_order(job, travel):
    orders = iter([[1, 2, 3, 3], [3, 1, 2]])

    async def code():
        numbers = next(orders)
        found = await asyncio.gather(*(async_work(it, 0.01 * it) for it in numbers))
        assert found == numbers
        await queuety.aio.sleep(60)

    handle = job(code)
    assert replayed(handle, travel).status == "completed"
    assert sorted(labels("work")) == [1, 2, 3]
    assert sorted(names(handle)) == ["async_work[1]", "async_work[2]", "async_work[3]", "sleep"]


def test_steps_in_a_thread_pool_are_saved(job, travel):
    def code():
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(keyed, range(8)))
        queuety.sleep(60)
        return found

    assert replayed(job(code), travel).result == sorted(labels("work")) == [*range(8)]


def test_max_attempts_counts_failures_since_the_last_new_step(job, database):
    def code():
        for number in range(5):
            work(number)
            if not events("failed", label=number):
                note("failed", label=number, attempt=queuety.current_job().attempt)
                raise OSError
        raise ValueError

    handle = job(code, max_attempts=2)
    queuety.drain()
    assert [it["attempt"] for it in events("failed")] == [1] * 5
    assert [it.type_name for it in handle.record().failures] == ["OSError"] * 5 + ["ValueError"]


def test_more_steps_than_the_limit_are_refused(sqlite, monkeypatch):
    monkeypatch.setattr(matching, "MOST_STEPS", 20)
    fits, too_long = many_steps.enqueue(20), many_steps.enqueue(21)
    queuety.drain()
    assert fits.wait(0) == len(too_long.steps()) == 20
    assert "add_one#21 was refused, since a job may save 20" in too_long.record().error
    assert "queuety.Restart" in too_long.record().error


@queuety.task
def countdown(left: int, seen: tuple[str, ...] = ()):
    work(left)
    signal = queuety.wait_for_signal("tick")
    if left:
        raise queuety.Restart(left - 1, seen=(*seen, signal.data))
    return seen


def test_restart_keeps_the_id_and_unread_signals_and_nothing_else(database):
    handle = countdown.enqueue(2)
    for data in "abc":
        handle.signal("tick", data)
    queuety.drain()
    assert handle.wait(0) == ["a", "b"]
    assert handle.record().payload == {"left": 0, "seen": ["a", "b"]}
    assert names(handle) == ["work", "signal:tick"]
    assert len({it["step_id"] for it in events("work")}) == 3
    assert not handle.record().failures


@dataclass
class Counts(queuety.Job):
    left: int

    def handle(self):
        if self.left:
            raise queuety.Restart(self.left - 1)
        return "zero"


@queuety.handler("steps.counts")
def counts(payload):
    if payload["left"]:
        raise queuety.Restart({"left": payload["left"] - 1})
    return "zero"


def test_classes_and_handlers_restart_and_bad_arguments_bury(job, sqlite):
    def code():
        raise queuety.Restart(unknown=1)

    ids = [queuety.enqueue(Counts(2)), queuety.enqueue("steps.counts", {"left": 2})]
    bad = job(code)
    queuety.drain()
    assert [queuety.wait(it, 0) for it in ids] == ["zero", "zero"]
    assert bad.record().status == "buried"
    assert "Restart: step_jobs.run_code" in bad.record().error


def test_a_job_that_has_saved_anything_does_not_expire(job, travel):
    def code():
        work("a")
        queuety.sleep(60)

    assert replayed(job(code, expires=10), travel).status == "completed"


def test_a_job_whose_only_step_failed_still_expires(job, travel):
    fails = queuety.step(name="fails")(lambda: 1 / 0)
    handle = job(fails, expires=10, backoff=60)
    assert replayed(handle, travel).status == "cancelled"
    assert [(it.status, it.error) for it in handle.steps()] == [
        ("failed", "ZeroDivisionError: division by zero")
    ]


def test_a_waiting_job_is_not_replaced_by_a_debounce_and_keeps_its_place(job, travel):
    first = job(lambda: [work("a"), queuety.sleep(60), work("b")], debounce=0)
    queuety.drain()
    second = job(lambda: [work("a"), queuety.sleep(60), work("b")], debounce=0)
    queuety.drain()
    assert (first != second, labels("work")) == (True, ["a"])
    travel(61)
    queuety.drain()
    assert labels("work") == ["a", "b", "a"]


@queuety.task(middleware=[queuety.middleware.WithoutOverlapping("report", skip=True)])
def report(wakes=None):
    if wakes:
        queuety.find_job(wakes).signal("go")
        plain.enqueue("nested").wait()  # so that the other is looked at while this one runs
        queuety.drain()
        return "second"
    queuety.wait_for_signal("go")
    return "first"


def test_a_job_that_has_waited_is_not_skipped_for_an_overlap(database):
    first = report.enqueue()
    queuety.drain()
    second = report.enqueue(first.id)
    queuety.drain()
    assert (first.wait(0), second.wait(0)) == ("first", "second")


def test_a_replay_shows_no_progress_that_the_job_has_left_behind(job, travel):
    seen = []

    def code():
        for stage in ("first", "second"):
            queuety.current_job().progress(stage=stage)
            seen.append(handle.record().progress["stage"])
            queuety.sleep(60)

    handle = job(code)
    assert replayed(handle, travel).progress == {"stage": "second"}
    travel(61)
    queuety.drain()
    assert seen == ["first", "first", "second", "second", "second"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"max_attempt": 2}, "did you mean 'max_attempts'"),
        ({"key": "id"}, "key must be a function"),
        ({"key": lambda other: 1, "name": "use"}, "use: key takes"),
        ({"backoff": "soon"}, "backoff must be"),
    ],
)
def test_a_bad_option_is_refused_where_the_step_is_defined(job, options, error):
    with pytest.raises(queuety.QueuetyError, match=error):
        queuety.step(**options)(lambda first, second: 1)


def test_a_catch_all_handler_does_not_keep_a_job_from_restarting(job, sqlite):
    def code():
        with contextlib.suppress(Exception):
            work("round")
            if len(labels("work")) == 1:
                raise queuety.Restart()

    job(code)
    queuety.drain()
    assert labels("work") == ["round", "round"]


def test_a_sync_decorator_may_return_an_async_steps_coroutine_or_run_it(job, sqlite):
    async def double(number: int) -> int:
        return number * 2

    returns = queuety.step(name="returns")(functools.wraps(double)(lambda it: double(it)))
    runs = queuety.step(name="runs")(functools.wraps(double)(lambda it: asyncio.run(double(it))))

    async def awaits():
        return await returns(1)

    for code, result in ((awaits, 2), (lambda: runs(2), 4)):
        handle = job(code)
        queuety.drain()
        assert [handle.wait(0)] == [it.result for it in handle.steps()] == [result]
