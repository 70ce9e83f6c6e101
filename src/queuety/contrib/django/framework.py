"""What Django does for Queuety: settings, transactions, threads and the care of connections."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    suppress,
)
from typing import Any, TypeVar, cast

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.apps import apps
from django.core.cache import caches
from django.db import Error, close_old_connections, connections, reset_queries
from django.db.backends.base.base import BaseDatabaseWrapper

from queuety.contrib.django import async_threads, atomic_blocks
from queuety.contrib.django.database_entries import DatabaseEntry, place_of, where_it_leads
from queuety.contrib.django.database_urls import depends_on_the_driver
from queuety.contrib.django.detect_tests import is_testing, temporary_database_url
from queuety.contrib.django.project_settings import SOURCE, Project
from queuety.model.errors import DatabaseError
from queuety.model.framework import FollowTransaction, FormerDatabase

T = TypeVar("T")


class Django:
    name = SOURCE

    def __init__(self) -> None:
        self._project: Project | None = None
        self._entries: dict[str, DatabaseEntry] = {}
        self._real_urls: set[str] = set()  # those that the project names outside DATABASES
        self._same: set[tuple[str, str]] = set()

    @property
    def project(self) -> Project:
        if self._project is None or self._project.is_outdated:
            is_first, self._project = self._project is None, Project(self._entries)
            if self._project.own_url and (is_first or not is_testing()):
                self._real_urls.add(self._project.own_url)
        return self._project

    def settings(self) -> Mapping[str, object]:
        return self.project.settings

    def former_database(self) -> FormerDatabase | None:
        return self.project.former

    def is_testing(self) -> bool:
        return is_testing()

    def test_database(self, database_url: str) -> str | None:
        project = self.project
        is_real = database_url == project.url and project.entry.is_real
        if is_testing() and (is_real or database_url in self._real_urls):
            return project.test_url or temporary_database_url()
        return None

    def is_only_for_tests(self, database_url: str) -> bool:
        """False for one that a test has chosen, which may hold anything."""
        project = self.project
        is_djangos = _is_alike(database_url, project.url) and not project.entry.is_real
        return is_djangos or database_url == (project.test_url or temporary_database_url())

    def note_configured(self, database_url: str, is_at_import: bool) -> None:
        if is_at_import or not apps.ready:  # otherwise it may be a test's own choice
            self._real_urls.add(database_url)

    def note_same_database(self, database_url: str, other_url: str) -> None:
        self._same.add((database_url, other_url))

    def connection_to(self, database_url: str) -> BaseDatabaseWrapper | None:
        """This thread's, if Django has one that leads there."""
        project = self.project
        if _is_alike(database_url, project.url) or (project.url, database_url) in self._same:
            place = project.entry.place
        elif _is_alike(database_url, project.renamed_url):
            place = place_of(project.entry.settings)
        else:
            return None
        connection = connections[project.entry.alias]
        return connection if where_it_leads(connection) == place else None

    def connection(self, database_url: str) -> object:
        wrapper = self.connection_to(database_url)
        return wrapper.connection if wrapper and atomic_blocks.in_transaction(wrapper) else None

    @contextmanager
    def connection_to_compare(self, database_url: str) -> Iterator[object]:
        wrapper = None if is_testing() else self.connection_to(database_url)
        if wrapper is None or not depends_on_the_driver(wrapper):
            yield None
            return
        driver: Any = cast(Any, wrapper).Database
        try:
            theirs = driver.connect(**wrapper.get_connection_params())
        except driver.Error as error:
            raise DatabaseError(f"Django cannot connect: {error}", is_temporary=True) from error
        with closing(theirs):
            yield theirs

    def block(
        self,
        database_url: str,
        before_commit: Callable[[], object],
        rolled_back: Callable[[], object],
    ) -> atomic_blocks.AtomicBlock:
        def find() -> list[BaseDatabaseWrapper]:
            return atomic_blocks.open_transactions(self.connection_to(database_url))

        return atomic_blocks.AtomicBlock(find, before_commit, rolled_back)

    def transaction_elsewhere(self, database_url: str) -> FollowTransaction | None:
        return atomic_blocks.elsewhere_than(self.connection_to(database_url))

    def is_in_a_jobs_block(self) -> bool:
        return atomic_blocks.is_in_a_jobs_block()

    def transaction_on(self, database_url: str) -> AbstractContextManager[object] | None:
        wrapper = self.connection_to(database_url)
        return None if wrapper is None else atomic_blocks.for_a_step(wrapper)

    def after_commit(self, call: Callable[[], object]) -> bool:
        return atomic_blocks.after_commit(call)

    def offload(self, call: Callable[[], T]) -> Awaitable[T]:
        return sync_to_async(call)()

    def offload_to(self, thread: Executor) -> None:
        async_threads.use_in_this_task(thread)

    def around_drained_job(self) -> AbstractContextManager[object]:
        return atomic_blocks.around_a_job()

    def open_for_one_job_at_a_time(self) -> None:
        """Django keeps a cache's client in a context variable, so each job would connect anew."""
        for alias in caches:
            with suppress(Exception):  # the job that uses it will be told
                caches[alias]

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


def _is_alike(url: str, other: str | None) -> bool:
    """A SQLite URL may have a timeout as well."""
    return url == other or (url.startswith("sqlite") and url.partition("?")[0] == other)
