"""Having the tenant of django-tenants travel with jobs. That package keeps it on the connection."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from operator import attrgetter
from typing import Any

from django.db import connections

from queuety.submit.carried_context import carry
from queuety.submit.unsent_jobs import running_task

# The middleware sets the tenant on the ORM's thread. Async code sees another connection, which all
# its tasks may share, so there the tenant is read from here.
_latest_tenant: ContextVar[Any] = ContextVar("queuety_tenant", default=None)

_tenants: Any = import_module("django_tenants.utils")


def carry_tenant() -> None:
    _follow_changes(_connection().__class__)
    carry("django.tenant", _schema, _in_schema, in_unique_keys=True)


def _connection() -> Any:
    return connections[_tenants.get_tenant_database_alias()]


def _schema() -> str | None:
    schema: str = _connection().schema_name
    return None if schema == _tenants.get_public_schema_name() else schema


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
    def set_and_note(connection: Any, tenant: Any, *args: Any, **kwargs: Any) -> None:
        if vars(connection)["tenant"] is not None:  # or the connection is only now being made
            _latest_tenant.set(tenant)
        set_tenant(connection, tenant, *args, **kwargs)

    connection_class.set_tenant = set_and_note
    connection_class.tenant = _of_the_context("tenant", lambda tenant: tenant)
    connection_class.schema_name = _of_the_context("schema_name", attrgetter("schema_name"))


def _of_the_context(name: str, read: Callable[[Any], object]) -> property:
    def get(connection: object) -> object:
        tenant = running_task() and _latest_tenant.get()
        return read(tenant) if tenant else vars(connection)[name]

    return property(get, lambda connection, value: vars(connection).update({name: value}))
