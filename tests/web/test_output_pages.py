"""Streams, artifacts and spending in the dashboard, without a browser."""

import json
import tracemalloc
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import unquote

import pytest
from output_jobs import conclude, count_to, first_time, introduce, item, say, spends, turn
from starlette.applications import Starlette
from support.costs import reads
from support.web import serving

import queuety
from queuety import current_job
from queuety.default_client import default_client
from queuety.model.encryption import new_key
from queuety.model.output.owners import OutputOwner
from queuety.web import Dashboard
from queuety.web.pages import output

on_sqlite = pytest.mark.engines("sqlite")

WHOLE = 'class="more" hidden'  # the note that a part is left out


def finished(handle):
    queuety.drain()
    return f"/jobs/{handle.id}"


def update(web, path, after=0):
    return json.loads(web.page(f"{path}/stream?after={after}").html)


def saves(name, data):
    return lambda: current_job().save_artifact(name, data, "text/html")


@queuety.step
def each(value):
    say(value)


def quiet(state):
    current_job().spend(1)


# Streams


def test_a_page_has_the_stream_as_text(web, job):
    path = finished(job(lambda: say("<b>He", "llo\x1b", {"n": 2**70}, "bye")))
    assert WHOLE in (page := web.page(path)).html
    assert f'<b>Hello\\x1b {{"n": {2**70}}} bye' in page.text and "<b>" not in page.html
    latest = update(web, path, 2)
    assert (latest["text"], latest["last_number"]) == (f'{{"n": {2**70}}}\nbye', 4)
    assert latest["is_addition"] and latest["needs_new_line"] and not latest["is_cut"]
    assert update(web, path, 4)["text"] == ""


@on_sqlite
def test_a_job_with_no_output_shows_none(web):
    for handle in (count_to.enqueue(0), spends.enqueue(0)):
        text = web.page(finished(handle)).text
        assert not any(it in text for it in ("Stream", "Artifacts", "Spent", "Raise"))


def test_a_reader_of_discarded_text_is_given_all_afresh(web, job):
    @queuety.step
    def answer():
        say("wrong" if (is_first := first_time("answer")) else "right")
        if is_first:
            raise RuntimeError

    path = finished(handle := job(lambda: (each("kept "), answer()), max_attempts=1))
    before = update(web, path)
    finished(handle.retry())
    latest = update(web, path, before["last_number"])
    assert (before["text"], latest["text"], latest["is_addition"]) == (
        "kept wrong",
        "kept right",
        False,
    )


def test_only_the_end_of_a_long_stream_is_read_and_sent(web, job, database):
    def cost(handle):
        owner = OutputOwner("job", handle.id)
        return default_client._open().read(reads, database, output.section, owner)

    finished(short := job(lambda: say(*["x" * 20_000] * 40)))
    path = finished(long := job(lambda: say("first", *["x" * 20_000] * 400, "last")))
    assert "xlast" in (page := web.page(path)).text and len(page.html) < 80_000
    assert WHOLE not in page.html
    for after in (0, 1):
        latest = update(web, path, after)
        assert (len(latest["text"]), latest["is_cut"], latest["is_addition"]) == (
            200_000,
            True,
            False,
        )
    assert update(web, path, 401)["text"] == "last"
    if database.engine == "sqlite":  # a server may scan tables as small as these
        assert cost(long) < 1.5 * cost(short)


@on_sqlite
def test_without_the_key_the_rest_of_the_page_is_shown(web, job):
    queuety.configure(encryption_keys=new_key())
    path = finished(job(lambda: (say("secret"), saves("a.txt", b"secret")())))
    assert "secret" in web.page(path).text
    queuety.configure(encryption_keys=new_key())
    page = web.page(path)
    assert "This cannot be shown: the stream of job 1" in page.text
    for answer in (web.get(page.link("a.txt")), web.get(f"{path}/stream")):
        assert answer.status == 409 and "key" in answer.message


def test_a_run_shows_the_output_of_all_its_jobs_and_a_job_only_its_own(web):
    flow = queuety.workflow("report").then(introduce).for_each("items", item, "done")
    run_id = flow.wait_for_signal("go").dispatch({"items": [*"ab"]})
    queuety.drain()
    assert "introa1a2b1b2" in (page := web.page(f"/workflows/{run_id}")).text
    assert update(web, f"/workflows/{run_id}", 3)["text"] == "b1b2"
    assert web.page(page.link("notes.txt")).html == "first"
    of_a = queuety.list_jobs(handler="output_jobs.item")[1].id
    assert update(web, f"/jobs/{of_a}")["text"] == "a1a2"
    assert "notes.txt" not in web.page(f"/jobs/{of_a}").text


def test_rows_are_bounded_too_even_if_they_are_other_jobs(web, monkeypatch):
    flow = queuety.workflow("report").then(quiet).for_each("items", item, "done")
    path = f"/workflows/{flow.dispatch({'items': [f'{it}.' for it in range(40)]})}"
    queuety.drain()
    assert update(web, path)["text"] == "".join(f"{it}.1{it}.2" for it in range(40))
    monkeypatch.setattr(output, "_IN_A_PAGE", output._IN_A_PAGE._replace(rows=10))
    silent, first, *_, last = [f"/jobs/{it.id}" for it in reversed(queuety.list_jobs(limit=99))]
    assert "Stream" not in web.page(silent).text
    for path_of, is_shown in ((path, True), (last, True), (first, False)):
        page = web.page(path_of)
        assert ("39.139.2" in page.text) is is_shown
        assert "left out" in page.text and WHOLE not in page.html and ">0.1" not in page.html


# Artifacts


@pytest.mark.parametrize(
    ("name", "plain", "exact"),
    [
        ("page.html", "page.html", "page.html"),
        ("../a\\b/č ?#&+%41.html", "_a_b__ _____41.html", "_a_b_č _#&+%41.html"),
        ('x"; filename="y.exe', "x__ filename__y.exe", "x_; filename=_y.exe"),
        ("..", "artifact", "artifact"),
    ],
)
@on_sqlite
def test_an_artifact_is_only_ever_a_download(web, job, name, plain, exact):
    page = web.page(finished(job(saves(name, b"<script>1</script>"))))
    answer = web.page(page.link(name.replace("&", "&amp;").replace('"', "&#34;")))
    start, _, encoded = answer.headers["content-disposition"].partition("; filename*=UTF-8''")
    assert (start, unquote(encoded)) == (f'attachment; filename="{plain}"', exact)
    assert (answer.html, answer.headers["content-length"]) == ("<script>1</script>", "18")
    assert answer.headers.get_all("content-type") == ["application/octet-stream"]
    assert answer.headers["x-content-type-options"] == "nosniff"
    assert answer.headers["content-security-policy"].startswith("sandbox;")


def test_a_large_one_is_never_all_in_memory(web, job):
    link = web.page(finished(job(saves("huge", bytes(40 << 20))))).link("huge")
    head = web.ask("HEAD", link, None, {})
    assert (head.headers["content-length"], head.html) == (str(40 << 20), "")
    tracemalloc.start()
    try:
        with closing(HTTPConnection("127.0.0.1", web.port, timeout=60)) as connection:
            connection.request("GET", link)
            response = connection.getresponse()
            size = sum(map(len, iter(lambda: response.read(1 << 20), b"")))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size == 40 << 20 and peak < 20 << 20


@on_sqlite
def test_under_a_prefix_output_is_guarded_like_any_page(database, job):
    path = "/ops" + finished(job(lambda: (say("hi"), saves("a", b"bytes")())))
    app = Starlette()
    app.mount("/ops", Dashboard(authorize=lambda it: "pass" in it.headers, read_only=True))
    with serving(app) as web:
        page = web.get(path, **{"pass": "1"})
        assert f'data-source="{path}/stream"' in page.html
        for link, body in ((page.link("a"), "bytes"), (f"{path}/stream", '"hi"')):
            assert body in web.get(link, **{"pass": "1"}).html
            assert web.get(link).status == 403


@on_sqlite
def test_a_bad_request_is_answered_with_its_cause(web, job):
    path = finished(job(saves("report", b"")))
    assert web.page(f"{path}/artifact?name=report").html == ""
    for answer, status, cause in (
        (web.get(f"{path}/artifact?name=reprot"), 404, "has no artifact 'reprot'"),
        (web.get(f"{path}/artifact?name=%00"), 400, "must be printable text"),
        (web.get(f"{path}/stream?after=-1"), 400, "must be a whole number"),
        (web.get("/jobs/404/stream"), 404, "There is no job 404"),
        (web.get("/workflows/404/artifact?name=a"), 404, "There is no workflow run 404"),
        (web.post(f"{path}/stream"), 405, "does not take"),
    ):
        assert (answer.status, cause in answer.text) == (status, True), answer.text


# Spending


def test_a_jobs_cap_is_raised_once_and_after_a_question(web, job):
    path = finished(handle := job(lambda: [turn(it) for it in "abcd"], max_spend=15))
    page = web.page(path)
    assert "Spent 20 of 15" in page.text
    action, fields = page.form("Raise and go on")
    for typed, cause in (("19", "already spent 20"), ("1,000", "no commas"), ("nan", "a number")):
        assert cause in web.post(action, fields | {"max_spend": typed}).message
    question = web.post(action, fields | {"max_spend": "25.5"})
    assert "let it spend 25.5 in all? It has spent 20." in question.message
    assert web.post(action, question.yes | {"max_spend": "999"}).status == 428
    assert handle.record().status == "buried"
    assert [web.post(action, question.yes).status for _ in range(2)] == [200, 409]
    assert "Raise and go on" not in web.page(path).text
    queuety.drain()
    assert web.post(action, question.yes).status == 409  # from a tab of the first burial
    assert "Spent 30 of 25.5" in web.page(path).text


def test_and_so_is_a_runs(web):
    flow = queuety.workflow("report").then(introduce).then(conclude).max_cost_units(50)
    run = queuety.find_workflow(flow.dispatch({"intro_cost": 60}))
    queuety.drain()
    page = web.page(f"/workflows/{run.id}")
    assert "Cost units 61 of 50" in page.text
    action, fields = page.form("Raise and go on")
    for typed, cause in (("60", "already spent 61"), ("99.5", "must be a whole number")):
        assert cause in web.post(action, fields | {"max_cost_units": typed}).message
    question = web.post(action, fields | {"max_cost_units": "100"})
    assert [web.post(action, question.yes).status for _ in range(2)] == [200, 409]
    queuety.drain()
    assert run.wait(0) and "Cost units 62 of 100" in web.page(f"/workflows/{run.id}").text


@on_sqlite
def test_a_read_only_dashboard_cannot_raise_it(web, job):
    path = finished(job(lambda: [turn(it) for it in "ab"], max_spend=5))
    action, fields = web.page(path).form("Raise and go on")
    with serving(Dashboard(authorize=lambda request: True, read_only=True)) as reader:
        assert "Spent 10 of 5" in (text := reader.page(path).text) and "Raise" not in text
        assert reader.send(action, fields | {"max_spend": "50"}).status == 403


@on_sqlite
def test_the_overview_has_spending_once_there_is_any(web):
    finished(count_to.enqueue(1))
    assert "Spent" not in web.page("/").text
    finished(spends.enqueue(1234.5))
    assert "Mean wait Spent" in (text := web.page("/").text) and "1,234.5" in text
