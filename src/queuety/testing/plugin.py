"""The pytest plugin, which pytest finds by itself."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack

import pytest

from queuety.model import framework
from queuety.testing import cleanups
from queuety.testing.fake_queue import Fake, fake
from queuety.testing.temporary_clients import TemporaryClient, temporary_client


def pytest_configure(config: pytest.Config) -> None:
    """So that a dispatch during collection does not reach a Django project's real queue."""
    if config.pluginmanager.has_plugin("django"):
        framework.test_sessions.append(config)
        config.add_cleanup(framework.test_sessions.clear)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, object, object]:
    with ExitStack() as stack:
        cleanups.of_pytest.append(stack)
        stack.callback(cleanups.of_pytest.pop)
        return (yield)


@pytest.fixture
def queuety_fake() -> Iterator[Fake]:
    """Record every dispatch of the test instead of storing it."""
    with fake() as recorded:
        yield recorded


@pytest.fixture
def queuety_eager() -> Iterator[None]:
    """Run each job of the test as it is sent, and let its exception through."""
    from queuety.testing.eager_queue import eager

    with eager():
        yield


@pytest.fixture
def queuety_client(tmp_path_factory: pytest.TempPathFactory) -> Iterator[TemporaryClient]:
    """The default client, on a SQLite file of the test's own, with a clock that it can move."""
    with temporary_client(tmp_path_factory.mktemp("queuety") / "queuety.db") as client:
        yield client
