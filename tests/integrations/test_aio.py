"""Dispatching and managing from coroutines."""

import asyncio
import inspect
import threading
from contextlib import asynccontextmanager, closing

import pytest
import sqlalchemy
from async_jobs import doze
from sample_jobs import Fail, record
from sqlalchemy.ext import asyncio as alchemy
from support.events import await_event, until

import queuety
from queuety import DatabaseError, DispatchError, JobNotFound, OptionError, aio

pytestmark = pytest.mark.no_tables

DRIVERS = [
    ("sqlite", "sqlite+aiosqlite"),
    ("postgres", "postgresql+asyncpg"),
    ("postgres", "postgresql+psycopg"),
    ("mysql", "mysql+aiomysql"),
]


def test_it_has_every_operation_of_the_client():
    operations = {name for name in vars(queuety.Queuety) if not name.startswith("_")}
    waits = {"sleep", "wait_for_signal", "spawn", "gather"}
    readers = {"stream", "artifacts", "read_artifact"}
    assert set(aio.__all__) == operations - {"close"} | waits | readers
    builders = {name for name in aio.__all__ if not inspect.iscoroutinefunction(getattr(aio, name))}
    assert builders == {"chain", "create_batch", "dispatch", "workflow"} | readers - {"artifacts"}


def test_a_job_is_dispatched_managed_and_waited_for(database, processes):
    async def main():
        job_id = await record.dispatch("a").on_queue("mail").delay(60)
        assert (await aio.get_job(job_id)).queue == "mail"
        assert await aio.cancel(job_id)
        ids = await aio.batch([record.job("b"), {"handler": Fail(), "max_attempts": 1}])
        first = await aio.chain([record.job("c"), record.job("d")]).with_priority("high")
        last = await aio.enqueue(record.job("e"), after=first)
        unsent = record.dispatch("f")
        assert (await aio.stats())["pending"] == 6
        with pytest.raises(queuety.WaitTimeout), pytest.warns(queuety.QueuetyWarning):
            await aio.wait(unsent, timeout=0.01)
        processes.worker()
        waits = (aio.wait(it, timeout=30) for it in (*ids, last, unsent))
        return await asyncio.gather(*waits, return_exceptions=True)

    results = asyncio.run(main())
    assert (results[0], results[1].type_name, *results[2:]) == ("b", "PaymentDeclined", "e", "f")


WAYS = {
    "await": lambda: record.dispatch("a"),
    "gather": lambda: asyncio.gather(*(record.dispatch(n) for n in range(5))),
    "after": lambda: record.dispatch("a").after(record.dispatch("b")),
    "not awaited": lambda: asyncio.sleep(0.2, bool(record.dispatch("a"))),
    "enqueue": lambda: aio.enqueue(record.job("a")),
    "batch": lambda: aio.batch([record.job("a")]),
    "chain": lambda: queuety.chain([record.job("a")]),
    "pause": lambda: aio.pause("mail"),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_loop_goes_on_while_the_database_is_locked(sqlite, way):
    """Only the loop lifts the lock. Even the migration is still to come."""

    async def main(locker):
        asyncio.get_running_loop().call_later(0.1, locker.commit)
        await WAYS[way]()

    queuety.configure(f"{sqlite.url}?timeout=5")
    with closing(sqlite.connect()) as locker:
        locker.execute("BEGIN IMMEDIATE")
        asyncio.run(main(locker))
    assert queuety.stats()["pending"] == {"gather": 5, "after": 2, "pause": 0}.get(way, 1)


def test_an_await_raises_the_failure_of_its_job(sqlite):
    async def main():
        with pytest.raises(JobNotFound):
            await record.dispatch("a").after(404)
        queuety.configure("sqlite:///no/such/folder/jobs.db")
        with pytest.raises(DatabaseError, match="no folder"):
            await record.dispatch("a")

    asyncio.run(main())


def test_the_next_dispatch_sends_an_unsent_job_and_a_cancelled_await_loses_none(sqlite):
    async def main():
        first = record.dispatch("first")
        second = record.dispatch("second")
        with pytest.raises(DispatchError, match="already sent"):
            first.delay(5)
        waiting = asyncio.ensure_future(second)
        await asyncio.sleep(0)
        waiting.cancel()
        record.dispatch("third")
        assert await first == await first

    asyncio.run(main())
    until(lambda: len(queuety.list_jobs()) == 3)  # their sends overlap, so in any order
    assert {job.payload["label"] for job in queuety.list_jobs()} == {"first", "second", "third"}


def test_jobs_run_here_use_the_callers_loop(sqlite):
    async def main():
        assert await aio.dispatch_sync(doze.job("sync")) == "sync"
        await doze.dispatch("drained")
        assert await aio.drain() == 1
        for label in ("sync", "drained"):
            assert await_event("span", label=label)["thread"] == threading.get_ident()

    asyncio.run(main())


def test_an_async_job_cannot_wait_for_its_own_loop(sqlite):
    @queuety.task
    async def nested():
        queuety.dispatch_sync(doze.job("inner"))

    with pytest.raises(DispatchError, match=r"queuety\.aio"):
        queuety.dispatch_sync(nested.job())


def test_the_fake_sees_async_dispatches(fake):
    async def main():
        return await record.dispatch("a"), await aio.enqueue(record.job("b"))

    assert asyncio.run(main()) == (1, 2)
    fake.assert_pushed_times(record, 2)


@asynccontextmanager
async def async_engine(database, driver, **options):
    made = alchemy.create_async_engine(
        f"{driver}://{database.sqlalchemy_url.partition('://')[2]}", **options
    )
    try:
        yield made
    finally:
        await made.dispose()


@pytest.mark.parametrize(("engine", "driver"), DRIVERS)
def test_jobs_commit_or_roll_back_with_an_async_session(database, driver):
    text = "it's 100% \\ $1 :a \0 \N{PILE OF POO}"

    async def dispatch_all(session):
        first = await aio.enqueue(record.job(text), queue="50% o'k", connection=session)
        await session.execute(sqlalchemy.text("INSERT INTO orders VALUES (1)"))
        unique = {"handler": record.job("u"), "unique": True, "after": first}
        limited = {"handler": record.job("r"), "rate_limit": (5, 1), "after": first}
        ids = await aio.batch([unique, unique, limited], connection=session)
        assert await aio.batch([unique], connection=session) == ids[:1] == ids[1:2]
        with pytest.raises(JobNotFound):
            await aio.enqueue(record.job("orphan"), after=404, connection=session)
        await queuety.chain([record.job(n) for n in range(3)], connection=session)
        assert await aio.list_jobs() == []
        return first

    async def main():
        async with async_engine(database, driver) as made:
            sessions = alchemy.async_sessionmaker(made)
            scoped = alchemy.async_scoped_session(sessions, asyncio.current_task)
            await dispatch_all(scoped)
            await scoped.remove()
            async with made.connect() as connection:
                await dispatch_all(connection)
                with pytest.raises(OptionError, match=r"queuety\.aio"):
                    record.dispatch("a").using(connection)
            assert (await aio.list_jobs(), database.count("orders")) == ([], 0)
            async with sessions.begin() as session:
                return await dispatch_all(session)

    queuety.migrate()
    database.execute("CREATE TABLE orders (id INTEGER)")
    first = asyncio.run(main())
    assert (queuety.drain(), queuety.wait(first), database.count("orders")) == (6, text, 1)


def test_dispatches_that_wait_for_a_sessions_lock_do_not_keep_it_from_finishing(sqlite):
    async def main():
        async with async_engine(sqlite, "sqlite+aiosqlite") as made, made.begin() as connection:
            await aio.enqueue(record.job("first"), connection=connection)
            waiting = [asyncio.ensure_future(aio.enqueue(record.job(n))) for n in range(50)]
            await asyncio.sleep(0)
            assert (await aio.stats())["pending"] == 0
            await aio.enqueue(record.job("last"), connection=connection)
            assert sum("queuety aio" in it.name for it in threading.enumerate()) <= 8
        return await asyncio.gather(*waiting)

    queuety.configure(f"{sqlite.url}?timeout=10")
    assert sorted(asyncio.run(main())) == list(range(3, 53))


def test_jobs_that_outlive_their_loop_are_sent_by_the_next_call(fake):
    async def main():
        return [record.dispatch(n) for n in range(3)]

    unsent = asyncio.run(main())
    fake.assert_pushed_times(record, len(unsent))


@pytest.mark.parametrize(("engine", "driver"), DRIVERS)
def test_an_async_drivers_failure_is_a_database_error(database, driver):
    async def main():
        async with async_engine(database, driver) as made, made.connect() as connection:
            await aio.enqueue(record.job("a"), connection=connection)

    queuety.migrate()
    database.execute("ALTER TABLE queuety_jobs RENAME COLUMN payload TO cargo")
    with pytest.raises(DatabaseError, match="payload"):
        asyncio.run(main())


@pytest.mark.parametrize(("engine", "driver"), DRIVERS[1::2])
def test_an_async_connection_with_no_transaction_is_refused(database, driver):
    async def main():
        async with (
            async_engine(database, driver, isolation_level="AUTOCOMMIT") as made,
            made.connect() as connection,
        ):
            await aio.enqueue(record.job("a"), connection=connection)

    with pytest.raises(OptionError, match="autocommit"):
        asyncio.run(main())
