"""What Django does for Queuety: settings, transactions, threads and the care of connections."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import Error, close_old_connections, connections, reset_queries

from queuety.contrib.django.blocks import AtomicBlock, in_transaction
from queuety.contrib.django.project import SOURCE, Project

T = TypeVar("T")


class Django:
    name = SOURCE

    def __init__(self) -> None:
        self._project: Project | None = None

    @property
    def project(self) -> Project:
        if self._project is None or self._project.is_outdated:
            self._project = Project()
        return self._project

    def settings(self) -> Mapping[str, object]:
        return self.project.settings

    def connection(self, database_url: str) -> object:
        project = self.project
        if project.holds(database_url) and in_transaction(wrapper := connections[project.alias]):
            return wrapper.connection
        return None

    def block(self, database_url: str, before_commit: Callable[[], object]) -> AtomicBlock | None:
        project = self.project
        if not project.holds(database_url):
            return None
        return AtomicBlock(connections[project.alias], before_commit)

    def offload(self, call: Callable[[], T]) -> Awaitable[T]:
        return sync_to_async(call)()

    def between_jobs(self) -> None:
        reset_queries()
        with suppress(Error):  # or a job that has succeeded would fail over it
            close_old_connections()

    @asynccontextmanager
    async def around_coroutine(self) -> AsyncIterator[None]:
        """As for an ASGI request: the job's ORM calls get a thread, and so a connection."""
        async with ThreadSensitiveContext():
            try:
                yield
            finally:
                with suppress(Error):
                    await sync_to_async(connections.close_all)()
