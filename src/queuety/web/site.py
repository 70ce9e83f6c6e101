"""The dashboard's routes, for any server. A page reads one snapshot; an action says one thing."""

import mimetypes
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from queuety.client import Queuety
from queuety.model import errors
from queuety.model.output.owners import OutputOwner
from queuety.model.text import without_passwords
from queuety.model.times import from_stored
from queuety.store.db.transaction import Transaction
from queuety.web import downloads, prometheus
from queuety.web.actions import bulk, single
from queuety.web.actions.confirmation import Unconfirmed
from queuety.web.downloads import Download
from queuety.web.pages import batches, buried, jobs, output, overview, schedules, workflows
from queuety.web.rendering import render
from queuety.web.request_params import Facts, RequestParams

Page = Callable[[Transaction, RequestParams], Facts]
Action = Callable[[Queuety, RequestParams], str]

_PAGES: dict[str, tuple[str, Page]] = {
    "/": ("overview", overview.page),
    "/jobs": ("jobs", jobs.list_page),
    "/jobs/{job}": ("job", jobs.job_page),
    "/buried": ("buried", buried.page),
    "/buried/{group}": ("buried", buried.page),
    "/schedules": ("schedules", schedules.page),
    "/batches": ("batches", batches.list_page),
    "/batches/{batch}": ("batch", batches.batch_page),
    "/workflows": ("runs", workflows.list_page),
    "/workflows/{run}": ("run", workflows.run_page),
}
_ACTIONS: dict[str, Action] = {
    "/queues/pause": partial(single.set_queue_paused, True),
    "/queues/resume": partial(single.set_queue_paused, False),
    "/jobs/{job}/retry": single.retry_job,
    "/jobs/{job}/cancel": partial(single.end_job, "cancelled"),
    "/jobs/{job}/delete": partial(single.end_job, "deleted"),
    "/buried/selected/retry": bulk.retry_selected,
    "/buried/selected/delete": bulk.delete_selected,
    "/buried/{group}/retry": bulk.retry_group,
    "/buried/{group}/delete": bulk.delete_group,
    "/schedules/pause": partial(single.set_schedule_paused, True),
    "/schedules/resume": partial(single.set_schedule_paused, False),
    "/schedules/run": single.run_schedule,
    "/jobs/{job}/signal": single.signal_job,
    "/jobs/{job}/fork": single.fork_job,
    "/batches/{batch}/retry": bulk.retry_group,
    "/batches/{batch}/cancel": single.cancel_batch,
    "/workflows/{run}/signal": single.signal_run,
    "/workflows/{run}/pause": partial(single.set_run_status, "paused"),
    "/workflows/{run}/resume": partial(single.set_run_status, "resumed"),
    "/workflows/{run}/retry": single.retry_run,
    "/workflows/{run}/cancel": single.cancel_run,
}
_STREAMS = ("/jobs/{job}/stream", "/workflows/{run}/stream")
_ARTIFACTS = ("/jobs/{job}/artifact", "/workflows/{run}/artifact")  # the name is in the query
_STATUSES = {errors.NotFound: 404, errors.JobStateError: 409, errors.DatabaseError: 503}
_STATIC = {f"/static/{it.name}": it for it in Path(__file__).with_name("static").iterdir()}
_SOURCES = "; ".join(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect"))

HEADERS = {
    "content-security-policy": f"default-src 'none'; {_SOURCES}; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Answer(NamedTuple):
    body: bytes
    status: int = 200
    media_type: str = "text/html; charset=utf-8"


class Site:
    """As one visitor sees it, who has been admitted. `root` is where it is mounted."""

    def __init__(
        self, client: Queuety, root: str, *, is_read_only: bool, admin_url: str | None = None
    ) -> None:
        self._client = client
        self._root = root
        self._is_read_only = is_read_only
        self._admin_url = admin_url

    def answer(self, method: str, path: str, fields: bytes) -> Answer | Download:
        """`fields` is the form of a POST, and otherwise the query."""
        try:
            if method == "POST" and (found := _route_in(_ACTIONS, path)):
                return self._act(found[0], RequestParams.of(fields, found[1]))
            if method in ("GET", "HEAD") and (answer := self._get(path, fields)):
                return answer
            if method in ("GET", "HEAD") and (found := _route_in(_ARTIFACTS, path)):
                owner, name = _owner(found[1]), RequestParams.of(fields, {}).text("name")
                database = self._client._open()
                return downloads.of_artifact(database, owner, name, has_body=method == "GET")
        except errors.QueuetyError as error:
            status = next((_STATUSES[it] for it in _STATUSES if isinstance(error, it)), 400)
            return self._say(without_passwords(str(error)), status)
        if _route_in([*_PAGES, *_ACTIONS, *_STREAMS, *_ARTIFACTS, *_STATIC, "/metrics"], path):
            return self._say("this address does not take that kind of request", 405)
        return self._say("there is no such page", 404)

    def _get(self, path: str, query: bytes) -> Answer | None:
        if file := _STATIC.get(path):
            return Answer(file.read_bytes(), 200, mimetypes.guess_type(file)[0] or "")
        if path == "/metrics":
            exact = bool(RequestParams.of(query, {}).text("exact"))
            text = self._client._open().read(prometheus.exposition, exact=exact)
            return Answer(text, 200, prometheus.MEDIA_TYPE)
        if found := _route_in(_STREAMS, path):
            after = RequestParams.of(query, {}).number("after", 0)
            update = self._client._open().read(output.stream_update, _owner(found[1]), after)
            return Answer(update, 200, "application/json")
        if not (found := _route_in(_PAGES, path)):
            return None
        (template, page), params = _PAGES[found[0]], RequestParams.of(query, found[1])
        database = self._client._open()
        facts = database.read(lambda tx: {"clock": tx.now()} | page(tx, params))
        facts |= {"now": from_stored(facts["clock"]), "database": database.engine.label}
        return self._render(template, facts, 200)

    def _act(self, route: str, params: RequestParams) -> Answer:
        if self._is_read_only:
            return self._say("this dashboard is read-only", 403)
        try:
            sentence = _ACTIONS[route](self._client, params)
        except Unconfirmed as question:
            fields = params.repeated() | {"confirmed": [question.answer]}
            return self._say(str(question), 428, fields)
        return self._say(sentence, 200, is_gone=route.endswith("/delete"))

    def _say(
        self, sentence: str, status: int, fields: Facts | None = None, *, is_gone: bool = False
    ) -> Answer:
        """With fields, the sentence is a question, and sending them says yes."""
        facts = {"sentence": sentence, "status": status, "fields": fields}
        return self._render("message", facts | {"has_links": not is_gone and status != 404}, status)

    def _render(self, template: str, facts: Facts, status: int) -> Answer:
        facts = facts | {"is_read_only": self._is_read_only, "admin_url": self._admin_url}
        return Answer(render(self._root, template, facts).encode(), status)


def _owner(from_path: dict[str, str]) -> OutputOwner:
    number = RequestParams.of(b"", from_path).number
    if "job" in from_path:
        return OutputOwner("job", number("job"))
    return OutputOwner("run", number("run"))


def _route_in(routes: Iterable[str], path: str) -> tuple[str, dict[str, str]] | None:
    """The first that matches, with the values of its placeholders."""
    for route in routes:
        if found := re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", route), path):
            return route, found.groupdict()
    return None
