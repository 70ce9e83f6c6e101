"""What the work costs the database must not grow with the jobs that have nothing to do with it."""

import os

import pytest
from sample_jobs import nothing, refuse
from support.costs import reads

import queuety
from queuety.default_client import default_client
from queuety.model.jobs.attempts import Outcome, Verdict
from queuety.model.jobs.states import State
from queuety.store import queues, workers
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import claims, manual_actions
from queuety.store.sql import tables
from queuety.supervisor.claim_planning import Capacity
from queuety.supervisor.estimates import Estimate, Estimates
from queuety.supervisor.exchange import Request, exchange
from queuety.web.pages import buried, jobs, overview
from queuety.web.request_params import RequestParams

pytestmark = pytest.mark.no_tables

WORKER = workers.Worker(1, "here", os.getpid(), ("default",), 60)
READY, SCHEDULED, WAITING, COMPLETED, BURIED = 0, 1, 2, 5, 7


def turn(tx, finished=(), count=100):
    """Settle and claim, as a supervisor does."""
    outcomes = [Outcome(it.id, it.claim, Verdict.COMPLETED) for it in finished]
    request = Request(
        outcomes=outcomes,
        capacities=[Capacity(runner=1, load=0.0, room=count)],
        limit=count,
        estimates=Estimates({"sample_jobs.nothing": Estimate(0, 0, 0)}),
        audit=True,
        check_for_work=True,
    )
    return [it for each in exchange(tx, WORKER, request).batches for it in each.jobs]


def fill(database):
    queuety.batch([nothing.job()] * 300)
    for state in (READY, SCHEDULED, WAITING, COMPLETED, BURIED):
        ids = queuety.batch([{"handler": nothing.job(), "delay": 3600}] * 3000)
        finished_at = "created_at" if state >= COMPLETED else "NULL"
        database.execute(
            f"UPDATE queuety_jobs SET state = {state}, finished_at = {finished_at} "
            f"WHERE id >= {ids[0]}"
        )


def upkeep(tx):
    manual_actions.purge_page(tx, older_than=86400)
    workers.silent_workers(tx)


def work(tx):
    assert len(turn(tx, turn(tx))) == 100
    upkeep(tx)


def test_settling_claiming_and_upkeep_read_no_more_in_a_big_table(sqlite):
    def steps(tx):
        return reads(tx, sqlite, work)

    queuety.batch([nothing.job()] * 200)
    small = default_client._open().write(steps)
    fill(sqlite)
    fresh = default_client._open().write(steps)
    sqlite.execute("ANALYZE")
    default_client.close()
    analysed = default_client._open().write(steps)
    assert max(fresh, analysed) < 1.2 * small


@pytest.mark.engines("postgres", "mysql")
@pytest.mark.parametrize("analysed", ["never", "when empty", "when full"])
def test_a_server_reads_only_the_rows_that_it_settles_and_claims(database, analysed):
    analyse = f"ANALYZE {'TABLE' * (database.engine == 'mysql')} queuety_jobs"
    queuety.migrate()
    store = default_client._open()
    if analysed == "when empty":
        database.execute(analyse)
    for _ in range(15):  # so that a server which keeps plans has made them for a tiny table
        nothing.dispatch()
        store.write(lambda tx: turn(tx, turn(tx)))
    fill(database)
    if analysed == "when full":
        database.execute(analyse)
    store.write(lambda tx: turn(tx) and upkeep(tx))  # passes once over what filling left behind
    assert 200 < store.write(reads, database, work) < 2500  # and there are 3,000 jobs in each state


@pytest.mark.engines("postgres")
def test_looking_for_work_reads_no_history_whatever_the_statistics_say(database):
    def look(tx):
        assert not claims.has_work(tx, ["default"])
        assert not queues.with_jobs_to_run(tx)  # as a worker asks when it starts

    queuety.batch([nothing.job()] * 5000)
    database.execute("ANALYZE queuety_jobs")
    database.execute(f"UPDATE queuety_jobs SET state = {COMPLETED}, finished_at = created_at")
    database.execute("REINDEX TABLE queuety_jobs")  # drops the entries that they had while ready
    assert default_client._open().read(reads, database, look) < 100


@pytest.mark.slow
def test_a_page_reads_no_more_in_a_table_that_is_four_times_as_big(database):
    pages = [(overview.page, {}), (buried.page, {}), (jobs.job_page, {"job": ["1"]})] + [
        (jobs.list_page, {"status": [status], field: ["rare"]})
        for status in ("", "pending", "completed", "buried")
        for field in ("no filter", "handler", "queue", "search")
    ]
    pages.append((jobs.list_page, {"status": ["buried"], "before": ["500"]}))

    def cost(tx, page, fields):
        return reads(tx, database, page, RequestParams(fields))

    def costs_after_adding(count):
        ids = queuety.batch([nothing.job()] * count)
        database.execute(
            f"UPDATE queuety_jobs SET state = {BURIED} - 2 * (id % 2), finished_at = created_at "
            f"WHERE id >= {ids[0]} AND id % 3 > 0"
        )
        for _ in range(2):  # the first passes over what the update left behind
            found = [default_client._open().read(cost, *page) for page in pages]
        return found

    small = costs_after_adding(31_000)  # which is past every bound
    for page, before, after in zip(pages, small, costs_after_adding(93_000), strict=True):
        assert after <= 1.3 * before + 100, page


@pytest.mark.engines("mysql")
def test_measuring_jobs_stops_at_the_total_where_it_means_reading_them(database):
    def look(tx):
        assert tx.engine.job_past_total(tx, ids, tables.jobs.c.max_attempts, 10) == ids[-3]

    ids = queuety.batch([{"handler": nothing.job(), "max_attempts": 5}] * 2000)
    assert default_client._open().read(reads, database, look) < 100


def test_cancelling_many_dependents_takes_as_many_statements_as_one(sqlite):
    def statements(count):
        parent = nothing.dispatch().id()
        children = queuety.batch([{"handler": nothing.job(), "after": parent}] * count)
        queuety.batch({"handler": nothing.job(), "after": child} for child in children)
        return default_client._open().write(cancel, parent)

    def cancel(tx, job_id):
        texts = []
        tx.cursor.connection.set_trace_callback(texts.append)
        manual_actions.end(tx, job_id, State.CANCELLED)
        tx.cursor.connection.set_trace_callback(None)
        return len(texts)

    assert statements(100) == statements(1)


def test_a_batch_takes_as_many_statements_as_one_job(database, monkeypatch):
    def statements(count):
        claimed = store.write(turn, (), count)
        texts.clear()
        assert len(store.write(turn, claimed, count)) == count
        return len(texts)

    queuety.batch([nothing.job()] * 1000)
    store, texts, text = default_client._open(), [], Transaction.text
    monkeypatch.setattr(Transaction, "text", lambda *it: texts.append(it) or text(*it))
    assert statements(400) == statements(1) == 8  # one of them the audit


@pytest.mark.engines("postgres", "mysql")
def test_a_dispatch_takes_two_round_trips_and_a_big_batch_few_more(proxy):
    with queuety.Queuety(proxy.url) as client:
        client.enqueue(nothing.job())
        before = proxy.round_trips
        client.enqueue(nothing.job())
        assert proxy.round_trips - before == 2
        client.batch([nothing.job()] * 5000)
        assert proxy.round_trips - before < 10


def test_purging_commits_a_page_at_a_time(database, monkeypatch):
    queuety.batch([nothing.job()] * 2500)
    database.execute(f"UPDATE queuety_jobs SET state = {COMPLETED}, finished_at = 0")
    left, purge_page = [], manual_actions.purge_page

    def watched(tx, older_than):
        left.append(database.count("queuety_jobs"))  # from outside, so only what is committed
        return purge_page(tx, older_than)

    monkeypatch.setattr(manual_actions, "purge_page", watched)
    assert queuety.purge() == 2500
    assert left == [2500, 1500, 500]


@pytest.mark.engines("postgres", "mysql")
def test_retrying_a_batchs_buried_jobs_takes_no_round_trip_for_each(proxy):
    queuety.create_batch([refuse.job("no")] * 200).dispatch()
    queuety.drain()
    with queuety.Queuety(proxy.url) as client:
        client.stats()
        before = proxy.round_trips
        assert client.retry_buried() == 200
        assert proxy.round_trips - before < 40
