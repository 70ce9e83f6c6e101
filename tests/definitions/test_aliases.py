"""Jobs that were stored under a former name."""

from dataclasses import dataclass

import pytest
from support.events import events
from support.processes import write

import queuety
from queuety.definitions import registry

RENAMED = """
    import queuety
    from support.events import note

    hook = lambda job, error: note("hook", n=job.n)

    @queuety.task(aliases=["shop.old"], failed=hook, max_attempts=1)
    def new(n: int):
        note("ran", n=n)
        assert n

    @queuety.task(aliases="shop.old_step")
    def step(state):
        return {"done": True}
"""


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    registry.by_alias()
    for name in ("_named", "_origins", "_by_alias", "_with_unread_aliases"):
        monkeypatch.setattr(registry, name, getattr(registry, name).copy())


@pytest.mark.parametrize("slots", [1, 4])
def test_a_worker_runs_them_with_their_hooks_and_workflows(sqlite, processes, slots):
    write("shop.py", RENAMED)
    good, bad = (queuety.enqueue("shop.old", {"n": n}) for n in (1, 0))
    run_id = queuety.workflow("order").then("shop.old_step").dispatch()
    processes.drain("--concurrency", slots, app="shop")
    assert [queuety.get_job(it).status for it in (good, bad)] == ["completed", "buried"]
    assert [it["n"] for it in events("hook")] == [0]
    assert queuety.find_workflow(run_id).state == {"done": True}


def test_classes_and_handlers_have_them_too(sqlite):
    ids = [queuety.enqueue(name, {"n": 2}) for name in ("old.Class", "old_handler")]

    @dataclass
    class Double(queuety.Job):
        job_name = "new.Class"
        aliases = ["old.Class"]
        n: int

        def handle(self):
            return 2 * self.n

    class Child(Double):
        job_name = "new.Child"

    queuety.register("new_handler", lambda payload: payload["n"], aliases=["old_handler"])
    queuety.drain()
    assert [queuety.wait(it) for it in ids] == [4, 2]
    assert queuety.get_job(queuety.enqueue("old.Class", {"n": 1})).handler == "new.Class"


@pytest.mark.parametrize("options", [{"unique": True}, {"unique": "k"}, {"debounce": 60}])
def test_a_job_under_the_old_name_is_still_a_duplicate(database, options):
    old = queuety.enqueue("before", {"n": 1}, **options)
    queuety.register("after", lambda payload: None, aliases=["before"])
    assert queuety.enqueue("after", {"n": 1}, **options) == old
    queuety.cancel(old)
    new = queuety.enqueue("after", {"n": 1}, **options)
    assert old != new == queuety.enqueue("after", {"n": 1}, **options)


def test_both_names_share_one_rate_limit(sqlite):
    queuety.batch([{"handler": "before", "rate_limit": (3, 3600)}] * 3)
    queuety.register("after", lambda payload: None, aliases=["before"], rate_limit=(3, 3600))
    queuety.batch([{"handler": "after"}] * 3)
    queuety.drain()
    assert queuety.stats()["completed"] == 3


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        ('"b", print, aliases=["old"]', "both have the alias 'old'"),
        ('"old", print', "a has the alias 'old', which is another job's name"),
    ],
)
def test_an_alias_belongs_to_one_job(sqlite, processes, second, problem):
    second = second.replace("print", "lambda it: 2")
    first = 'queuety.register("a", lambda it: 1, aliases=["old"])'
    write("shop.py", f"import queuety\n{first}\nqueuety.register({second})")
    worker = processes.queuety("drain", app="shop")
    assert worker.wait() == 1 and problem in worker.output
