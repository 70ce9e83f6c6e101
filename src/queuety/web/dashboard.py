"""The dashboard as an ASGI app."""

from collections.abc import Iterable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from queuety.client import Queuety
from queuety.default_client import default_client
from queuety.model import validators
from queuety.model.errors import OptionError
from queuety.web.access_control import ADDED_HEADERS, AccessCheck, Authorize
from queuety.web.downloads import Download
from queuety.web.request_params import LONGEST_FORM
from queuety.web.site import HEADERS, Site


class Dashboard:
    """An ASGI app to mount under any prefix.

    `authorize` is given each Starlette `Request`, and may be async. It returns True to admit it, or
    a `Response` to send instead. Anything else refuses it.
    """

    def __init__(
        self,
        client: Queuety | None = None,
        *,
        authorize: Authorize,
        allowed_hosts: Iterable[str] = (),
        read_only: bool = False,
    ) -> None:
        if not callable(authorize):
            raise OptionError("authorize must be a function that is given each request")
        if isinstance(allowed_hosts, str):
            raise OptionError(f"allowed_hosts must be a list, such as [{allowed_hosts!r}]")
        self._access = AccessCheck(authorize, allowed_hosts)
        self._client = client or default_client
        self._is_read_only = validators.checked("read_only", validators.flag, read_only)
        everything = Route("/{path:path}", self._answer, methods=["GET", "POST"])
        self._router = Router([everything], redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS | scope.get(ADDED_HEADERS, {}))
            await send(message)

        is_request = scope["type"] == "http"  # there is no route for anything else
        refusal = await self._access.refusal(Request(scope)) if is_request else None
        await (refusal or self._router)(scope, receive, send_with_headers)

    async def _answer(self, request: Request) -> Response:
        root, path = request.scope.get("root_path", ""), f"/{request.path_params['path']}"
        site = Site(self._client, root, is_read_only=self._is_read_only)
        fields = await _form(request) if request.method == "POST" else request.scope["query_string"]
        answer = await run_in_threadpool(site.answer, request.method, path, fields)
        if isinstance(answer, Download):
            # As added headers, since those alone replace the ones that every page has.
            request.scope[ADDED_HEADERS] = request.scope.get(ADDED_HEADERS, {}) | answer.headers
            return StreamingResponse(answer.parts)
        return Response(answer.body, answer.status, media_type=answer.media_type)


async def _form(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LONGEST_FORM:
            break
    return bytes(body)
