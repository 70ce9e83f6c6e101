"""Installing the integration as Django starts."""

from importlib import import_module
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.db.backends.base.base import NO_DB_ALIAS, BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from queuety.contrib.django.framework import Django
from queuety.defining.app import import_app
from queuety.front import default_client
from queuety.model import framework
from queuety.settings import engine_of

_django = Django()


class QueuetyConfig(AppConfig):
    name = "queuety.contrib.django"
    label = "queuety"

    def ready(self) -> None:
        framework.installed[:] = [_django]
        post_migrate.connect(_migrate)
        connection_created.connect(_let_go_of_the_database)
        checks.register(_check_sqlite_locking)
        # In every process, so that a dispatch by name knows its handler's queue.
        modules = import_app(_django.project.modules, searches_project=False)
        backends = (it.get("BACKEND", "") for it in getattr(settings, "TASKS", {}).values())
        if any(backend.startswith(self.name) for backend in backends):
            import_module(f"{self.name}.backend").adopt_tasks_in(modules)


def _migrate(using: str, **details: Any) -> None:
    """Now, since on SQLite a first dispatch inside `atomic()` could not."""
    project = _django.project
    if using != project.alias or project.url is None:
        return
    if project.holds(default_client._sink.settings.database_url):
        default_client.migrate()


def _let_go_of_the_database(connection: BaseDatabaseWrapper, **details: Any) -> None:
    """Django connects to none in order to copy or drop a test database, which must be unused."""
    if connection.alias == NO_DB_ALIAS and _django.project.url:
        default_client.close()


def _check_sqlite_locking(**details: Any) -> list[checks.CheckMessage]:
    project = _django.project
    if engine_of(project.url or "") != "sqlite":
        return []
    mode = project.database["OPTIONS"].get("transaction_mode") or ""
    if mode.upper() in ("IMMEDIATE", "EXCLUSIVE"):
        return []
    return [
        checks.Warning(
            'Beside a worker, an atomic() block that reads and then writes can fail with "database '
            'is locked".',
            hint=f'Add "transaction_mode": "IMMEDIATE" to DATABASES[{project.alias!r}]["OPTIONS"].',
            id="queuety.W001",
        )
    ]
