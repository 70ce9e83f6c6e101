"""What one poll of a stream reads, and in how many round trips."""

import psycopg
import pytest
from output_jobs import say

import queuety
from queuety.default_client import default_client
from queuety.model.output.owners import OutputOwner
from queuety.store.output import scopes
from queuety.store.output.stream_pages import Position, next_page


@pytest.fixture
def halfway(database, job):
    """A reader's position in a stream that will have one more value once its job has slept."""
    handle = job(lambda: (say("first"), queuety.sleep(60), say("last")))
    queuety.drain()
    return default_client._open().read(next_page, Position(OutputOwner("job", handle.id), 0)).next


@pytest.mark.engines("postgres", "mysql")
def test_a_reader_that_has_had_a_value_saves_a_round_trip(halfway, travel, proxy):
    def round_trips(position):
        before = proxy.round_trips
        assert len(client._open().read(next_page, position).rows) == 1
        return proxy.round_trips - before

    travel(61)
    queuety.drain()
    with queuety.Queuety(proxy.url) as client:
        costs = [*map(round_trips, [halfway, halfway._replace(output_id=None)] * 10)]
    assert costs[-2] == costs[-1] - 1


@pytest.mark.engines("postgres")
def test_a_job_that_ends_during_a_poll_in_a_callers_transaction_loses_no_value(
    database, halfway, travel, monkeypatch
):
    def once_the_job_has_ended(tx, owners):
        of_all(tx, owners)  # which sends every query that was asked before it
        travel(61)
        queuety.drain()
        return of_all(tx, owners)

    of_all = scopes.of_all
    monkeypatch.setattr(scopes, "of_all", once_the_job_has_ended)
    with psycopg.connect(database.url) as connection:
        page = default_client._open().read_on(connection, next_page, halfway)
    assert len(page.rows) == 1 and page.next is None
