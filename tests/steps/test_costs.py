"""What steps cost in statements, and that a large history is read and removed in bounded parts."""

import pytest
from step_jobs import many_steps, sum_of_squares

import queuety
from queuety.default_client import default_client
from queuety.store.jobs import manual_actions, next_due
from queuety.store.sql.statement_runner import StatementRunner
from queuety.store.steps import step_rows


@pytest.fixture
def statements(monkeypatch):
    """Each time that statements are sent, the text of the first."""
    sent = []
    for name in ("execute", "execute_many", "ask"):

        def counted(tx, statement, *rows, method=getattr(StatementRunner, name), **params):  # noqa: B008
            rows = [list(it) for it in rows]
            sent.extend([tx.text(statement)] if rows != [[]] else [])
            return method(tx, statement, *rows, **params)

        monkeypatch.setattr(StatementRunner, name, counted)
    return sent


@queuety.task
def steps_then_a_signal(count):
    many_steps(count)
    queuety.wait_for_signal("go")


def test_a_step_is_two_statements_and_a_replay_reads_any_number_in_two(database, statements):
    handle = steps_then_a_signal.enqueue(300)
    queuety.drain()
    assert 600 < len(statements) < 700
    handle.signal("go")
    statements.clear()
    queuety.drain()
    assert handle.record().status == "completed"
    assert sum(it.count("FROM queuety_checkpoints") > 0 for it in statements) == 2


@pytest.mark.engines("sqlite")
def test_a_plain_job_touches_none_of_the_tables(database, statements):
    many_steps.enqueue(0)
    queuety.drain()
    queuety.purge(0)
    tables = ("checkpoints", "signals", "children", "child_endings", "chunks", "artifact_parts")
    others = {*statements} - {default_client._open().engine.text(next_due._NEXT_DUE)}
    assert not [it for it in others if any(f"queuety_{name}" in it for name in tables)]


def test_a_long_history_is_read_and_purged_in_pages(database, monkeypatch):
    monkeypatch.setattr(step_rows, "_PAGE_BYTES", 500)
    handles = [steps_then_a_signal.enqueue(40), sum_of_squares.enqueue(300)]
    queuety.drain()
    handles[0].signal("go")
    queuety.drain()
    assert (len(handles[0].steps()), database.count("queuety_checkpoints")) == (41, 44)
    assert handles[1].wait(0) == sum(it**2 for it in range(300))


@pytest.mark.slow
@pytest.mark.engines("sqlite")
def test_one_purge_removes_the_steps_of_only_so_many_jobs(database):
    ids = [many_steps.enqueue(1).id for _ in range(3)]
    queuety.drain()
    copied = "job_id, started_at, finished_at, entry"
    for _ in range(14):
        database.execute(
            f"INSERT INTO queuety_checkpoints ({copied}) SELECT {copied} FROM queuety_checkpoints"
        )
    assert default_client._open().write(manual_actions.purge_page, 0) == (2, True)
    assert [it.id for it in queuety.list_jobs()] == ids[2:]
    assert (queuety.purge(0), database.count("queuety_checkpoints")) == (1, 0)
