"""The default client, whose methods are the module's functions."""

import sys
from typing import Unpack, cast

from queuety.client import Queuety
from queuety.model import framework
from queuety.settings import SettingKeywords, process_settings
from queuety.store.sink import DatabaseSink
from queuety.submit.sinks import real_sink, set_default_sink
from queuety.submit.unsent_jobs import send_unsent_jobs


class _DefaultClient(Queuety):
    """Reads its settings on first use, and again after each `configure()`."""

    def __init__(self) -> None:
        self._latest: DatabaseSink | None = None

    @property
    def configured_sink(self) -> DatabaseSink:
        settings = process_settings.current()
        sink = self._latest
        if sink is None or (sink.settings is not settings and sink.settings != settings):
            sink = self._latest = DatabaseSink(settings, successor_of=sink)
        sink.settings, sink.checks = settings, process_settings.checks
        return sink

    @property
    def _sink(self) -> DatabaseSink:
        """A job that another client's `drain()` runs uses that client's database."""
        return cast(DatabaseSink, real_sink())

    @property
    def _target(self) -> None:
        """None, so that each dispatch finds its own."""


_client = _DefaultClient()
default_client: Queuety = _client
set_default_sink(lambda: _client.configured_sink)


def configure(database_url: str | None = None, **settings: Unpack[SettingKeywords]) -> None:
    """Set up the default client. Each call adds to the earlier ones."""
    send_unsent_jobs()
    url = {} if database_url is None else {"database_url": database_url}
    process_settings.configure({**url, **settings})
    is_at_import = sys._getframe(1).f_code.co_name == "<module>"
    for each in framework.installed if url else ():
        each.note_configured(str(process_settings.configured_url), is_at_import)
