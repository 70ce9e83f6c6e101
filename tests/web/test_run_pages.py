"""The pages of workflows' runs."""

import re

import pytest
from composed_jobs import a, b, break_step, c, count, mend_step, study, undo_a
from support.events import labels

import queuety

on_sqlite = pytest.mark.engines("sqlite")


def test_a_run_is_drawn_and_retried_signalled_paused_and_cancelled(web):
    flow = queuety.workflow("order").then(a).compensate_with(undo_a).then(b)
    run_id = flow.wait_for_signal("ok", result_key="review").then(c).dispatch({"n": 2**70 + 1})
    path = f"/workflows/{run_id}"
    break_step("b")
    queuety.drain()
    assert "failed order b" in web.page("/workflows?status=failed").text
    assert re.findall(r'<li class="(\w+)"', (page := web.page(path)).html) == (
        ["completed", "failed", "ahead", "ahead"]
    )
    assert '"n": 1180591620717411303425' in page.text
    assert "job buried b 2 RuntimeError: b is broken" in page.text

    mend_step("b")
    web.press(path, "Retry")
    queuety.drain()
    action, fields = web.page(path).form("Send")
    assert "The data is not JSON" in web.post(action, fields | {"data": "{oops"}).text
    assert "was paused" in web.press(path, "Pause").text
    assert "was signalled" in web.post(action, fields | {"data": '{"by": "me"}'}).text
    assert "was resumed" in web.press(path, "Resume").text
    assert queuety.find_workflow(run_id).state["review"] == {"by": "me"}

    web.press(path, "Cancel")
    queuety.drain()
    assert labels("step") == ["a", "b", "b", "undo_a"]
    assert "composed_jobs.undo_a, which was dispatched" in web.page(path).text


@on_sqlite
def test_every_kind_of_step_is_drawn(web):
    child = queuety.workflow("child").delay(3600)
    flow = queuety.workflow("all").then(count).repeat_until("count", "n", 3).parallel([a, b])
    flow.for_each("items", study, mode="first_success").run_workflow(child)
    page = web.page(f"/workflows/{flow.dispatch({'items': ['x', 'y']})}")
    assert "back to count until n, in up to 3 rounds" in page.text
    assert "side by side composed_jobs.a composed_jobs.b" in page.text
    assert "for each of items, until it has 1 result" in page.text
    queuety.drain()
    assert "a delay of 60 min" in web.page(web.page("/workflows/1").link("run 2")).text
