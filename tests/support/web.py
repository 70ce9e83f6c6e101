"""Serving an ASGI app on loopback, and asking it for pages without a browser."""

import html
import re
import socket
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPMessage
from http.cookies import SimpleCookie
from typing import NamedTuple
from urllib.parse import urlencode

import uvicorn

import queuety
from support.events import until


class Answer(NamedTuple):
    status: int
    headers: HTTPMessage
    html: str

    @property
    def text(self):
        return _text(self.html)

    @property
    def job_ids(self):
        return [int(it) for it in re.findall(r'<tr id="job-(\d+)"', self.html)]

    @property
    def message(self):
        return _text(re.search('<p id="message">(.*?)</p>', self.html, re.S)[1])

    @property
    def yes(self):
        """The fields that would confirm this question."""
        return _fields(re.search('<form id="confirmation".*?</form>', self.html, re.S)[0])

    def ticks(self, *ids):
        boxes = _fields(self.html)
        return {f"job-{it}": boxes[f"job-{it}"] for it in ids}

    def link(self, label):
        return html.unescape(re.search(f'<a [^>]*href="([^"]*)">{re.escape(label)}<', self.html)[1])

    def form(self, label):
        """The path and the fields that the first button of this label would post."""
        for path, inside in re.findall(
            r'<form [^>]*action="([^"]*)"[^>]*>(.*?)</form>', self.html, re.S
        ):
            if f">{label}<" in inside or f'aria-label="{label}"' in inside:
                return path, _fields(inside)
        raise AssertionError(f"no button {label} in: {self.text}")


def _text(markup):
    unlinked = re.sub("<a [^>]*>|</a>", "", markup)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", unlinked)).split())


def _fields(markup):
    """A name that is repeated has a list of values."""
    fields = {}
    for name, value in re.findall(r'name="([\w-]+)" value="([^"]*)"', markup):
        fields.setdefault(name, []).append(html.unescape(value))
    return {name: it if len(it) > 1 else it[0] for name, it in fields.items()}


class Visitor:
    def __init__(self, port, link=None):
        self.port = port
        self.link = link  # that `queuety web` printed
        self.cookies = SimpleCookie()
        self.url = f"http://127.0.0.1:{port}"

    def get(self, path, **headers):
        return self.ask("GET", path, None, headers)

    def page(self, path):
        answer = self.get(path)
        assert answer.status == 200, answer.text
        return answer

    def post(self, path, fields=(), **headers):
        return self.ask("POST", path, urlencode(fields, doseq=True), {"origin": self.url} | headers)

    def press(self, path, label):
        return self.send(*self.page(path).form(label))

    def send(self, path, fields):
        """Post a form, and say yes if it leads to a question."""
        answer = self.post(path, fields)
        return self.post(path, answer.yes) if answer.status == 428 else answer

    def ask(self, method, path, body, headers):
        if self.cookies:
            cookie = "; ".join(f"{name}={it.value}" for name, it in self.cookies.items())
            headers = {"cookie": cookie} | headers
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(
                method, path, body, {k.replace("_", "-"): headers[k] for k in headers}
            )
            with connection.getresponse() as response:
                self.cookies.load(response.headers.get("set-cookie", ""))
                return Answer(response.status, response.headers, response.read().decode())


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield Visitor(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()


def started(processes, *flags, **settings):
    """Run `queuety web`, and return its process and a visitor."""
    queuety.migrate()
    process = processes.queuety("web", "--port", 0, *flags, **settings)
    found = until(lambda: re.search(r"(http://\S+:(\d+)/\S*)\n", process.output))
    return process, Visitor(int(found[2]), found[1])
