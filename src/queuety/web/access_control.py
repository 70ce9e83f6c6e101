"""Who may look, and from where a change may be asked for."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from ipaddress import ip_address

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from queuety.model.errors import OptionError

Authorize = Callable[[Request], bool | Response | Awaitable[bool | Response]]

ANY_ADDRESS = "0.0.0.0"  # as an allowed host
ADDED_HEADERS = "queuety.headers"  # where in a request's scope to put headers for its response

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", re.ASCII)


class AccessCheck:
    def __init__(self, authorize: Authorize, allowed_hosts: Iterable[str]) -> None:
        self._authorize = authorize
        self._hosts = {"localhost", *map(_allowed, allowed_hosts)}

    async def refusal(self, request: Request) -> Response | None:
        if not self._is_ours(host := request.headers.get("host", "")):
            advice = "name it with --allow-host, or in a mounted dashboard's allowed_hosts"
            return PlainTextResponse(f"This Host is not allowed; {advice}.", 400)
        if request.method not in ("GET", "HEAD") and not is_from_our_page(
            request.headers, request.scope["scheme"], host
        ):
            return PlainTextResponse("A change must come from the dashboard's own pages.", 403)
        if inspect.iscoroutinefunction(self._authorize):  # so a flood of refusals takes no thread
            answer: object = self._authorize(request)
        else:
            answer = await run_in_threadpool(self._authorize, request)
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, Response):
            return answer
        return None if answer is True else PlainTextResponse("You are not authorised.", 403)

    def _is_ours(self, header: str) -> bool:
        """Another site can point its own name at this machine, and so read what it serves."""
        if "*" in self._hosts or (name := _name_in(header)) in self._hosts:
            return True
        try:
            return ip_address(name).is_loopback or ANY_ADDRESS in self._hosts
        except ValueError:
            return False


def is_from_our_page(headers: Mapping[str, str], scheme: str, host: str) -> bool:
    """Browsers send the first header only over https and to loopback, and the second always."""
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    return headers.get("origin") in (f"{scheme}://{host}", f"https://{host}")  # behind a proxy


def _allowed(host: str) -> str:
    if name := "*" if host == "*" else _name_in(str(host)):
        return name
    raise OptionError(f"an allowed host is a name such as jobs.example.com, not {host!r:.80}")


def _name_in(host: str) -> str:
    found = _HOST.fullmatch(host.lower())
    return found[1] or found[2] if found else ""
