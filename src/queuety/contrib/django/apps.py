"""Installing the integration as Django starts."""

import atexit
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.core.signals import setting_changed
from django.db.backends.base.base import NO_DB_ALIAS, BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_migrate

from queuety.contrib.django.carried_values import carry_only
from queuety.contrib.django.database_entries import note_place
from queuety.contrib.django.flush_in_tests import follow_flushes
from queuety.contrib.django.framework import Django
from queuety.contrib.django.job_discovery import drop_unusable
from queuety.default_client import default_client
from queuety.definitions.app.importing import import_app
from queuety.model import framework
from queuety.model.errors import SettingsError
from queuety.settings import engine_of, process_settings

_django = Django()
_eager_mode: list[ExitStack] = []  # while it is on


class QueuetyConfig(AppConfig):
    name = "queuety.contrib.django"
    label = "queuety"
    default_auto_field = "django.db.models.AutoField"

    def ready(self) -> None:
        framework.installed[:] = [_django]
        process_settings.share()
        if url := process_settings.configured_url:  # by the settings module, or an earlier app
            _django.note_configured(url, is_at_import=True)
        pre_migrate.connect(_migrate, sender=self)
        connection_created.connect(note_place)
        connection_created.connect(follow_flushes)
        connection_created.connect(_let_go_of_the_database)
        checks.register(_check_sqlite_locking)
        # In every process, so that a dispatch by name knows its handler's queue.
        drop_unusable(_django.project.discovered)
        modules = import_app(_django.project.modules, searches_project=False).modules
        backends = (it.get("BACKEND", "") for it in getattr(settings, "TASKS", {}).values())
        if any(backend.startswith(self.name) for backend in backends):
            import_module(f"{self.name}.backend").adopt_tasks_in(modules)
        _follow_the_setting("QUEUETY")
        setting_changed.connect(_follow_the_setting)


def _follow_the_setting(setting: str, **details: Any) -> None:
    if setting != "QUEUETY":
        return
    try:
        project = _django.project
    except SettingsError:  # a test's, which will be told when it uses the queue
        return
    carry_only(project.carried)
    if not project.is_eager:
        _stop_eager_mode()
    elif not _eager_mode:
        from queuety.testing.eager_queue import eager_for_many_tests

        _eager_mode.append(ExitStack())
        _eager_mode[0].enter_context(eager_for_many_tests())


@atexit.register
def _stop_eager_mode() -> None:
    if _eager_mode:
        _eager_mode.pop().close()


def _migrate(using: str, **details: Any) -> None:
    """Before the project's own migrations, which may dispatch."""
    project = _django.project
    if using == project.entry.alias and _django.connection_to(project.url or ""):
        (sink := default_client._sink).check_location()
        if _django.connection_to(sink.settings.database_url):
            sink.migrate()


def _let_go_of_the_database(connection: BaseDatabaseWrapper, **details: Any) -> None:
    """Django connects with no database before it copies or drops a test's, which must be unused."""
    if connection.alias == NO_DB_ALIAS and _django.project.url and not _django.project.own_url:
        default_client.close()


def _check_sqlite_locking(**details: Any) -> list[checks.CheckMessage]:
    project = _django.project
    if project.own_url or engine_of(project.url or "") != "sqlite":
        return []
    mode = project.entry.settings["OPTIONS"].get("transaction_mode") or ""
    if mode.upper() in ("IMMEDIATE", "EXCLUSIVE"):
        return []
    alias = project.entry.alias
    return [
        checks.Warning(
            'Beside a worker, an atomic() block that reads and then writes can fail with "database '
            'is locked".',
            hint=f'Add "transaction_mode": "IMMEDIATE" to DATABASES[{alias!r}]["OPTIONS"].',
            id="queuety.W001",
        )
    ]
