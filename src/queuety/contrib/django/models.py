"""A model with no table. It gives the dashboard its permissions, and its place in the admin."""

from typing import Any

from django.db import models


class _NoRows(models.Manager[Any]):
    """For `dumpdata`, and for whatever else reads every model."""

    def get_queryset(self) -> models.QuerySet[Any]:
        return super().get_queryset().none()


class Dashboard(models.Model):
    objects = _NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        default_permissions = ("view", "change")
        verbose_name = verbose_name_plural = "jobs"
