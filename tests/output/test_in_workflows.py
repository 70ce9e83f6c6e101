"""Streams, artifacts and spending in the steps of a builder's workflow."""

import pytest
from output_jobs import conclude, introduce, item, takes_turns, too_much
from support.events import events, labels
from support.streams import Follower, discards_in, values_of

import queuety
from queuety import find_workflow, workflow


def report():
    items = workflow("report").then(introduce).for_each("items", item, "done", backoff=0)
    return items.then(conclude)


def test_a_run_has_one_stream_that_outlasts_its_jobs(database):
    run = find_workflow(report().wait_for_signal("go").dispatch({"items": [*"ab"]}))
    follower = Follower(run)
    queuety.drain()
    of_b = queuety.find_job(queuety.list_jobs(handler="output_jobs.item")[0].id)
    assert (values_of(of_b.stream()), of_b.artifacts()) == (["b1", "b2"], [])
    queuety.purge(0)
    run.signal("go")
    assert (
        follower.finish() == values_of(run.stream()) == ["intro", "a1", "a2", "b1", "b2", "outro"]
    )
    assert [it.name for it in run.artifacts()] == ["notes.txt"]
    assert run.open_artifact("notes.txt").read() == b"second"


def test_a_retried_branch_leaves_its_siblings_text_whole(database, travel):
    flow = workflow("report").then(introduce).for_each("items", item, "done", backoff=60)
    run = find_workflow(flow.dispatch({"items": [*"abc"], "failing": [*"ab"]}))
    follower = Follower(run)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert follower.finish() == values_of(run.stream())
    assert follower.values == ["intro", "c1", "c2", "a1", "a2", "b1", "b2"]
    assert discards_in(run.stream()) == [1]


def test_a_branch_that_a_retry_gives_to_a_new_job_is_not_doubled(database):
    flow = workflow("report").for_each("items", item, "done", backoff=60).max_cost_units(20)
    run = find_workflow(flow.dispatch({"items": [*"abc"], "failing": ["a"], "item_cost": 10}))
    queuety.drain()
    run.retry(max_cost_units=1000)
    queuety.drain()
    assert (run.wait(0) and values_of(run.stream())) == ["b1", "b2", "a1", "a2", "c1", "c2"]


def test_nor_is_one_whose_buried_job_was_deleted(database):
    flow = workflow("report").then(introduce).for_each("items", item, "done", max_attempts=1)
    run = find_workflow(flow.dispatch({"items": ["a"], "failing": ["a"]}))
    queuety.drain()
    queuety.delete(queuety.list_jobs(status="buried")[0].id)
    assert values_of(run.stream()) == ["intro", "a1"]
    run.retry()
    queuety.drain()
    assert values_of(run.stream()) == ["intro", "a1", "a2"]


@pytest.mark.parametrize("is_a_child", [False, True])
def test_nor_is_a_step_whose_result_was_refused(database, is_a_child):
    flow = workflow("report").then(introduce).max_state_bytes(1000)
    flow.run_workflow(workflow("child").then(too_much)) if is_a_child else flow.then(too_much)
    run = find_workflow(flow.dispatch())
    queuety.drain()
    run.retry()
    queuety.drain()
    assert (run.wait(0), values_of(run.stream())) == ({"text": ""}, ["intro", "draft"])


def test_a_burst_of_retries_sends_few_chunks_again(sqlite):
    items = [str(it) for it in range(100)]
    flow = workflow("report").for_each("items", item, "done", backoff=60)
    run = find_workflow(flow.dispatch({"items": items, "failing": items}))
    queuety.drain()
    queuety.testing.travel(61)
    queuety.drain()
    assert (len(values_of(run.stream())), [*run.stream()][-1].number) == (200, 400)


def test_a_runs_budget_stops_the_steps_inside_one_of_its_jobs(database):
    run = find_workflow(workflow("report").then(takes_turns).max_cost_units(15).dispatch())
    queuety.drain()
    with pytest.raises(queuety.JobError, match="max_cost_units of report is 15, and it has spent"):
        run.wait(0)
    assert labels("turn") == [*"ab"]
    run.retry(max_cost_units=100)
    queuety.drain()
    assert (run.wait(0), labels("turn")) == ({}, [*"abcd"])


def test_a_parent_has_its_childrens_output_and_a_child_only_its_own(database):
    inner = workflow("inner").then(introduce)
    middle = workflow("middle").run_workflow(inner)
    run = find_workflow(workflow("outer").run_workflow(middle).then(conclude).dispatch())
    queuety.drain()
    assert values_of(run.stream()) == ["intro", "outro"]
    assert run.open_artifact("notes.txt").read() == b"second"
    for child in (queuety.list_workflows(name)[0] for name in ("middle", "inner")):
        assert values_of(child.stream()) == ["intro"]
        assert child.open_artifact("notes.txt").read() == b"first"


@pytest.mark.parametrize("padding", [0, 200], ids=["a small plan", "a large plan"])
def test_past_its_budget_a_run_fails_until_that_is_raised(database, padding):
    flow = workflow("report").then(introduce).then(conclude)
    for _ in range(padding):
        flow = flow.delay(0)
    run = find_workflow(flow.max_cost_units(50).dispatch({"intro_cost": 60}))
    queuety.drain()
    run.retry()
    assert (run.status, run.error) == (
        "failed",
        "max_cost_units of report is 50, and it has spent 61",
    )
    run.retry(max_cost_units=100)
    queuety.drain()
    assert (run.wait(0), len(events("conclude"))) == ({"intro_cost": 60}, 1)
    assert run.budget["cost_units"] == {"used": 62, "max": 100}


def test_the_last_step_may_pass_it(sqlite):
    flow = workflow("report").then(conclude).max_cost_units(5)
    run = find_workflow(flow.dispatch({"outro_cost": 60}))
    queuety.drain()
    assert run.wait(0) == {"outro_cost": 60}


def test_items_that_have_not_started_do_not_and_finished_ones_are_kept(database):
    state = {"items": [*"abcde"], "item_cost": 10}
    run = find_workflow(report().max_cost_units(20).dispatch(state))
    queuety.drain()
    run.retry()
    queuety.drain()
    assert (run.status, labels("item")) == ("failed", [*"ab"])
    run.retry(max_cost_units=1000)
    queuety.drain()
    assert (len(run.wait(0)["done"]), labels("item")) == (5, [*"abcde"])


def test_a_childs_spending_counts_toward_its_parents_budget(sqlite):
    inner = workflow("inner").then(introduce).then(conclude)
    flow = workflow("outer").run_workflow(inner).max_cost_units(50)
    run = find_workflow(flow.dispatch({"intro_cost": 60}))
    queuety.drain()
    with pytest.raises(queuety.JobError, match="max_cost_units of outer is 50"):
        run.wait(0)
    run.retry(max_cost_units=100)
    queuety.drain()
    assert run.wait(0) == {"intro_cost": 60}


def test_fractions_are_rounded_up_only_in_their_sum(sqlite):
    run = find_workflow(report().dispatch({"items": [*"abcde"], "item_cost": 0.25}))
    queuety.drain()
    run.wait(0)
    assert run.budget["cost_units"]["used"] == 7 + 2
