"""The live stream, downloads and the form for a cap, in a real browser."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from output_jobs import dies_in_its_second_turn, say, turn
from playwright.sync_api import expect
from support.events import await_flag, set_flag

import queuety
from queuety import current_job

pytestmark = pytest.mark.engines("sqlite")

SCRIPT = "</span></pre><script>window.ran = true</script><img src=x onerror='window.ran = true'>"


@pytest.fixture
def draining(database):
    """Call it to run the jobs on a thread, while the test looks at a page."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda: pool.submit(queuety.drain)
        for flag in ("second", "third"):
            set_flag(flag)


def await_redraw(page):
    page.evaluate("document.querySelector('main').append(document.createElement('hr'))")
    expect(page.locator("main hr")).to_have_count(0)


def test_a_stream_appears_grows_and_loses_what_is_run_again(database, processes, new_page):
    job_id = dies_in_its_second_turn.enqueue().id
    (page := new_page()).goto(f"/jobs/{job_id}")
    expect(page.locator("#stream")).to_have_count(0)
    processes.worker(app="output_jobs")
    text = page.locator("#stream-view[data-scripted] pre")
    expect(text).to_have_text("begina1a2a3betweenb1b2")
    set_flag("die")
    expect(text).to_have_text("begina1a2a3betweenb1b2b3end")
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")
    await_redraw(page)
    asked = []
    page.on("request", lambda it: "/stream?" in it.url and asked.append(it.url))
    await_redraw(page)
    assert (text.text_content(), asked) == ("begina1a2a3betweenb1b2b3end", [])


def test_hostile_values_stay_text_and_a_flood_stays_small(job, new_page, draining):
    def code():
        say("\n", SCRIPT)
        await_flag("second")
        say({SCRIPT: 2**70}, "\u202e", SCRIPT)
        await_flag("third")
        say(*(f"line {it}\n" for it in range(60_000)))

    handle = job(code)
    draining()
    (page := new_page(bypass_csp=True)).goto(f"/jobs/{handle.id}")  # so the escaping is tested
    text, note = page.locator("#stream-view[data-scripted] pre"), page.locator("#stream .more")
    expect(text).to_contain_text(SCRIPT)
    set_flag("second")
    expect(text).to_contain_text("u202e")
    assert text.text_content() == f'\n{SCRIPT}\n{{"{SCRIPT}": {2**70}}}\n\\u202e{SCRIPT}'
    assert page.locator("main script, main img").count() == 0 and note.is_hidden()
    set_flag("third")
    expect(text).to_contain_text("line 59999")
    await_redraw(page)  # which has less of the stream than the script has
    assert len(text.text_content()) == 200_000 and note.is_visible()
    assert page.evaluate("window.ran") is None


def test_it_keeps_to_the_end_unless_the_reader_has_scrolled_back(job, new_page, draining):
    def code():
        for flag in ("second", "third"):
            say("line\n" * 100, flag)
            await_flag(flag)
        say("line\n" * 100, "end")

    handle = job(code)
    draining()
    (page := new_page()).goto(f"/jobs/{handle.id}")
    text = page.locator("#stream-view[data-scripted] pre")
    gap = "it => it.firstChild.getBoundingClientRect().{0} - it.getBoundingClientRect().{0}".format
    expect(text).to_contain_text("second")
    set_flag("second")
    expect(text).to_contain_text("third")
    assert -20 < text.evaluate(gap("bottom")) <= 0
    text.evaluate("it => it.scrollBy(0, -500)")
    place = text.evaluate(gap("top"))
    set_flag("third")
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")
    expect(text).to_contain_text("end")
    assert text.evaluate(gap("top")) == pytest.approx(place, abs=2)


def test_a_page_that_a_job_saved_is_downloaded_and_not_opened(database, job, new_page):
    name = f"žurnál/{'long' * 30}.html"
    handle = job(lambda: (say("x" * 500), current_job().save_artifact(name, SCRIPT.encode())))
    queuety.drain()
    (page := new_page(viewport={"width": 340, "height": 700})).goto(f"/jobs/{handle.id}")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    assert download.value.suggested_filename == name.replace("/", "_")
    assert Path(download.value.path()).read_text() == SCRIPT
    assert page.url.endswith(f"/jobs/{handle.id}") and page.evaluate("window.ran") is None


def test_after_a_cap_is_raised_the_stream_goes_on(database, job, new_page):
    handle = job(lambda: [turn(it) for it in "ab"], max_spend=5)
    queuety.drain()
    (page := new_page()).goto(f"/jobs/{handle.id}")
    page.on("dialog", lambda it: it.accept())
    page.get_by_label("New max_spend").fill("50")
    await_redraw(page)
    page.get_by_role("button", name="Raise and go on").dblclick()
    expect(page.get_by_role("status")).to_contain_text("has spent 10 of 50")
    queuety.drain()
    expect(page.locator("#stream-view[data-scripted] pre")).to_have_text("a1a2a3b1b2b3")
    expect(page.locator("#facts")).to_contain_text("20 of 50")
