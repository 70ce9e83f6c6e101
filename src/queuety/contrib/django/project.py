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
        url = None if ours.get("database_url") else url_of(connections[self.alias])
        own = {"database_url": url} if url else {}
        checked = Settings(**cast(Any, check_settings((SOURCE, ours | own))))
        self.url = checked.database_url if url else None
        self.modules = [*(_job_modules() if discovers else ()), *checked.app]
        self._settings = ours | own | {"app": self.modules or None}

    @property
    def settings(self) -> Mapping[str, object]:
        if not self._settings.get("database_url"):  # only now: `collectstatic` needs none
            raise SettingsError(
                f"DATABASES[{self.alias!r}] is not SQLite, PostgreSQL or MySQL; "
                "give QUEUETY a database or a database_url that is"
            )
        return self._settings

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
