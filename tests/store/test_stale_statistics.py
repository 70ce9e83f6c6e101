"""PostgreSQL's statistics can say that a table is empty for a minute after it has filled."""

import pytest
from sample_jobs import nothing
from support.claiming import BatchingWorker
from support.costs import reads

import queuety
from queuety.store import queues
from queuety.store.engines.new_job_poll import NEWEST

# With tables of their own, or later tests would inherit the statistics.
pytestmark = [pytest.mark.engines("postgres"), pytest.mark.no_tables]

KINDS = {
    "fair": lambda n: {"fair_key": n % 50},
    "fair and limited": lambda n: (
        KINDS["fair"](n) | {"concurrency_group": "g", "concurrency_limit": 1}
    ),
    "sequenced": lambda n: {"sequence": n},
    "expiring": lambda n: {"expires": 3600},
    "rated": lambda n: {"rate_limit": (10**6, 86400)},
}


def add(count, kind):
    queuety.batch({"handler": nothing.job(), **KINDS[kind](n)} for n in range(count))


def burst_after_a_quiet_spell(database, kind):
    add(30, kind)
    BatchingWorker().turn()
    tables = "SELECT tablename FROM pg_tables WHERE tablename ~ '^queuety_(?!schema)'"
    database.execute("; ".join(f"DELETE FROM {it}" for (it,) in database.execute(tables)))
    database.execute("ANALYZE")
    add(8000, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_an_exchange_costs_what_it_does_with_true_statistics(database, kind):
    def cost():
        worker.turn()  # which makes the plans
        return worker.database.write(reads, database, worker.exchange)

    burst_after_a_quiet_spell(database, kind)
    first = BatchingWorker(runners=1, room=2000)
    first.turn()
    worker = BatchingWorker(runners=1, room=200)
    worker.worker, worker.batches = first.worker, first.batches
    worker.turn()
    stale = cost()
    database.execute("ANALYZE")
    assert stale < 1.3 * cost() + 100


@pytest.mark.parametrize("table", ["turns", "blocked_turns", "sequence_jobs"])
def test_a_lookup_by_job_id_cannot_use_the_order_index(database, table):
    """The planner picks that index only at some table sizes, so this drops the primary key."""

    def plan(tx):
        tx.cursor.execute(f"ALTER TABLE queuety_{table} DROP CONSTRAINT queuety_{table}_pkey")
        tx.cursor.execute(f"EXPLAIN SELECT * FROM queuety_{table} WHERE job_id = 1")
        found = str(tx.cursor.fetchall())
        tx.cursor.execute(f"ALTER TABLE queuety_{table} ADD PRIMARY KEY (job_id)")
        return found

    assert "Seq Scan" in BatchingWorker().database.write(plan)


def test_finding_the_queues_and_the_newest_job_reads_a_few_rows(database):
    def look(tx):
        assert queues.with_jobs_to_run(tx) == {"default"}
        tx.rows(NEWEST)

    burst_after_a_quiet_spell(database, "expiring")
    store = BatchingWorker().database
    store.read(look)  # passes once over what earlier rows have left in the indexes
    assert store.read(reads, database, look) < 100
