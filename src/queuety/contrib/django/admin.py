"""The dashboard's link on the admin's index."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.urls import NoReverseMatch, URLPattern, path, reverse
from django.views.generic import RedirectView

from queuety.contrib.django.models import Dashboard

_DASHBOARD = "queuety:dashboard"


@admin.register(Dashboard)
class DashboardAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(RedirectView.as_view(pattern_name=_DASHBOARD))
        return [path("", view, name="queuety_dashboard_changelist")]

    def get_model_perms(self, request: HttpRequest) -> dict[str, Any]:
        try:
            reverse(_DASHBOARD)
        except NoReverseMatch:  # the project has not included it
            return {}
        return {"view": self.has_view_permission(request)}
