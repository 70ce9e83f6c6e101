"""Having the tenant of django-tenants travel with jobs. That package keeps it on the connection."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from typing import Any

from django.db import connections

from queuety.submit.carried_context import carry
from queuety.submit.unsent_jobs import running_task

# Async code has a connection of its own, on which the middleware has set no tenant.
_schema_of_sync_code: ContextVar[str | None] = ContextVar("queuety_schema", default=None)

_tenants: Any = import_module("django_tenants.utils")


def carry_tenant() -> None:
    _follow_changes(_connection().__class__)
    carry("django.tenant", _schema, _in_schema, in_unique_keys=True)


def _connection() -> Any:
    return connections[_tenants.get_tenant_database_alias()]


def _schema() -> str | None:
    schema, public = _connection().schema_name, _tenants.get_public_schema_name()
    if schema == public and running_task():
        schema = _schema_of_sync_code.get()
    return None if schema == public else schema


@contextmanager
def _in_schema(schema: str | None) -> Iterator[None]:
    """A tenant that has been deleted fails the job, whose queries would go to the public schema."""
    with _tenants.schema_context(_tenants.get_public_schema_name()):
        if schema is not None:
            _connection().set_tenant(_tenants.get_tenant_model().objects.get(schema_name=schema))
        yield


@cache
def _follow_changes(connection_class: Any) -> None:
    set_tenant = connection_class.set_tenant

    @wraps(set_tenant)
    def set_and_note(connection: Any, *args: Any, **kwargs: Any) -> None:
        is_new = connection.tenant is None
        set_tenant(connection, *args, **kwargs)
        if not (is_new or running_task()):
            _schema_of_sync_code.set(connection.schema_name)

    connection_class.set_tenant = set_and_note
