"""Queuety's settings, read from a Django project's."""

from collections.abc import Mapping
from typing import Any, cast

from django.apps import apps
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import module_has_submodule

from queuety.contrib.django.addresses import url_of
from queuety.model import values
from queuety.model.errors import SettingsError
from queuety.settings import Settings, check_settings

SOURCE = "Django's QUEUETY setting"


class Project:
    """As it was when this was made."""

    def __init__(self) -> None:
        self._given = getattr(settings, "QUEUETY", None)
        ours = _in_lower_case({} if self._given is None else self._given)
        self.alias = _alias(ours.pop("database", DEFAULT_DB_ALIAS))
        self.database: dict[str, Any] = connections.settings[self.alias]
        self._name = self.database["NAME"]
        discovers = values.checked("autodiscover", values.flag, ours.pop("autodiscover", True))
        has_own_url = ours.get("database_url") is not None
        own = {} if has_own_url else {"database_url": url_of(connections[self.alias])}
        checked = Settings(**cast(Any, check_settings((SOURCE, ours | own))))
        self.url = None if has_own_url else checked.database_url
        self.modules = [*(_job_modules() if discovers else ()), *checked.app]
        self.settings = ours | own | {"app": self.modules or None}

    @property
    def is_outdated(self) -> bool:
        """A test runner renames the database, and a test may override the setting."""
        has_moved = self.database["NAME"] != self._name
        return has_moved or getattr(settings, "QUEUETY", None) is not self._given

    def holds(self, database_url: str) -> bool:
        return database_url == self.url


def _in_lower_case(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise SettingsError(f"{SOURCE} must be a dict, not a {type(given).__qualname__}")
    return {str(key).lower(): value for key, value in given.items()}


def _alias(given: object) -> str:
    if not isinstance(given, str) or given not in connections:
        hint = values.suggestion(given, connections)
        raise SettingsError(f"database in {SOURCE} must be a key of DATABASES; {hint}")
    return given


def _job_modules() -> list[str]:
    return [
        f"{app.name}.{name}"
        for app in apps.get_app_configs()
        for name in ("jobs", "tasks")
        if app.module and module_has_submodule(app.module, name)
    ]
