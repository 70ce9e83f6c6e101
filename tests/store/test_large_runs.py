"""A step costs the same however long its workflow is, and an item however long its list is."""

import sys
from contextlib import closing, contextmanager
from pathlib import Path

import large_runs as app
import pytest
from large_runs import items, labelled, with_more_steps
from support.claiming import Worker
from support.databases import run
from support.events import events, until

import queuety
from queuety import find_workflow, workflow
from queuety.payloads import branch_state
from queuety.store.sql.statement_runner import StatementRunner


@pytest.fixture
def counting(database, monkeypatch):
    """Counts the bytes of values that are read, and those that are written."""
    totals = {}
    rows, bound = StatementRunner.rows, StatementRunner._bound

    def size(values):
        return sum(len(it) for it in values if isinstance(it, bytes | str))

    def counted_rows(*arguments, **params):
        found = rows(*arguments, **params)
        totals["read"] += sum(map(size, found))
        return found

    def counted_params(tx, params):
        totals["written"] += size(params.values())
        return bound(tx, params)

    @contextmanager
    def count():
        totals.update(read=0, written=0)
        counted = {}
        with monkeypatch.context() as patch:
            patch.setattr(StatementRunner, "rows", counted_rows)
            if database.engine == "sqlite":
                with adding_log_growth(database, totals):
                    yield counted
            else:
                patch.setattr(StatementRunner, "_bound", counted_params)
                yield counted
        counted.update(totals)

    return count


@contextmanager
def adding_log_growth(sqlite, totals):
    """While a snapshot is open, every page that is written goes to the end of the log."""
    log = Path(f"{sqlite.path}-wal")
    with closing(sqlite.connect(autocommit=True)) as reader:
        run(reader, "PRAGMA wal_checkpoint(TRUNCATE)")
        run(reader, "BEGIN")
        run(reader, "SELECT count(*) FROM queuety_runs")
        yield
        totals["written"] += log.stat().st_size


def assert_flat(small, large):
    assert 0 < large["read"] < 1.3 * small["read"]
    assert 0 < large["written"] < 1.3 * small["written"]


def test_an_item_costs_the_database_the_same_in_a_longer_list(counting):
    def cost(count):
        queue = f"of {count}"
        flow = workflow("list").on_queue(queue).for_each("items", app.label_of)
        flow.dispatch({"items": items(count)})
        worker = Worker(queue, runners=1)
        running = worker.turn()
        with counting() as counted:
            for _ in range(20):
                running = worker.turn(*running)
        assert running
        return counted

    assert_flat(cost(100), cost(3000))


def test_a_step_costs_the_same_in_a_longer_workflow(counting):
    def cost(count):
        flow = workflow("long")
        for _ in range(8):
            flow = flow.then(app.vary).then(app.vary).wait_for_signal("go", timeout=1000)
        run_id = with_more_steps(flow.wait_for_signal("never"), count).dispatch({"text": "x" * 100})
        queuety.drain()
        with counting() as counted:
            for _ in range(8):
                find_workflow(run_id).signal("go")
                queuety.drain()
        assert find_workflow(run_id).state["n"] == 16
        return counted

    assert_flat(cost(100), cost(1000))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts what a process reads")
@pytest.mark.parametrize("slots", [1, 2])
def test_a_runner_is_sent_the_same_for_an_item_of_a_longer_list(sqlite, processes, slots):
    def cost(count):
        Path("events.jsonl").unlink(missing_ok=True)
        queue = f"of-{count}"
        flow = workflow("list").on_queue(queue).for_each("items", app.note_bytes_read)
        flow.dispatch({"items": items(count)})
        worker = processes.worker("--queue", queue, "--concurrency", slots, app="large_runs")
        until(lambda: len(events("item")) > 15)
        worker.end()
        return events("item")[15]["read"] - events("item")[3]["read"]

    assert cost(3000) < 2 * cost(100) + 10_000


def test_a_list_is_parsed_once_although_the_items_of_several_runs_take_turns(monkeypatch):
    parsed, split_fields = [], branch_state.split_fields
    monkeypatch.setattr(
        branch_state, "split_fields", lambda it: parsed.append(it) or split_fields(it)
    )
    states = [b'{"turn":%d,"items":[%b0]}' % (n, b"0," * 5000) for n in range(10)]
    for state in states * 3:
        branch_state.state_for_an_item(state)
    assert parsed == states


# What is cached is never out of date


def two_lists():
    first = workflow("twice").for_each("items", app.label_of, result_key="first")
    return first.wait_for_signal("go").for_each("items", app.label_of, result_key="second")


def test_items_get_the_state_as_a_signal_has_left_it(database, processes):
    processes.worker(app="large_runs")
    run_id = two_lists().dispatch(labelled("old"))
    queuety.signal(run_id, "go", {"label": "new"})
    state = find_workflow(run_id).wait(30)
    assert (state["first"], state["second"]) == (["old"] * 3, ["new"] * 3)


def test_a_run_with_the_id_of_an_earlier_one_has_its_own_plan_and_state(sqlite):
    for label in ("one", "two"):
        flow = workflow(label).for_each("items", app.label_of, result_key=label)
        run_id = with_more_steps(flow, 50).dispatch(labelled(label))
        queuety.drain()
        assert (run_id, find_workflow(run_id).state[label]) == (1, [label] * 3)
        queuety.purge(0)
        sqlite.execute("DELETE FROM sqlite_sequence WHERE name = 'queuety_runs'")


@pytest.mark.engines("mysql")
def test_a_large_plan_is_read_although_the_callers_snapshot_lacks_its_run(database):
    queuety.stats()
    with closing(database.connect()) as connection:
        run(connection, "SELECT count(*) FROM queuety_runs")
        flow = workflow("newer than a snapshot").wait_for_signal("go")
        run_id = with_more_steps(flow, 50).dispatch()
        queuety.signal(run_id, "go", connection=connection)
        connection.commit()
    assert queuety.drain() == 50


def test_a_large_plan_that_cannot_be_read_keeps_its_steps_waiting(database, travel):
    flow = workflow(f"damaged in {database.engine}")  # a plan that this process has not cached
    run_id = with_more_steps(flow, 50).dispatch()
    ((good,),) = database.execute("SELECT plan FROM queuety_runs")
    database.store("queuety_runs", "plan", good.replace(b'"Call"', b'"Gather"'), "1 = 1")
    assert queuety.drain() == 0
    assert "its plan cannot be read" in find_workflow(run_id).error
    database.store("queuety_runs", "plan", good, "1 = 1")
    travel(31)
    assert queuety.drain() == 50
