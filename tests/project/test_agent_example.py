"""The example of an agent, with its real server, a real worker and a real browser."""

import json
import shutil
import signal
import sys
from contextlib import closing
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.events import PATIENCE, labels, until
from support.processes import write
from support.servers import find_program, free_port

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/fastapi_agent"

FIRST_TURN = "I will start with the prices of the last year. \n[search: 3 articles about prices]\n"
WITHIN_BUDGET = f"{FIRST_TURN}Prices rose in the spring, so I will check the harvest. "
QUESTION = (
    "\n[search: 3 articles about harvest]\n"
    "A poor harvest explains it. The buyers should know. \nMay I use send_mail? "
)
SUMMARY = "In short: a poor harvest raised prices, so order early this year."

# Tools note their calls. With HALT, the model hangs before that word.
WATCHED = """
    import asyncio, os
    import agent, model
    from support.events import note

    async def tokens_of(reply, real=model.tokens_of):
        async for token in real(reply):
            if token.strip() == os.environ.get("HALT"):
                await asyncio.sleep(120)
            yield token

    model.tokens_of = tokens_of
    for name, tool in agent.TOOLS.items():
        agent.TOOLS[name] = lambda it, tool=tool: note("tool", label=it) or tool(it)
"""


class Site:
    def __init__(self, processes):
        self._processes, self.port = processes, free_port()

    def start(self):
        command = [sys.executable, "-m", "uvicorn", "web:app", "--port", self.port]
        self.server = self._processes.start(*command).await_output("Uvicorn running")

    def worker(self):
        return self._processes.worker("--concurrency", 10, app="agent,watched", stale_timeout=2)

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def ask(self, path, **body):
        with self.connect() as connection:
            method, data = ("POST", json.dumps(body)) if body else ("GET", None)
            connection.request(method, path, data, {"Content-Type": "application/json"})
            with connection.getresponse() as answer:
                return answer.status, answer.read().decode()

    def events(self, after=None):
        with self.connect() as connection:
            headers = {"Last-Event-ID": after} if after else {}
            connection.request("GET", "/jobs/1/events", headers=headers)
            with connection.getresponse() as answer:
                event = {}
                for line in answer:
                    name, _, value = line.decode().rstrip("\n").partition(": ")
                    if name:
                        event[name] = json.loads(value) if name == "data" else value
                    elif event:
                        yield event
                        event = {}


@pytest.fixture
def site(processes):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*"))
    write("watched.py", WATCHED)
    (site := Site(processes)).start()
    return site


@pytest.fixture
def page():
    program = find_program("chromium-headless-shell", "chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=["--disable-gpu"]) as chromium,
    ):
        page = chromium.new_page()
        page.set_default_timeout(PATIENCE * 1000)
        yield page


@pytest.mark.engines("sqlite")
def test_a_page_outlasts_a_kill_of_the_worker_and_of_the_server(database, site, page, monkeypatch):
    def await_text(text):
        until(lambda: page.text_content("#text") == text)

    with monkeypatch.context() as patch:
        patch.setenv("HALT", "spring,")
        first = site.worker()
    page.goto(f"http://127.0.0.1:{site.port}")
    page.get_by_role("button", name="Research").click()
    await_text(f"{FIRST_TURN}Prices rose in the ")

    first.signal(signal.SIGKILL)
    site.server.end()
    site.worker()
    site.start()
    page.get_by_role("button", name="Allow 100 more tokens").wait_for()
    assert page.text_content("#text") == WITHIN_BUDGET
    assert labels("tool") == ["prices"]

    with page.expect_navigation():
        page.get_by_role("button", name="Allow 100 more tokens").click()
    page.get_by_role("button", name="Approve").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the report").click()
    mailed = "\n[send_mail: sent 'Order early' to the buyers]\n"
    assert page.text_content("#text") == f"{WITHIN_BUDGET}{QUESTION}{mailed}{SUMMARY} "
    assert labels("tool") == ["prices", "harvest", "Order early"]
    assert page.text_content("#ending") == "completed, for 46 tokens"  # 4 of them in the lost reply
    report = download.value.path().read_text()
    assert (report.split("\n")[0], report.split("\n")[-1]) == ("# Cocoa", SUMMARY)


def test_a_reader_resumes_and_a_refused_tool_is_not_called(database, site):
    assert site.ask("/jobs/1/events")[0] == 404
    assert site.ask("/jobs", topic="Tea") == (200, "1")
    site.worker()
    with closing(site.events()) as events:
        seen = list(islice(events, 3))
    *rest, end = site.events(after=seen[-1]["id"])
    seen += rest
    assert "".join(it["data"]["text"] for it in seen) == WITHIN_BUDGET
    assert (end["data"]["status"], end["data"]["spent"]) == ("buried", 21)
    assert end["data"]["error"].startswith("BudgetExceeded: max_spend is 20")
    assert site.ask("/jobs/1/report")[0] == 404

    assert site.ask("/jobs/1/budget", tokens=100)[0] == 200
    assert site.ask("/jobs/1/answer", turn=0, approved=True)[0] == 200  # it asks only in turn 2
    assert site.ask("/jobs/1/answer", turn=2, approved=False)[0] == 200
    *rest, end = site.events(after=seen[-1]["id"])
    refused = "\n[send_mail: the user said no]\n"
    assert "".join(it["data"]["text"] for it in rest) == f"{QUESTION}{refused}{SUMMARY} "
    assert (end["data"]["status"], labels("tool")) == ("completed", ["prices", "harvest"])
    assert "the user said no" in site.ask("/jobs/1/report")[1]
    assert site.ask("/jobs/1/budget", tokens=200)[0] == 409
