"""What the dashboard's pages show, and what its buttons do."""

import re

import pytest
from composed_jobs import a, b, break_step, c, count, mend_step, study, tick, undo_a
from sample_jobs import Fail, hold, nothing, record, refuse, report
from support.events import labels, until

import queuety

on_sqlite = pytest.mark.engines("sqlite")


def statuses(ids):
    return [queuety.get_job(it).status for it in ids]


def test_with_no_jobs_each_page_says_so(web):
    assert "No jobs yet" in web.page("/").text
    assert "No jobs yet" in web.page("/jobs").text
    assert "No job is buried" in web.page("/buried").text
    assert "No schedules" in web.page("/schedules").text
    assert "No batches" in web.page("/batches").text
    assert "No runs" in web.page("/workflows").text


def test_the_overview_shows_failures_charts_and_queues(web, travel):
    queuety.batch([nothing.job()] * 7 + [refuse.job("no funds")] * 2)
    queuety.drain()
    record.dispatch("due").on_queue("mail")
    record.dispatch("later").on_queue("mail").delay(86400)
    travel(600)

    page = web.page("/")
    assert "1 due 0 processing 2 buried 0 live workers" in page.text
    assert "PaymentDeclined: no funds 2 jobs of sample_jobs.refuse" in page.text
    assert "No worker serves the queue mail" in page.text
    assert "Completed 7 in the last hour" in page.text
    assert sum(map(int, re.findall(r"<title>\d\d:\d\d: (\d+)<", page.html))) == 7 + 2
    assert "mail no worker 1 1 0 0 0 10 min" in page.text
    assert "sample_jobs.refuse 0 2 100.0%" in page.text

    travel(7200)
    assert "Completed 0 in the last hour" in web.page("/").text
    assert "Failed attempts 2 in the last 6 hours" in web.page(page.link("6 hours")).text


def test_the_overview_shows_workers_limits_and_budgets_in_use(web, processes):
    queuety.set_budget(10, queue="default")
    ids = [hold.dispatch().concurrency_group("exports", 1).cost_units(3).id() for _ in range(2)]
    record.dispatch("rated").rate_limit(1, 3600, "crm")
    record.dispatch("held").rate_limit(1, 3600, "crm")
    worker = processes.worker(workers=2)
    until(lambda: len(labels("start")) == 2)

    text = web.page("/").text
    assert f"process {worker.pid} alive default" in text
    assert f"{ids[0]} sample_jobs.hold for " in text
    assert "Slots of the group exports jobs wait 1 of 1" in text
    assert "Starts of crm in 60 min jobs wait 1 of 1" in text
    until(lambda: "Budget of the queue default 3 of 10" in web.page("/").text)


@on_sqlite
def test_a_queues_switch_pauses_and_resumes_it(web):
    record.dispatch("a").on_queue(name := 'a/b & "c"')
    assert f"queuety work --queue '{name}'" in web.page("/").text
    for is_paused in (True, False):
        assert web.press("/", "Pause a/b &amp; &#34;c&#34;").status == 200
        assert queuety.is_paused(name) is is_paused


def test_jobs_are_filtered_by_queue_status_and_handler(web):
    done, buried = queuety.batch([nothing.job(), refuse.job("no")])
    queuety.drain()
    mail = record.dispatch("a").on_queue("mail").id()
    later = nothing.dispatch().on_queue("mail").with_priority("high").delay(60).id()
    for query, wanted in {
        "": [later, mail, buried, done],
        "queue=mail": [later, mail],
        "status=pending": [later, mail],
        "status=completed": [done],
        "status=buried&queue=default": [buried],
        "status=processing": [],
        "handler=sample_jobs.nothing": [later, done],
        "handler=sample_jobs.nothing&status=pending&queue=mail": [later],
        "queue=&status=&handler=nobody": [],
    }.items():
        assert web.page(f"/jobs?{query}").job_ids == wanted


@pytest.mark.parametrize("query", ["", "status=pending"])
def test_older_pages_hold_every_job_once(web, query):
    ids = queuety.batch({"handler": nothing.job(), "priority": n % 3} for n in range(120))
    pages = [web.page(f"/jobs?{query}")]
    while "Older jobs" in pages[-1].text:
        pages.append(web.page(pages[-1].link("Older jobs")))
    assert [it for page in pages for it in page.job_ids] == ids[::-1]


@on_sqlite
def test_what_was_not_counted_or_searched_is_said_and_a_link_away(web, cli):
    oldest = record.dispatch("oldest").id()
    queuety.batch([nothing.job()] * 20_500)
    assert "10,000+ due" in (overview := web.page("/")).text
    assert "20,501 due" in web.page(overview.link("Count exactly")).text
    for query in ("", "&status=pending"):
        page = web.page(f"/jobs?handler=sample_jobs.record{query}")
        assert not page.job_ids and "were not searched" in page.text
        assert web.page(page.link("Search them all")).job_ids == [oldest]
    assert 'queuety_queue_capped{queue="default"} 1' in web.page("/metrics").html
    assert 'queuety_queue_due_jobs{queue="default"} 20501' in web.page("/metrics?exact=1").html
    assert " 10000+ " in cli("status").out
    assert '"capped": [\n      "pending"' in cli("status", "--format=json").out
    assert " 20501 " in cli("status", "--exact").out


def test_a_jobs_page_has_its_payload_attempts_result_and_neighbours(web):
    parent = record.dispatch(2**70 + 1).id()
    job = Fail.dispatch(2).backoff(0).after(parent).id()
    child = record.dispatch("child").after(job).delay(60).id()
    assert f"Waiting for job {parent}" in web.page(f"/jobs/{job}").text
    queuety.drain()

    page = web.page(f"/jobs/{job}")
    assert page.text.count("Traceback (most recent call last)") == 2
    assert "attempt 1 was declined" in page.text and "attempt 2 was declined" in page.text
    assert 'Payload { "times": 2 } Result "paid"' in page.text
    assert page.job_ids == [parent, child]
    assert web.page(f"/jobs/{parent}").text.count("1180591620717411303425") == 2


@on_sqlite
def test_a_running_job_shows_its_progress_and_can_be_cancelled_and_deleted(web, processes):
    path = f"/jobs/{(job := report.dispatch(3).id())}"
    processes.worker()
    until(lambda: 'Progress { "step": 3, "of": 3 }' in web.page(path).text)
    assert web.page("/jobs?status=processing").job_ids == [job]
    assert web.press(path, "Cancel").status == 200
    until(lambda: statuses([job]) == ["cancelled"])
    assert f"Job {job} was deleted" in web.press(path, "Delete").text
    assert web.get(path).status == 404


@on_sqlite
def test_control_characters_are_escaped_and_a_huge_payload_is_cut(web):
    odd, huge = queuety.batch([refuse.job("\x1b[2J\u202eevil\0"), record.job("x" * 3_000_000)])
    queuety.drain()
    for path in ("/", "/jobs", "/buried", f"/jobs/{odd}"):
        assert r"\x1b[2J\u202eevil\x00" in (page := web.page(path)).text
        assert not {"\x1b", "\u202e", "\0"} & set(page.html)
    assert "more characters" in (page := web.page(f"/jobs/{huge}")).text
    assert len(page.html) < 250_000


@pytest.fixture
def graves(web):
    """Five of one cause, and two of others."""
    declined = queuety.batch(refuse.job(f"order {n}, for {n}@example.com") for n in range(5))
    others = queuety.batch(refuse.job(f"HTTP {code}") for code in (404, 503))
    queuety.drain()
    return declined, others


def test_buried_jobs_are_grouped_by_cause(web, graves):
    page = web.page("/buried")
    assert "PaymentDeclined: order …, for … 5 jobs of sample_jobs.refuse" in page.text
    assert "HTTP 404 1 job of" in page.text and "HTTP 503 1 job of" in page.text
    assert sorted(web.page(page.link("2 more")).job_ids) == graves[0]


def test_a_group_is_retried_or_deleted_without_what_was_buried_since(web, graves, travel):
    (declined, others), page = graves, web.page("/buried")
    travel(1)
    late = refuse.dispatch("order 9, for 9@example.com").id()
    queuety.drain()
    assert "Retried 5 jobs" in web.post(*page.form("Retry all")).text
    assert statuses([*declined, *others, late]) == ["pending"] * 5 + ["buried"] * 3
    queuety.drain()
    assert "Deleted 6 jobs" in web.press("/buried", "Delete all").text
    assert [job.id for job in queuety.list_jobs()] == others[::-1]


def test_a_selection_is_retried_or_deleted_only_while_it_is_buried(web, graves):
    ids = graves[0]
    assert "Retried 2 jobs" in web.post("/buried/selected/retry", {"job": ids[:2]}).text
    assert "Retried 1 of 2 jobs" in web.post("/buried/selected/retry", {"job": ids[1:3]}).text
    assert "Deleted 1 job" in web.post("/buried/selected/delete", {"job": ids[2:4]}).text
    assert statuses([*ids[:3], ids[4]]) == ["pending"] * 3 + ["buried"]


@on_sqlite
def test_a_group_too_big_to_show_is_still_retried_whole(web):
    queuety.batch([refuse.job("no")] * 1100)
    queuety.drain()
    assert "1,000+ buried" in web.page("/").text
    assert "1,000+ jobs" in (page := web.page("/buried")).text
    assert "1,100 jobs" in web.page(page.link("Group them all")).text
    assert "Retried 1,100 jobs" in web.post(*page.form("Retry all")).text


@on_sqlite
def test_an_old_job_that_was_just_buried_is_seen_among_thousands(web, travel):
    refuse.dispatch("fresh outage").delay(600)
    queuety.batch([refuse.job("no")] * 1100)
    queuety.drain()
    travel(600)
    queuety.drain()
    assert "only the newest were grouped 2 causes" in web.page("/").text
    assert "fresh outage 1+ jobs" in web.page("/buried").text


@on_sqlite
def test_codes_and_keys_tell_causes_apart(web):
    messages = ["500 Server Error", "502 Server Error", "(1062, 'x')", "(1213, 'x')", "'line1'"]
    queuety.batch(map(refuse.job, [*messages, "'line2'", "\nno stock", "\nno price"]))
    queuety.drain()
    assert "8 causes" in web.page("/").text


def test_a_schedule_is_listed_run_and_paused(web, cli):
    queuety.schedule(tick.job(), cron="0 3 1 1 *", tz="Europe/Vilnius", name="yearly")
    queuety.drain()
    assert "yearly composed_jobs.tick 0 3 1 1 * (Europe/Vilnius)" in web.page("/schedules").text
    assert "Dispatched job 1" in web.press("/schedules", "Run now").text
    assert "job 1 pending" in web.page("/schedules").text
    for paused in ("true", "false"):
        web.press("/schedules", "Pause yearly")
        assert f'"paused": {paused}' in cli("schedule", "list", "--format=json").out


def test_a_batch_shows_its_progress_and_buried_jobs_and_is_cancelled(web):
    jobs = [nothing.job(), refuse.job("no"), {"handler": nothing.job(), "delay": 60}]
    batch = queuety.create_batch(jobs).name("imports").dispatch()
    queuety.drain()
    assert "running imports 2 of 3 1" in web.page("/batches").text
    assert web.page(f"/batches/{batch.id}").job_ids == queuety.find_batch(batch.id).failed_job_ids
    web.press("/batches", "Cancel")
    assert queuety.find_batch(batch.id).status == "cancelled"


def test_older_batches_and_runs_are_a_link_away(web):
    for number in range(51):
        queuety.create_batch([]).name(f"batch {number}.").dispatch()
        queuety.workflow(f"run {number}.").then(a).dispatch()
    for path, link, oldest in (
        ("/batches", "Older batches", "batch 0."),
        ("/workflows?status=running", "Older runs", "run 0."),
    ):
        assert oldest not in (page := web.page(path)).text
        assert oldest in web.page(page.link(link)).text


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
def test_a_signals_form_answers_only_the_round_that_it_showed(web):
    child = queuety.workflow("child").wait_for_signal("ok").repeat_until("ok", "done", 9)
    run = queuety.find_workflow(queuety.workflow("parent").run_workflow(child).dispatch())
    (action, fields), (_, other_tab) = (web.page(f"/workflows/{run.id}").form("Send") for _ in "ab")
    assert "was signalled" in web.post(action, fields).text
    assert "the repeat was ignored" in web.post(action, fields).text
    assert "is not in the wait" in web.post(action, other_tab).text
    assert "signals are 'ok'" in web.post(action, fields | {"name": "ko"}).text
    assert [it.event for it in run.timeline()].count("signalled") == 1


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


@on_sqlite
def test_a_bad_request_is_answered_with_its_cause(web):
    job = nothing.dispatch().id()
    for answer, status, cause in (
        (web.get("/nowhere"), 404, "There is no such page"),
        (web.get("/jobs/99"), 404, "There is no job 99"),
        (web.get("/workflows/0"), 404, "There is no workflow run 0"),
        (web.get(f"/batches/{'9' * 30}"), 400, "must be a whole number"),
        (web.get("/jobs?status=lost"), 400, "must be pending, processing"),
        (web.get("/jobs?queue=%00"), 400, "must be printable text"),
        (web.get("/workflows?status=lost"), 400, "must be one of running"),
        (web.get("/?hours=2"), 400, "must be 1, 6 or 24"),
        (web.post(f"/jobs/{job}/retry"), 409, "only a buried job is retried"),
        (web.post("/buried/selected/delete"), 400, "No job is selected"),
        (web.post("/schedules/run", {"schedule": "x"}), 404, "There is no schedule"),
        (web.post("/queues/pause", {"queue": "x" * 2**20}), 400, "at most 1 MiB"),
    ):
        assert (answer.status, cause in answer.text) == (status, True), answer.text


@pytest.mark.engines("postgres", "mysql")
def test_a_database_outage_is_named_and_outlived(web, server):
    web.page("/")
    server.kill()
    try:
        assert (answer := web.get("/")).status == 503
        assert "The database failed" in answer.text
    finally:
        server.start()
    web.page("/")
