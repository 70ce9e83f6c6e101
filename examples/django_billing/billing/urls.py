"""The operators' site. The dashboard has every customer's jobs, so no tenant's URLs include it."""

from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("admin/", admin.site.urls),
    path("jobs/", include("queuety.contrib.django.urls")),
]
