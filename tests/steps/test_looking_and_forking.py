"""`steps()`, `fork`, their commands and pages, and steps in tests and under encryption."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from step_jobs import async_order, listener, napper, order, plain, print_label, square, work
from support.events import events, labels, note

import queuety
from queuety.model.encryption import new_key


def finished(task=order):
    handle = task.enqueue("x")
    handle.signal("approved", "ops")
    while handle.record().status == "pending":
        queuety.drain()
    return handle


@pytest.mark.parametrize("task", [order, async_order])
def test_a_fork_keeps_the_steps_before_one_and_leaves_the_original_alone(database, task):
    original = finished(task)
    before = original.steps(), original.record()
    for child in original.steps()[-2].job_ids:
        queuety.delete(child)
    fork = original.fork(before[0][-1].name)
    assert fork.steps() == before[0][:-1]
    queuety.drain()
    assert fork.wait(0) == original.wait(0) == ["x shipped", "ops", ["L1", "L2"]]
    assert (labels("work"), labels("child")) == (["x charged", "x shipped", "x shipped"], [1, 2])
    assert (original.steps(), original.record()) == before


def test_a_fork_from_the_first_step_starts_afresh_with_new_step_ids(database):
    fork = finished().fork("work")
    queuety.drain()
    assert fork.record().waiting_for == "the signal approved"
    assert len({it["step_id"] for it in events("work")}) == 3


def test_a_fork_runs_a_step_again_whose_error_was_saved(job, sqlite):
    Path("down").touch()
    charge = queuety.step(name="charge")(lambda: 1 // (not Path("down").exists()))

    def code():
        plain.dispatch("once")
        try:
            return charge()
        finally:
            work("cleanup")

    handle = job(code, unique=True, queue="money", metadata={"a": 1})
    queuety.drain()
    Path("down").unlink()
    fork = handle.fork("charge")
    queuety.drain()
    assert (handle.record().status, fork.wait(0), labels("plain")) == ("buried", 1, ["once"])
    assert (fork.record().queue, fork.record().metadata) == ("money", {"a": 1})
    with pytest.raises(queuety.NotFound, match="no step 'chrage'; did you mean 'charge'"):
        handle.fork("chrage")


def test_the_commands_signal_inspect_and_fork(database, cli):
    handle = order.enqueue("x")
    queuety.drain()
    shown = cli("inspect", handle.id).out
    assert '"x charged"' in shown and f"wait id {handle.steps()[-1].wait_id}" in shown
    assert "keeps typo until" in cli("signal", handle.id, "typo").out
    send = ("signal", handle.id, "approved", "--data", '{"by": 1}', "--key", "k")
    assert cli(*send).out == f"job {handle.id} was signalled\n"
    assert "the repeat was ignored" in cli(*send).out
    assert "--data is not JSON" in cli(*send[:4], "{").err
    while handle.record().status == "pending":
        queuety.drain()
    found = json.loads(cli("inspect", handle.id, "--format", "json").out)
    names = ["work", "signal:approved", "sleep", "gather:print_label", "work#2"]
    assert [it["name"] for it in found["steps"]] == names
    child = json.loads(cli("inspect", found["children"][1], "--format", "json").out)
    assert child["parent"] == handle.id
    assert f"is a fork of job {handle.id}" in cli("fork", handle.id, "--from", "work#2").out
    assert "has no step" in cli("fork", handle.id, "--from", "nothing").err
    assert "there is no job 999" in cli("signal", 999, "go").err


def test_a_jobs_page_shows_its_steps_its_parent_and_its_children(web, job):
    Path("jam-2").touch()
    handle = job(lambda: [work("<b>a"), queuety.gather([square.job(2), print_label.job(2)])])
    queuety.drain()
    page, children = web.page(f"/jobs/{handle.id}"), handle.steps()[-1].job_ids
    assert "work completed" in page.text and '"<b>a"' in page.text and "<b>" not in page.html
    assert "gather:square failed" in page.text and "parcel 2 is jammed" in page.text
    assert page.html.count("<rect ") == 2
    assert page.job_ids == children
    assert web.page(f"/jobs/{children[0]}").link(f"job {handle.id}") == f"/jobs/{handle.id}"


def test_a_double_click_sends_one_signal_and_an_old_tab_none(web, job):
    handle = job(lambda: [queuety.wait_for_signal("go").data for _ in range(2)])
    queuety.drain()
    assert web.page("/jobs?signal=go").job_ids == [handle.id]
    assert not web.page("/jobs?signal=other").job_ids
    (path, fields), (_, old_tab) = (web.page(f"/jobs/{handle.id}").form("Send") for _ in "ab")
    assert "was signalled" in web.send(path, fields | {"data": "1"}).message
    queuety.drain()
    assert "the repeat was ignored" in web.send(path, fields | {"data": "1"}).message
    assert web.send(path, old_tab | {"data": "2"}).status == 409
    path, fields = web.page(f"/jobs/{handle.id}").form("Send")
    web.send(path, fields | {"data": "3"})
    queuety.drain()
    assert handle.wait(0) == [1, 3]


def test_a_double_click_makes_one_fork(web):
    handle = finished()
    path, fields = web.page(f"/jobs/{handle.id}").form("Fork")
    first, second = (web.send(path, fields | {"step": "work#2"}).message for _ in "ab")
    assert first == second and "is a fork of" in first
    assert len(queuety.list_jobs(handler="step_jobs.order")) == 2


@pytest.mark.parametrize("task", [order, async_order])
def test_under_eager_sleeps_pass_and_a_signal_runs_the_rest(sqlite, task):
    with queuety.testing.eager():
        assert napper.enqueue().wait() == "woke"
        handle = task.enqueue("x")
        assert handle.record().waiting_for == "the signal approved"
        handle.signal("approved", "ops")
        assert handle.wait() == ["x shipped", "ops", ["L1", "L2"]]


def test_under_eager_a_childs_failure_goes_to_its_parent(job, sqlite):
    Path("jam-1").touch()
    with queuety.testing.eager():
        handle = job(lambda: str(queuety.gather([print_label.job(1)], return_exceptions=True)[0]))
        assert handle.wait() == "OSError: parcel 1 is jammed"
        with pytest.raises(queuety.JobError, match="jammed"):
            job(lambda: queuety.gather([print_label.job(1)]))


def test_under_eager_a_job_that_loops_for_ever_returns(job, sqlite):
    def code():
        work("bill")
        queuety.sleep(60)
        raise queuety.Restart

    with queuety.testing.eager():
        assert job(code).record().status == "pending"
        assert len(labels("work")) == 2


def test_the_fake_records_children_and_signals(sqlite, fake):
    waiting = listener.enqueue()
    waiting.signal("go", 1)
    fake.assert_signalled("go", lambda it: (it.job_id, it.data) == (waiting.id, 1))
    finished()
    fake.assert_pushed_times(print_label, 2)


def test_steps_signals_and_results_are_encrypted_and_rotate(job, database, cli):
    old, new = new_key(), new_key()
    queuety.configure(encryption_keys=[old])
    fails = queuety.step(key=lambda it: it)(lambda it: {}[it])

    def code():
        with pytest.raises(KeyError):
            fails("planted")
        found = [work("planted"), *queuety.gather([plain.job("planted")])]
        queuety.wait_for_signal("go")
        return [*found, queuety.wait_for_signal("early").data]

    handle = job(code)
    handle.signal("early", "planted", key="planted")
    queuety.drain()
    for table in ("jobs", "checkpoints", "signals", "child_endings"):
        rows = database.execute(f"SELECT * FROM queuety_{table}")
        assert rows and "planted" not in repr(
            [[bytes(it) if isinstance(it, memoryview) else it for it in row] for row in rows]
        )
    queuety.configure(encryption_keys=[new, old])
    assert cli("keys", "rotate").code == 0
    queuety.configure(encryption_keys=[new])
    (handle := queuety.find_job(handle.id)).signal("go")
    queuety.drain()
    assert handle.wait(0) == ["planted"] * 3
    assert len(labels("work")) == 1


@pytest.mark.parametrize("damage", [b"{", b'{"kind":"step","from_the_future":1}'])
def test_a_job_whose_steps_cannot_be_read_runs_none_again(database, damage):
    handle = order.enqueue("x")
    queuety.drain()
    database.store("queuety_checkpoints", "entry", damage, "id > 0")
    handle.signal("approved")
    queuety.drain()
    assert handle.record().waiting_for.startswith("a worker that can read it")
    assert labels("work") == ["x charged"]
    assert "cannot be read" in handle.steps()[0].name


@pytest.mark.engines("sqlite")
def test_a_new_job_with_an_old_id_inherits_nothing(database):
    finished()
    old = order.enqueue("old")
    old.signal("other")
    queuety.drain()
    database.execute("DELETE FROM queuety_jobs")
    database.execute("DELETE FROM sqlite_sequence WHERE name = 'queuety_jobs'")
    again = finished()
    assert (again.id, labels("work")[-2:]) == (1, ["x charged", "x shipped"])
    assert len(again.steps()) == 5
    queuety.recover()
    assert database.count("queuety_signals") == 0


def test_a_fork_keeps_what_was_saved_after_its_step_had_failed_once(job, sqlite):
    @queuety.step(key=lambda label: label)
    def flaky(label):
        note("tried", label=label)
        return 1 // (len(events("tried", label=label)) > 1)

    def code():
        with suppress(ZeroDivisionError):
            flaky("charge")
        plain.dispatch("ping")
        flaky("ship")

    handle = job(code)
    queuety.drain()
    fork = handle.fork(handle.steps()[-1].name)
    queuety.drain()
    assert fork.record().status == "completed"
    assert (labels("tried")[4:], labels("plain")) == (["ship"], ["ping", "ping"])


@queuety.task(middleware=[queuety.middleware.WithoutOverlapping("export", skip=True)])
def export(forks=None):
    if forks:
        queuety.find_job(forks).fork("work#2")
        queuety.drain()
    return [work("a"), work("b")]


def test_a_fork_with_steps_is_not_skipped_for_an_overlap(sqlite):
    first = export.enqueue()
    queuety.drain()
    export.enqueue(first.id)
    queuety.drain()
    assert [it.result for it in queuety.list_jobs()] == [["a", "b"]] * 3
