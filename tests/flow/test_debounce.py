"""Debounce, and `unique_for`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from flow_jobs import reindex, reindex_now, run
from support.claiming import BatchingWorker, Worker
from support.events import labels

import queuety
from queuety.default_client import default_client
from queuety.model.jobs.states import Resolution
from queuety.supervisor.maintenance.flow_upkeep import FlowUpkeep

pytestmark = pytest.mark.usefixtures("database")


def ran_after(travel, seconds):
    travel(seconds)
    queuety.drain()
    return labels("start")


def test_it_runs_once_after_the_last_dispatch_with_that_payload(database, travel):
    first, other = reindex.enqueue("a", 1).id, reindex.enqueue("b", 7).id
    assert queuety.get_job(first).waiting_for.startswith("its debounce to end, at ")
    assert ran_after(travel, 30) == []
    assert reindex.enqueue("a", 2).id == first != other
    assert ran_after(travel, 30) == [7]
    assert ran_after(travel, 30) == [7, 2]
    assert reindex.enqueue("a", 3).id != first


def test_max_wait_counts_from_the_first_dispatch(travel):
    for version in range(20):
        reindex.enqueue("a", version)
        if ran_after(travel, 41):
            break
    assert labels("start") == [14]


def test_without_a_key_only_equal_payloads_are_merged():
    ids = [run.dispatch(it).debounce(5).id() for it in "aba"]
    assert ids[0] == ids[2] != ids[1]
    assert run.dispatch("a").unique().id() not in ids


def test_in_one_batch_the_last_payload_wins(travel):
    ids = queuety.batch(reindex.job(doc, n) for n, doc in enumerate("abab"))
    assert ids[:2] == ids[2:]
    assert sorted(ran_after(travel, 60)) == [2, 3]


def test_the_last_dispatchs_options_win_too(database, travel):
    job_id = reindex.with_options(fair_key="t", rate_limit=(1, 600), expires=10).enqueue("a", 1).id
    queuety.pause("default")
    ran_after(travel, 51)
    reindex.with_options(queue="search", priority="high").enqueue("a", 2)
    assert ran_after(travel, 300) == [2]
    assert (queuety.get_job(job_id).queue, database.count("queuety_turns")) == ("search", 0)


@pytest.mark.parametrize("how", ["delay", "at"])
def test_a_later_delay_is_kept_and_an_earlier_one_is_not(travel, how):
    def when(seconds):
        return {how: seconds if how == "delay" else datetime.now(UTC) + timedelta(seconds=seconds)}

    for version in (1, 2):
        reindex.with_options(**when(1000)).enqueue("late", version)
        reindex.with_options(**when(10)).enqueue("soon", -version)
    assert [ran_after(travel, it) for it in (20, 900, 100)] == [[], [-2], [-2, 2]]


def test_its_expiry_moves_with_it(travel):
    job = reindex.with_options(expires=20)
    job.enqueue("a", 1), travel(40), job.enqueue("a", 2)
    assert ran_after(travel, 51) == [2]


def test_dispatches_while_it_runs_make_one_follow_up_that_does_not_overlap_it(database):
    worker, first = Worker(), reindex_now.enqueue("a", 1).id
    database.execute(f"UPDATE queuety_jobs SET resolved = {Resolution.FINAL}, available_at = 0")
    assert worker.turn() == [first]
    (follow_up,) = {reindex_now.enqueue("a", version).id for version in (2, 3)}
    default_client._open().travel(1)
    assert worker.turn() == [first]
    assert "has the same debounce key" in queuety.get_job(follow_up).waiting_for
    assert worker.turn(first) == [follow_up]
    assert [queuety.get_job(it).payload["version"] for it in (first, follow_up)] == [1, 3]


def test_so_do_dispatches_while_it_backs_off(travel):
    first = reindex.enqueue("a", 1, fails=True).id
    assert ran_after(travel, 60) == [1]
    assert reindex.enqueue("a", 2).id == reindex.enqueue("a", 3).id != first
    assert [ran_after(travel, 100), ran_after(travel, 300)] == [[1], [1, 1, 3]]


def test_a_buried_or_cancelled_job_holds_up_no_later_one(travel):
    reindex.with_options(max_attempts=1).enqueue("a", 1, fails=True)
    ran_after(travel, 60)
    queuety.cancel(reindex.enqueue("a", 2).id)
    reindex.enqueue("a", 3)
    assert ran_after(travel, 60) == [1, 3]


@pytest.mark.parametrize("has_twin", [False, True])
@pytest.mark.parametrize("commits", [False, True])
def test_it_is_part_of_the_callers_transaction(database, travel, has_twin, commits):
    if has_twin:
        reindex.enqueue("a", 1)
    with closing(database.connect()) as connection:
        assert len({reindex.dispatch("a", n).using(connection) for n in (2, 3)}) == 1
        connection.commit() if commits else connection.rollback()
    assert ran_after(travel, 60) == ([3] if commits else [1] * has_twin)


@pytest.mark.engines("postgres", "mysql")
def test_a_twin_is_not_claimed_while_a_transaction_is_replacing_it(database, travel):
    reindex.with_options(fair_key="t").enqueue("a", 1)
    queuety.pause("default"), ran_after(travel, 60), queuety.resume("default")
    with closing(database.connect()) as connection:
        reindex.dispatch("a", 2).fair_key("t").using(connection)
        run.with_options(fair_key="t", expires=600, sequence="s").enqueue("other")
        assert ran_after(travel, 60) == ["other"]
        connection.commit()
    assert ran_after(travel, 0) == ["other", 2]


@pytest.mark.engines("postgres", "mysql")
@pytest.mark.parametrize("resolved", [Resolution.DECLARED, Resolution.FINAL])
def test_a_dispatch_that_waits_for_its_twins_claim_makes_a_follow_up(database, travel, resolved):
    first, worker = reindex.enqueue("a", 1).id, BatchingWorker(runners=1)
    database.execute(f"UPDATE queuety_jobs SET resolved = {resolved}")
    travel(60)
    with ThreadPoolExecutor() as threads:

        def claim(tx):
            worker.exchange(tx)
            return threads.submit(reindex.enqueue, "a", 2)

        follow_up = worker.database.write(claim).result().id
    assert worker.ids == [[first]] != [[follow_up]]
    worker.turn()
    assert reindex.enqueue("a", 3).id == follow_up
    assert ran_after(travel, 60) == [3]


def test_the_fake_keeps_the_last_payload():
    with queuety.fake() as fake:
        assert reindex.enqueue("a", 1).id == reindex.enqueue("a", 2).id
        assert fake.pushed(reindex) == [reindex.job("a", 2)]


@pytest.mark.parametrize("fate", ["completed", "purged", "cancelled", "started"])
@pytest.mark.parametrize("is_borrowed", [False, True])
def test_unique_for_keeps_the_key_whatever_becomes_of_the_job(database, travel, fate, is_borrowed):
    def dispatch(**options):
        with closing(database.connect()) as connection:
            options["connection"] = connection if is_borrowed else None
            job_id = run.with_options(**options).enqueue("digest").id
            connection.commit()
        return job_id

    first = dispatch(unique_for=60, unique_while_processing=fate != "started")
    queuety.cancel(first) if fate == "cancelled" else queuety.drain()
    travel(50)
    if fate == "purged":
        assert queuety.purge(0) == 1
    assert dispatch(unique_for=60) == dispatch(unique=True) == first
    travel(11)
    assert dispatch(unique_for=60) == dispatch(unique_for=60) != first


def test_a_live_job_keeps_its_key_for_longer_and_no_row_outlives_both(database, travel):
    job, upkeep = run.with_options(unique_for=60), FlowUpkeep(default_client._open())
    job.enqueue("over"), queuety.drain()
    live = job.enqueue("live").id
    travel(61), upkeep.purge()
    assert (job.enqueue("live").id, database.count("queuety_unique_keys")) == (live, 1)
    queuety.drain()
    assert database.count("queuety_unique_keys") == 0


@queuety.task(unique_for=60)
def digest(user):
    pass


def test_on_a_definition_it_makes_every_dispatch_unique():
    ids = queuety.batch(digest.job(it) for it in "aba")
    assert ids[0] == ids[2] == digest.enqueue("a").id != ids[1]
    assert digest.with_options(unique=False).enqueue("a").id not in ids


@pytest.mark.parametrize(("job", "seconds"), [(reindex, 2000), (reindex_now, 1190)])
def test_the_last_payload_has_all_of_its_time_to_expire(travel, job, seconds):
    job.with_options(expires=1200).enqueue("a", 1), travel(seconds)
    job.with_options(expires=1200).enqueue("a", 2)
    assert ran_after(travel, 60) == [2]


def test_an_earlier_dispatchs_long_delay_is_replaced_too(travel):
    reindex.with_options(delay=3600).enqueue("a", 1), travel(1000)
    reindex.enqueue("a", 2)
    assert ran_after(travel, 60) == [2]
