"""What a deploy does to schedules: which stored one a declaration is, and who ticks it."""

import json
import signal
from itertools import permutations

import pytest
from composed_jobs import tick
from msgspec.structs import replace
from support.events import labels, until
from support.processes import write

import queuety
from queuety.builders.schedules import declared_schedules, new_schedule
from queuety.default_client import default_client
from queuety.model.schedules.ticks import Cron
from queuety.runner.protocol import Ready
from queuety.settings import Settings
from queuety.store.owners import schedule_rows, schedules
from queuety.store.reports import doctor_checks
from queuety.supervisor.maintenance import schedule_ticker
from queuety.supervisor.maintenance.heartbeat import Heartbeat

A, B, C = ("a", 600), ("b", 600), ("c", 600)


@pytest.fixture(autouse=True)
def _undo_at_every_step(monkeypatch):
    monkeypatch.setattr(schedule_ticker, "_UNDO_SECONDS", 0)


def running():
    heartbeat = Heartbeat(default_client._open(), ["default"], 30)
    heartbeat.beat()
    return heartbeat


def start_worker(heartbeat=None, name=None, **modules):
    """Its app has these modules, each with its schedules. Return a function that ticks."""
    for module, declared in modules.items():
        for label, every in declared:
            scope = {"__name__": module, "queuety": queuety, "job": tick.job(label)}
            exec(f"queuety.schedule(job, every={every}, name={name!r})", scope)
    ready = Ready(Settings(), {}, declared_schedules(), list(modules))
    queuety.builders.schedules._declared.clear()
    ticker = schedule_ticker.Ticker(default_client._open(), heartbeat and heartbeat.worker.id)
    ticker.follow(ready)
    return lambda: ticker.follow(ready)


def rows():
    found = default_client._open().read(schedule_rows.read_all)
    by_work = {
        (json.loads(bytes(it.schedule.payload))["label"], it.schedule.timing.seconds): it
        for it in found
    }
    assert len(by_work) == len(found)
    return by_work


def pause(which):
    default_client._open().write(schedules.set_paused, rows()[which].schedule.name, True)


def paused():
    return [which for which, row in rows().items() if row.state.is_paused]


def after(seconds, *workers):
    """The labels of the jobs that these workers have dispatched by then."""
    before = len(queuety.list_jobs())
    default_client._open().travel(seconds)
    for step in workers:
        step()
    return sorted(job.payload["label"] for job in queuety.list_jobs()[::-1][before:])


@pytest.mark.parametrize("later", [[B], [A], [B, A], [C, A, B], [B, C], [C, A]])
def test_unnamed_schedules_keep_their_own_pause_and_ticks(sqlite, later):
    worker = start_worker(clock=[A, B])
    pause(A)
    assert after(601, worker) == ["b"]
    before = rows()
    start_worker(clock=later)
    now = rows()
    assert sorted(now) == sorted(later)
    for which in now.keys() & before.keys():
        assert now[which].state == before[which].state
        assert now[which].schedule.name == before[which].schedule.name
    assert C not in now or (now[C].state.is_paused, now[C].state.last_tick) == (False, None)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([A], [("z", 5)]),
        ([A, B], [("a", 5), B]),
        ([A, B], [("a", 5), ("b", 6)]),
        ([A, ("a", 900)], [("a", 5), ("a", 900)]),
        ([A, ("b", 900)], [("z", 600), ("b", 900)]),
        ([A, ("b", 900)], [("a", 900), ("b", 600)]),
    ],
)
def test_an_edit_keeps_the_pause_in_any_order(sqlite, first, later):
    for order in permutations(later):
        start_worker(clock=[])
        start_worker(clock=first)
        pause(A)
        start_worker(clock=order)
        assert (sorted(rows()), paused()) == (sorted(later), later[:1])


def test_rows_numbered_by_their_order_keep_their_pauses(database):
    """As they were stored before a row said that it was unnamed."""
    for label in "ab":
        name = "composed_jobs.tick" + "#2" * (label == "b")
        queuety.schedule(tick.job(label), every=600, name=name)
    queuety.drain()
    pause(B)
    queuety.builders.schedules._declared.clear()
    for label in "ba":
        queuety.schedule(tick.job(label), every=600)
    queuety.drain()
    assert (sorted(rows()), paused()) == ([A, B], [B])


def test_a_new_field_in_every_payload_keeps_the_pause(sqlite, cli):
    for label in "ab":
        queuety.schedule("report", {"of": {"label": label}}, every=600)
    queuety.drain()
    cli("schedule", "pause", "report")
    queuety.builders.schedules._declared.clear()
    for label in "ba":
        queuety.schedule("report", {"of": {"label": label, "new": 1}, "new": 2}, every=600)
    queuety.drain()
    listed = json.loads(cli("schedule", "list", "--format=json").out)
    assert {it["payload"]["of"]["label"]: it["paused"] for it in listed} == {"a": True, "b": False}


def test_a_zone_that_this_machine_lacks_delays_no_other_worker(sqlite):
    valid = new_schedule(tick.job("far"), None, (60, None, None), "far", "allow", {})
    database = default_client._open()
    row = database.write(schedules.add, valid)
    row.schedule = replace(valid, timing=Cron("* * * * *", "Not/Here"))
    database.write(lambda tx: schedule_rows.save(tx, row, redefine=True))
    assert after(601, start_worker(clock=[A])) == ["a"]
    assert [it.name for it in database.read(schedules.due)[0]] == ["far"]


def test_two_apps_may_each_schedule_one_job(sqlite):
    ours, theirs = start_worker(shop=[A]), start_worker(blog=[B])
    start_worker(shop=[A])
    assert after(601, ours, theirs) == ["a", "b"]


def test_two_apps_may_give_one_name(database):
    start_worker(name="nightly", shop=[A])
    theirs = start_worker(name="nightly", blog=[B])
    ours = start_worker(name="nightly", shop=[A])
    assert after(601, ours, theirs) == ["a", "b"]
    pause(B)
    start_worker(name="nightly", blog=[C])
    names = {which: row.schedule.name for which, row in rows().items()}
    assert (names, paused()) == ({A: "nightly", C: "nightly#2"}, [C])


def test_an_app_that_starts_at_the_same_time_keeps_its_name(database, monkeypatch):
    start_worker(name="nightly", shop=[A])
    with monkeypatch.context() as patch:
        patch.setattr(schedule_rows, "read_all", lambda tx: [])  # read before the other's commit
        start_worker(name="nightly", blog=[B])
    assert sorted(rows()) == [A, B]


def test_old_code_that_restarts_last_changes_nothing_for_good(database):
    new = start_worker(running(), shop=[("a", 900), B])
    pause(B)
    old = start_worker(last := running(), shop=[A])
    for step in (new, old, new):
        step()
        assert sorted(rows()) == [A, B]
    last.leave()
    new()
    assert (sorted(rows()), paused()) == ([("a", 900), B], [B])


def test_a_real_worker_restores_its_edit_after_an_older_one_has_come_and_gone(sqlite, processes):
    def deploy(seconds):
        code = f"queuety.schedule(tick.job('a'), every={seconds})"
        write("shop.py", f"import queuety; from composed_jobs import tick; {code}")

    deploy(9000)
    processes.worker(app="shop")
    deploy(600)
    older = processes.worker(app="shop")
    assert list(rows()) == [A]
    older.signal(signal.SIGTERM)
    until(lambda: list(rows()) == [("a", 9000)])


def test_a_dropped_schedule_is_removed_with_the_last_worker_that_has_it(database):
    first, second = running(), running()
    old = start_worker(first, shop=[A, B])
    start_worker(second, shop=[A, B])
    new = start_worker(running(), shop=[A])
    second.leave()
    assert after(601, new, old) == ["a", "b"]
    first.leave()
    new()
    assert sorted(rows()) == [A]


def test_a_module_that_leaves_the_app_stops_ticking_with_its_last_worker(database):
    old = start_worker(shop=[A], gone=[B, C])
    pause(C)
    new = start_worker(shop=[A])
    assert after(601, new, old) == ["a", "b"]
    assert after(600, new) == ["a"]
    assert new() > 0.5  # it does not spin on what it leaves alone
    rolled_back = start_worker(shop=[A], gone=[B, C])
    assert (after(600, new, rolled_back), paused()) == (["a", "b"], [C])


def test_an_old_worker_that_restarts_last_brings_nothing_back_for_good(sqlite):
    new = start_worker(shop=[A])
    start_worker(shop=[A, B])
    assert after(601, new) == ["a"]


def test_a_deleted_module_dispatches_nothing_and_doctor_names_it(sqlite, processes):
    for module in ("kept", "gone"):
        call = f"queuety.schedule(tick.job({module!r}), every=600, name={module!r})"
        write(f"{module}.py", f"import queuety\nfrom composed_jobs import tick\n{call}\n")
    processes.drain(app="kept,gone")
    queuety.schedule(tick.job("kept"), every=600, name="kept")
    database = default_client._open()
    heartbeat = Heartbeat(database, ["default"], 30)
    heartbeat.beat()
    database.travel(700)
    heartbeat.beat()
    assert (queuety.drain(), labels("tick")) == (1, ["kept"])
    (found,) = database.read(doctor_checks.problems)
    assert found.problem.startswith("the schedule gone has been due for")
    assert found.remedy.endswith("app has gone, or run `queuety schedule remove gone`")
