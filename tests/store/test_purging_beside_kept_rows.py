"""Batches and runs that buried jobs keep must not make purging the others cost more."""

import pytest
from sample_jobs import nothing
from support.costs import cost_of

import queuety
from queuety.default_client import default_client
from queuety.model.jobs.owners import Owner
from queuety.model.jobs.states import State
from queuety.store.owners import retention
from queuety.supervisor.maintenance import cleanup

KINDS = {
    "queuety_batches": (
        Owner.BATCH,
        "total, pending, failed, cancelled, is_cancelled, moments_past, terms",
        "1, 0, 1, 0, 0, 0, payload",
    ),
    "queuety_runs": (Owner.STEP, "status, progress, plan, state", "4, payload, payload, payload"),
}


def add_finished(database, table, count, job_state):
    """Each has one job. Seven at a time have finished in the same microsecond."""
    owner, columns, values = KINDS[table]
    new = f"id >= {queuety.batch([nothing.job()] * count)[0]}"
    database.execute(
        f"UPDATE queuety_jobs SET state = {job_state:d}, owner_kind = {owner:d}, owner_id = id "
        f"WHERE {new}"
    )
    database.execute(
        f"INSERT INTO {table} (id, created_at, finished_at, {columns}) "
        f"SELECT id, 0, id - id % 7, {values} FROM queuety_jobs WHERE {new}"
    )


@pytest.mark.no_tables
@pytest.mark.parametrize("table", KINDS)
def test_a_page_reads_no_more_beside_more_of_them(database, table):
    def page(tx):
        nonlocal reached, has_more
        reached, has_more = retention.purge_page(tx, 0, reached)

    queuety.migrate()
    if database.engine == "postgres":  # or the plan, and so the count, would depend on its timing
        database.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
        database.execute("ALTER TABLE queuety_jobs SET (autovacuum_enabled = false)")
    dearest = []
    for added, kept in ((500, 500), (3500, 4000)):
        add_finished(database, table, added, State.BURIED)
        add_finished(database, table, 500, State.COMPLETED)
        reached, has_more, costs = retention.Positions(), True, []
        while has_more:
            costs.append(cost_of(database, page))
        assert database.count(table) == kept
        assert cost_of(database, page) < 50  # as an idle worker looks again
        dearest.append(max(costs))
    assert dearest[1] < 1.5 * dearest[0]


def test_a_purge_goes_on_after_a_page_that_took_no_measurable_time(sqlite, monkeypatch):
    monkeypatch.setattr(cleanup, "rest_after", lambda began: 0.0)  # as with a coarse clock
    add_finished(sqlite, "queuety_batches", 2500, State.COMPLETED)
    sqlite.execute("UPDATE queuety_jobs SET finished_at = 1")
    assert queuety.purge(older_than=0) == 2500
    assert sqlite.count("queuety_batches") == 0


def test_a_worker_comes_back_to_one_that_is_no_longer_kept(sqlite, monkeypatch):
    monkeypatch.setattr(cleanup, "_RARE_SECONDS", 0.0)
    add_finished(sqlite, "queuety_batches", retention.PAGE + 1, State.BURIED)
    purging = cleanup.Purging(default_client._open(), 0)
    while not purging.is_done:
        purging.step()
    sqlite.execute("DELETE FROM queuety_jobs WHERE id = 1")
    purging.step()
    assert sqlite.count("queuety_batches") == retention.PAGE
