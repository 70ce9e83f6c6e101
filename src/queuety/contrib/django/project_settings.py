"""Queuety's settings, read from a Django project's."""

import os
from collections.abc import Mapping
from typing import Any, cast

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from queuety.contrib.django.carried_values import NAMES
from queuety.contrib.django.database_entries import DatabaseEntry, place_of
from queuety.contrib.django.detect_tests import is_testing
from queuety.contrib.django.job_discovery import job_modules
from queuety.definitions.app.importing import unusable_modules
from queuety.model import validators
from queuety.model.errors import SettingsError
from queuety.model.framework import FormerDatabase
from queuety.settings import (
    URL_VARIABLE,
    Settings,
    check_settings,
    chosen_settings,
    engine_of,
    with_option,
)

SOURCE = "Django's QUEUETY setting"

_CHOOSE = "run its jobs and then drop its tables, or choose one with QUEUETY[{!r}]"


class Project:
    """A snapshot. `is_outdated` says when to take another."""

    def __init__(self, entries: dict[str, DatabaseEntry]) -> None:
        """`entries` lasts as long as the process, and has those that have held the queue."""
        self._given = getattr(settings, "QUEUETY", None)
        ours = _in_lower_case({} if self._given is None else self._given)
        is_named = "database" in ours
        alias = _alias(ours.pop("database", DEFAULT_DB_ALIAS))
        self.entry = entries.get(alias) or entries.setdefault(alias, DatabaseEntry(alias))
        self._state = self._state_now()
        self.entry.follow_the_test_runner()
        discovers = validators.checked(
            "autodiscover", validators.flag, ours.pop("autodiscover", True)
        )
        self.is_eager = validators.checked("eager", validators.flag, ours.pop("eager", False))
        self.carried = _carried(ours.pop("carry", ()))
        self.test_url = _url(ours.pop("test_database_url", None))
        schema = validators.optional("schema", validators.name, ours.pop("schema", None))
        self.url = _with_schema(self.entry.url, schema)  # of that entry
        self.renamed_url = _with_schema(self.entry.url_if_renamed(), schema)
        self.former: FormerDatabase | None = None
        self.own_url = _with_schema(_url(ours.get("database_url")), schema)
        ours["database_url"] = self.own_url or self._choose_url(is_named, schema)
        checked = Settings(**cast(Any, check_settings((SOURCE, ours))))
        self.discovered = job_modules() if discovers else []
        self.modules = [*self.discovered, *checked.app]
        self._settings = ours | {"app": self.modules or None}

    @property
    def settings(self) -> Mapping[str, object]:
        if not self._settings["database_url"]:  # only now: `collectstatic` needs none
            raise SettingsError(self.entry.problem)
        return self._settings

    @property
    def is_outdated(self) -> bool:
        """A test may override the setting. A test runner, or the app, may rename the database."""
        return (
            getattr(settings, "QUEUETY", None) is not self._given
            or self._state != self._state_now()
        )

    def _state_now(self) -> tuple[object, ...]:
        place = place_of(self.entry.settings)
        return place, is_testing(), os.environ.get(URL_VARIABLE), len(unusable_modules)

    def _choose_url(self, is_named: bool, schema: str | None) -> str | None:
        if is_testing():
            return self.url
        outside = None if is_named else _with_schema(chosen_settings().get("database_url"), schema)
        if outside and outside != self.url:
            cause = f"{URL_VARIABLE} or pyproject.toml"
            remedy = _CHOOSE.format("database_url")
            self.former = FormerDatabase(self.url, cause, remedy) if self.url else None
            return outside
        if not is_named and self.renamed_url:
            cause = f"the NAME that DATABASES[{self.entry.alias!r}] had at the start"
            self.former = FormerDatabase(self.renamed_url, cause, _CHOOSE.format("database"))
        elif not schema and (former := self.entry.former_url):
            remedy = _CHOOSE.format("database_url")
            self.former = FormerDatabase(former, "Django's OPTIONS", remedy, is_a_guess=True)
        return self.url


def _in_lower_case(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise SettingsError(f"{SOURCE} must be a dict, not a {type(given).__qualname__}")
    return {str(key).lower(): value for key, value in given.items()}


def _alias(given: object) -> str:
    if not isinstance(given, str) or given not in connections:
        hint = validators.suggestion(given, connections)
        raise SettingsError(f"database in {SOURCE} must be a key of DATABASES; {hint}")
    return given


def _carried(given: object) -> list[str]:
    names = [*map(str, validators.one_or_many(given))]
    for name in set(names).difference(NAMES):
        raise SettingsError(f"carry in {SOURCE} has {name!r}; {validators.suggestion(name, NAMES)}")
    if "tenant" in names and "django_tenants" not in settings.INSTALLED_APPS:
        raise SettingsError(f"to carry 'tenant', {SOURCE} needs django_tenants in INSTALLED_APPS")
    return names


def _url(given: object) -> str | None:
    return cast(str | None, check_settings((SOURCE, {"database_url": given})).get("database_url"))


def _with_schema(url: str | None, schema: str | None) -> str | None:
    if not (url and schema and engine_of(url) == "postgres"):  # a test may use SQLite instead
        return url
    return with_option(url, "schema", schema)
