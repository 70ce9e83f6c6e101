"""`eager()`: each job runs as it is sent."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import queuety
from queuety.definitions.invoke import runner_hooks
from queuety.testing import eager

ran = []


class Declined(Exception):
    def __init__(self, code, reason):  # so it cannot be copied
        super().__init__(f"{code}: {reason}")


class Around:
    def handle(self, job, next):
        ran.append("middleware")
        return next(job)


@queuety.task
def record(label: str) -> str:
    ran.append(label)
    return label


@queuety.task(middleware=[Around()], failed=lambda error: ran.append(error))
def charge() -> None:
    raise Declined(51, "no funds")


@pytest.fixture(autouse=True)
def nothing_ran():
    ran.clear()
    yield
    assert not Path("queuety.db").exists()


def test_a_job_runs_at_once_with_a_copy_of_its_payload(queuety_eager):
    @queuety.task
    def first(days: list[date]) -> date:
        return days.pop(0)

    days = [date(2030, 1, 31)]
    assert first.enqueue(days).wait() == days[0]
    record.dispatch("late").delay(3600)
    assert ran == ["late"]
    with pytest.raises(queuety.PayloadError):
        record.enqueue(object())
    with pytest.raises(queuety.DefinitionError, match="misspelt"):
        queuety.enqueue("misspelt")


async def awaited():
    await charge.dispatch()


def bare():
    charge.dispatch()


@pytest.mark.parametrize(
    "send",
    [charge.enqueue, bare, lambda: asyncio.run(awaited()), lambda: asyncio.run(charge.aenqueue())],
)
def test_its_exception_comes_through_after_one_attempt_and_its_hook(queuety_eager, send):
    with pytest.raises(Declined) as raised:
        send()
    assert ran == ["middleware", raised.value]
    assert queuety.list_jobs()[0].status == "buried"


def test_one_with_no_caller_is_raised_at_the_end():
    with pytest.raises(Declined), eager():
        [charge.dispatch()]
        record.enqueue("went on")
    assert ran[-1] == "went on"


def test_retry_job_is_obeyed_at_once(queuety_eager):
    @queuety.task(max_attempts=3)
    def flaky(needed: int) -> int:
        if queuety.current_job().attempt < needed:
            raise queuety.RetryJob(600)
        return needed

    assert flaky.enqueue(3).wait() == 3
    with pytest.raises(queuety.RetryJob):
        flaky.enqueue(4)


def test_jobs_nest_but_never_without_end(queuety_eager):
    @queuety.task
    def outer() -> None:
        ran.append(record.enqueue("inner").wait() + " done")

    @queuety.task
    def page(number: int) -> None:
        ran.append(number)
        queuety.enqueue(page.job(number + 1), delay=None if number < 150 else 60)

    queuety.batch([outer.job()] * 60)
    page.enqueue(1)
    assert ran == ["inner", "inner done"] * 60 + [*range(1, 151)]


def test_a_job_can_wait_for_its_own_next_run(queuety_eager):
    @queuety.task
    def factorial(n: int) -> int:
        return n * factorial.enqueue(n - 1).wait() if n else 1

    assert factorial.enqueue(4).wait() == 24


def test_each_thread_gets_its_own_jobs_exception(queuety_eager):
    @queuety.task
    def check(n: int) -> int:
        if n % 2:
            raise ValueError(n)
        return n

    def send(n):
        try:
            return check.enqueue(n).wait()
        except ValueError as error:
            return -error.args[0]

    with ThreadPoolExecutor(6) as threads:
        assert [*threads.map(send, range(30))] == [-n if n % 2 else n for n in range(30)]


def test_a_failure_does_not_block_its_sequence_and_is_not_logged(queuety_eager, caplog):
    with pytest.raises(Declined):
        queuety.enqueue(charge.job(), sequence="a")
    assert queuety.wait(queuety.enqueue(record.job("next"), sequence="a")) == "next"
    assert "Declined" not in caplog.text


def test_limits_and_debounce_hold_nothing_back(queuety_eager):
    for _ in range(3):
        queuety.enqueue(record.job("rate"), rate_limit=(1, 3600))
        queuety.enqueue(record.job("debounce"), debounce=60)
    queuety.batch([{"handler": record.job("many"), "rate_limit": (1, 60, "api")}] * 3)
    assert ran == ["rate", "debounce"] * 3 + ["many"] * 3


def test_chains_batches_and_workflows_run_too(queuety_eager):
    queuety.chain([record.job("a"), record.job("b")]).dispatch()
    batch = queuety.create_batch([record.job("c")]).then(lambda batch: ran.append("d")).dispatch()
    assert (ran, queuety.find_batch(batch.id).status) == ([*"abcd"], "completed")
    flow = (
        queuety.workflow("order").wait_for_signal("paid", timeout=60).then(lambda state: {"n": 1})
    )
    run_id = flow.dispatch()
    assert queuety.find_workflow(run_id).status == "waiting"
    queuety.signal(run_id, "paid")
    assert queuety.find_workflow(run_id).wait() == {"n": 1}


def test_a_deferred_job_waits_for_the_clock(queuety_eager):
    @queuety.task
    def poll() -> None:
        ran.append("poll")
        raise queuety.DeferJob(60)

    with pytest.raises(queuety.DispatchError, match="under eager"):
        poll.enqueue().wait()
    queuety.testing.travel(61)
    queuety.drain()
    assert ran == ["poll"] * 2


def test_start_and_stop_hooks_run_once(monkeypatch):
    monkeypatch.setattr(runner_hooks, "_start_hooks", [lambda: ran.append("start")])
    monkeypatch.setattr(runner_hooks, "_stop_hooks", [lambda: ran.append("stop")])
    with eager():
        record.enqueue("a")
        record.enqueue("b")
    assert ran == ["start", "a", "b", "stop"]


@pytest.mark.parametrize("kind", ["session", "connection"])
def test_in_a_transaction_it_runs_once_that_has_committed(queuety_eager, kind):
    @queuety.task
    def count() -> None:
        with engine.connect() as other:
            ran.append(other.scalar(text("SELECT count(*) FROM orders")))

    engine = create_engine("sqlite:///shop.db")
    with Session(engine) if kind == "session" else engine.connect() as it:
        it.execute(text("CREATE TABLE orders (id)"))
        queuety.enqueue(record.job("rolled back"), connection=it)
        it.rollback()
        it.execute(text("INSERT INTO orders VALUES (1)"))
        queuety.enqueue(count.job(), connection=it)
        for label, end in (("undone", "rollback"), ("kept", "commit")):
            savepoint = it.begin_nested()
            queuety.enqueue(record.job(label), connection=it)
            getattr(savepoint, end)()
        assert ran == []
        it.commit()
        assert ran == [1, "kept"]
        queuety.enqueue(charge.job(), connection=it)
        with pytest.raises(Declined):
            it.commit()
    engine.dispose()


def test_and_so_it_does_with_an_async_session(queuety_eager):
    @queuety.task
    async def greet() -> None:
        ran.append("greeted")

    async def request():
        engine = create_async_engine("sqlite+aiosqlite:///shop.db")
        async with AsyncSession(engine) as session, session.begin():
            await queuety.aio.enqueue(greet.job(), connection=session)
            assert ran == []
        await engine.dispose()

    asyncio.run(request())
    assert ran == ["greeted"]
