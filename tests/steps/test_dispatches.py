"""A replay does not dispatch again what it has passed."""

import time

import pytest
from sqlalchemy import text
from step_jobs import credit, listener, plain, work
from support.events import events, labels, note

import queuety


def to_the_end(handle, travel):
    for _ in range(4):
        queuety.drain()
        travel(61)
    return handle.wait(0)


def test_a_dispatch_before_two_sleeps_is_stored_at_once_and_only_once(job, travel):
    def code():
        note("id", label=plain.enqueue(time.time()).id)
        assert queuety.get_job(labels("id")[0])
        queuety.sleep(60)
        queuety.sleep(60)

    to_the_end(job(code), travel)
    assert (len(labels("plain")), len(labels("id")), len(set(labels("id")))) == (1, 3, 1)


def step_of_a_run(state):
    note("plain", label="run")


@pytest.mark.engines("sqlite")
def test_no_way_of_dispatching_is_repeated(job, travel):
    waiting = listener.with_options(queue="other").enqueue()

    async def code():
        plain.dispatch("bare")
        await plain.dispatch("awaited")
        await plain.aenqueue("aenqueue")
        kept = plain.dispatch("kept")
        await queuety.aio.sleep(60)
        await kept
        await queuety.aio.batch([plain.job("batch")])
        await queuety.aio.chain([plain.job("chain")])
        await queuety.aio.create_batch([plain.job("tracked")])
        await queuety.aio.workflow("w").then(step_of_a_run).adispatch()
        await queuety.aio.signal(waiting, "other")
        queuety.dispatch_sync(dispatches.job())
        await queuety.aio.sleep(60)

    to_the_end(job(code), travel)
    assert sorted(labels("plain")) == sorted(
        ["bare", "awaited", "aenqueue", "kept", "batch", "chain", "tracked", "run", "nested"]
    )
    assert waiting._sink.open().read(lambda tx: tx.cursor.execute(COUNT).fetchone()) == (1,)


COUNT = "SELECT count(*) FROM queuety_signals"


@queuety.task
def dispatches():
    plain.enqueue("nested")


@pytest.mark.engines("sqlite")
def test_equal_dispatches_in_a_loop_are_each_made(job, travel):
    def code():
        for _ in range(3):
            plain.dispatch("reminder")
            queuety.sleep(60)

    to_the_end(job(code), travel)
    assert labels("plain") == ["reminder"] * 3


@pytest.mark.engines("sqlite")
def test_a_dispatch_that_a_deploy_removed_does_not_swallow_a_later_one(job, travel):
    handle = job(lambda: [plain.enqueue("old").id, queuety.sleep(60)])
    queuety.drain()
    job.deploy(lambda: [queuety.sleep(60), plain.enqueue("new").id])
    to_the_end(handle, travel)
    assert labels("plain") == ["old", "new"]


def test_only_a_failure_before_the_next_step_repeats_a_dispatch(job, sqlite):
    def code():
        plain.dispatch("before")
        work("a")
        plain.dispatch("after")
        if not events("failed"):
            note("failed")
            raise OSError

    job(code)
    queuety.drain()
    assert sorted(labels("plain")) == ["after", "after", "before"]


def test_a_dispatch_inside_a_step_is_stored_before_the_step_or_the_step_fails(job, sqlite):
    kept = []

    @queuety.step(name="sends")
    def sends(**options):
        kept.append(plain.with_options(**options).dispatch("kept"))

    def code():
        sends()
        assert sqlite.count("queuety_jobs") == 2
        sends(after=999)

    handle = job(code, max_attempts=1)
    queuety.drain()
    assert [it.status for it in handle.steps()] == ["completed", "failed"]
    assert "there is no job 999" in handle.record().error


def test_a_dispatch_in_finally_waits_until_the_job_really_leaves_the_block(job, travel):
    def code():
        try:
            queuety.sleep(60)
        finally:
            plain.dispatch("cleanup")
            work("cleanup")

    handle = job(code)
    queuety.drain()
    assert (events(), handle.record().failures) == ([], [])
    to_the_end(handle, travel)
    assert labels("plain") == labels("work") == ["cleanup"]


@pytest.fixture
def ledger(database):
    database.execute("CREATE TABLE ledger (amount INTEGER)")
    yield lambda: [it for (it,) in database.execute("SELECT amount FROM ledger ORDER BY amount")]
    database.execute("DROP TABLE ledger")


def test_a_transactional_step_commits_its_writes_dispatches_and_checkpoint_together(job, ledger):
    @queuety.step(name="pay", transaction=True)
    def pay(connection):
        credit(1)  # which joins this transaction
        plain.dispatch("receipt")
        if not events("failed"):
            note("failed")
            raise OSError
        return connection.scalar(text("SELECT count(*) FROM ledger"))

    handle = job(lambda: [pay(), credit(2)])
    queuety.drain()
    assert (handle.wait(0), ledger(), labels("plain")) == ([1, 2], [1, 2], ["receipt"])


def test_an_async_transactional_step_is_one_commit_too(job, ledger):
    @queuety.step(transaction=True)
    async def pay(amount, connection):
        connection.execute(text("INSERT INTO ledger VALUES (:amount)"), {"amount": amount})
        return 1 // amount

    async def code():
        await pay(1)
        await pay(0)

    handle = job(code)
    queuety.drain()
    assert (handle.record().status, ledger()) == ("buried", [1])


def test_a_transactional_step_whose_result_cannot_be_stored_is_rolled_back(job, ledger):
    pay = queuety.step(transaction=True)(lambda connection: [credit(1), object()])
    handle = job(pay)
    queuety.drain()
    assert (handle.record().status, ledger()) == ("buried", [])


@pytest.mark.engines("sqlite")
def test_outside_a_job_a_transactional_step_gets_a_connection_of_its_own(ledger):
    assert credit(3) == 3
    assert ledger() == [3]


def test_a_transactional_step_with_no_connection_and_no_django_says_what_it_needs(job, sqlite):
    handle = job(queuety.step(transaction=True)(lambda: work("ran")), max_attempts=1)
    queuety.drain()
    assert "needs a parameter named connection" in handle.record().error
    assert not labels("work")


@pytest.mark.engines("sqlite")
def test_a_save_that_is_repeated_swallows_no_later_dispatch(job, travel, database):
    def code():
        for _ in range(3):
            plain.dispatch("reminder")
            queuety.sleep(60)

    handle = job(code)
    queuety.drain()
    copied = "job_id, started_at, finished_at, entry, result"
    database.execute(
        f"INSERT INTO queuety_checkpoints ({copied}) SELECT {copied} FROM queuety_checkpoints"
    )
    to_the_end(handle, travel)
    assert labels("plain") == ["reminder"] * 3
