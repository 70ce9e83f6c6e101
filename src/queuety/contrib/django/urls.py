"""The dashboard, behind the admin's login."""

from collections.abc import AsyncIterator, Iterator
from typing import Any
from urllib.parse import unquote

from asgiref.sync import sync_to_async
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.core.handlers.asgi import ASGIRequest
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import NoReverseMatch, get_script_prefix, path, resolve, reverse
from django.views.decorators.csrf import csrf_exempt, csrf_protect

from queuety.default_client import default_client
from queuety.web.access_control import is_from_our_page
from queuety.web.downloads import Download
from queuety.web.site import HEADERS, Site

_TO_LOOK, _TO_ACT = "queuety.view_dashboard", "queuety.change_dashboard"


@csrf_exempt
def dashboard(request: HttpRequest, rest: str = "") -> HttpResponseBase:
    admin_url, admin_site = _admin()
    if not admin_site.has_permission(request):
        return redirect_to_login(request.get_full_path(), reverse("admin:login"))
    user: Any = request.user
    may_act = user.has_perm(_TO_ACT)
    if not (may_act or user.has_perm(_TO_LOOK)):
        raise PermissionDenied
    root = request.path.removesuffix(rest)
    site = Site(default_client, root, is_read_only=not may_act, admin_url=admin_url)

    def answer(request: HttpRequest) -> HttpResponseBase:
        form = request.POST if request.method == "POST" else request.GET
        it = site.answer(request.method or "", f"/{rest}", form.urlencode().encode())
        if isinstance(it, Download):
            # Django would read the wrong kind of iterator whole, into memory.
            parts = _one_by_one(it.parts) if isinstance(request, ASGIRequest) else it.parts
            return StreamingHttpResponse(parts, headers=HEADERS | it.headers)
        return HttpResponse(it.body, it.media_type, it.status, headers=HEADERS)

    # The pages' forms have no token, so Django's own check is for requests from anywhere else.
    is_ours = is_from_our_page(request.headers, request.scheme or "", request.get_host())
    return (answer if is_ours else csrf_protect(answer))(request)


async def _one_by_one(parts: Iterator[bytes]) -> AsyncIterator[bytes]:
    while part := await sync_to_async(lambda: next(parts, b""))():
        yield part


def _admin() -> tuple[str, Any]:
    """The site that the project really serves, which may ask for more than a password."""
    try:
        url = reverse("admin:index")
    except NoReverseMatch:
        raise ImproperlyConfigured("the dashboard needs Django's admin in the same URLs") from None
    view: Any = resolve("/" + unquote(url).removeprefix(get_script_prefix())).func
    return url, view.admin_site


vars(dashboard)["login_required"] = False  # or `LoginRequiredMiddleware` would choose the login
for _alias in connections:  # an action on many jobs commits as it goes
    transaction.non_atomic_requests(_alias)(dashboard)

app_name = "queuety"
urlpatterns = [path("", dashboard, name="dashboard"), path("<path:rest>", dashboard)]
