"""An exchange costs the same, whatever limits its jobs have and whatever else is stored."""

import tracemalloc

import pytest
from sample_jobs import nothing
from support.claiming import BatchingWorker, Worker
from support.costs import reads

import queuety
from queuety.model.jobs.attempts import Outcome, Verdict
from queuety.store import workers
from queuety.store.jobs import promotion
from queuety.supervisor.outbox import MOST_BYTES, Outbox

on_servers = pytest.mark.engines("postgres", "mysql")

KINDS = {
    "plain": lambda n: {},
    "last attempts": lambda n: {"max_attempts": 1},
    "group": lambda n: {"concurrency_group": "g", "concurrency_limit": 4},
    "tenants": lambda n: {"concurrency_group": n % 50, "concurrency_limit": 1},
    "rate": lambda n: {"rate_limit": (10**6, 86400)},
    "tenants and a rate": lambda n: KINDS["tenants"](n) | KINDS["rate"](n),
}


def add(count, **options):
    return queuety.batch([{"handler": nothing.job(), **options}] * count)


def round_trips(proxy, *queues, room):
    """Of an exchange that settles full batches and claims the next."""
    with queuety.Queuety(proxy.url) as client:
        worker = BatchingWorker(*queues, room=room, client=client)
        for _ in range(3):  # the first two prepare statements, and add the rows that lock limits
            before = proxy.round_trips
            assert sum(map(len, worker.turn())) == 2 * room
        cost = proxy.round_trips - before
        worker.database.write(workers.leave, worker.worker.id, ())
    return cost


@on_servers
@pytest.mark.parametrize("kind", KINDS)
def test_an_exchange_takes_a_few_round_trips_however_many_jobs_it_has(database, proxy, kind):
    queuety.batch({"handler": nothing.job(), **KINDS[kind](n)} for n in range(2000))
    few, many = (round_trips(proxy, room=room) for room in (19, 190))
    assert many <= few + 1 <= {"postgres": 9, "mysql": 16}[database.engine]


@on_servers
def test_and_however_many_queues_it_serves(proxy):
    def cost(count):
        queues = [f"{count} {n}" for n in range(count)]
        for_each = ({"handler": nothing.job(), "queue": it} for it in queues for _ in range(3))
        queuety.batch(for_each)
        return round_trips(proxy, *queues, room=count // 2)

    assert cost(1000) == cost(100) < 16


def test_many_queues_are_still_served_in_order(database):
    queues = [f"queue {n}" for n in range(30, 0, -1)]
    counts = {2: 1, 3: 2, 11: 30, 12: 1, 29: 9}
    ids = {at: add(counts[at], queue=queues[at]) for at in sorted(counts, reverse=True)}
    worker = BatchingWorker(*queues, runners=1, room=10)
    claimed = [job_id for _ in range(5) for job_id in worker.turn()[0]]
    assert claimed == [job_id for at in counts for job_id in ids[at]]


def test_a_large_rate_reads_no_more_after_many_starts(database, travel):
    def cost_after(starts):
        add(starts + 30, rate_limit=(10**6, 86400))
        filler = BatchingWorker(runners=1, room=starts)
        filler.turn()
        worker.worker, worker.batches = filler.worker, filler.batches
        worker.turn()
        travel(60)
        worker.turn()
        cost = worker.database.write(reads, database, worker.exchange)
        assert worker.turn() == [[]]
        return cost

    worker = BatchingWorker(runners=1, room=10)
    few = cost_after(300)
    assert cost_after(3000) < 1.3 * few + 100


def test_a_large_rate_is_exact_as_starts_come_and_go(database, travel):
    add(4000, rate_limit=(1200, 600))
    ours = BatchingWorker(runners=1, room=500)
    with queuety.Queuety(database.url) as client:
        theirs = BatchingWorker(runners=1, room=300, client=client)

        def claimed(worker, **how):
            return len(worker.turn(**how)[0])

        def wait(seconds):
            travel(seconds)
            theirs.database.travel(seconds)

        assert [claimed(ours), claimed(theirs), claimed(ours)] == [500, 300, 400]
        assert claimed(theirs) == 0
        wait(1)
        assert claimed(ours, verdict=Verdict.GIVEN_BACK) == 400
        wait(300)
        assert claimed(ours) == 0
        wait(305)  # the first 800 have left the window
        assert sum(claimed(it) for it in [theirs, ours] * 3) == 800


def test_a_backlog_under_a_full_limit_delays_no_job_behind_it(database):
    add(1, rate_limit=(1, 600))
    worker = BatchingWorker(runners=1, room=2)
    worker.turn()
    add(25_000, rate_limit=(1, 600))
    unrelated = add(1)
    assert worker.turn() == [unrelated]
    for _ in range(2):
        worker.turn()
    assert database.count("queuety_jobs WHERE state = 0") == 0


@pytest.mark.parametrize("urgent", [{"priority": "urgent"}, {"queue": "first"}], ids=str)
def test_a_backlog_of_delayed_jobs_delays_no_urgent_one(database, travel, urgent):
    def costs(count):
        add(count, delay=10)
        (job_id,) = add(1, delay=20, **urgent)
        travel(30)
        worker = BatchingWorker("first", "default", runners=1, room=2)
        assert worker.turn()[0][0] == job_id
        cost = worker.database.write(reads, database, worker.exchange)
        database.execute("DELETE FROM queuety_jobs")
        return cost

    few = costs(3 * promotion.PAGE)
    assert costs(12 * promotion.PAGE) < 1.3 * few


@pytest.mark.parametrize("count", [30, 300])
def test_an_exchange_carries_a_bounded_size_of_results(count):
    outbox, result = Outbox(), bytes(1 << 20)
    for job_id in range(count):
        outbox.add(Outcome(job_id, 1, Verdict.COMPLETED, result))
    assert outbox.is_full
    taken = list(iter(lambda: outbox.take().outcomes, []))
    assert max(map(len, taken)) * len(result) <= MOST_BYTES + len(result)
    assert [it.job_id for each in taken for it in each] == list(range(count))


@on_servers
def test_and_keeps_none_of_them_afterwards(database):
    add(8)
    worker = Worker()
    worker.turn()
    tracemalloc.start()
    try:
        for job in worker.running.values():
            result = b'"%d%s"' % (job.id, b"x" * (1 << 20))
            worker.exchange([Outcome(job.id, job.claim, Verdict.COMPLETED, result)])
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 4 * len(result)
