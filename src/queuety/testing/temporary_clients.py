"""A real queue for one test, and its clock."""

import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import quote

from queuety.client import Queuety
from queuety.default_client import default_client
from queuety.model import validators
from queuety.settings import Settings, process_settings
from queuety.store.sink import DatabaseSink
from queuety.submit.unsent_jobs import send_unsent_jobs
from queuety.testing.cleanups import at_end_of_test


class TemporaryClient(Queuety):
    """The default client, for as long as that is on a test's own database."""

    def __init__(self) -> None:
        """It has no settings of its own."""

    @property
    def database_url(self) -> str:
        """The URL of its database, for a worker that the test starts."""
        return self._sink.settings.database_url

    def travel(self, seconds: validators.Duration) -> None:
        """Move the queue's clock on, so that delays, backoffs and windows pass at once."""
        travel(seconds)

    @property
    def _sink(self) -> DatabaseSink:
        return default_client._sink


def travel(seconds: validators.Duration) -> None:
    """Move the queue's clock on, so that delays, backoffs and windows pass at once.

    The clock goes back when the test ends.
    """
    length = validators.checked("seconds", validators.seconds, seconds)
    send_unsent_jobs()
    (sink := default_client._sink_in_use).travel(length)
    at_end_of_test(partial(_travel_back, sink, length))


def _travel_back(sink: DatabaseSink, seconds: float) -> None:
    latest = default_client._sink  # a change of settings makes a new one, with the same clock
    is_same = latest.settings.database_url == sink.settings.database_url
    (latest if is_same else sink).travel(-seconds)


def temporary_sink(settings: Settings) -> DatabaseSink:
    """Its file lasts as long as it does, since a transaction may end after the test's block."""
    folder = mkdtemp(prefix="queuety-test-")
    url = f"sqlite:///{quote(folder)}/queuety.db"
    sink = DatabaseSink(replace(settings, database_url=url, auto_migrate=True))
    weakref.finalize(sink, shutil.rmtree, folder, ignore_errors=True)
    return sink


@contextmanager
def temporary_client(path: Path) -> Iterator[TemporaryClient]:
    send_unsent_jobs()
    url = f"sqlite:///{quote(str(path))}"
    with (
        process_settings.overridden({"database_url": url, "auto_migrate": True}),
        TemporaryClient() as client,
    ):
        client.migrate()  # now, so that the test's own transaction cannot be in its way
        yield client
