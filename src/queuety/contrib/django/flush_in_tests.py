"""Emptying the test queue when a test flushes Django's tables, as a `TransactionTestCase` does.

Django sends no signal after a flush with `available_apps` or `serialized_rollback`, so the method
that runs it is wrapped.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import queuety.store as store
from queuety.contrib.django.detect_tests import is_testing
from queuety.contrib.django.framework import Django
from queuety.model import framework
from queuety.model.errors import SettingsError
from queuety.settings import process_settings
from queuety.submit.unsent_jobs import send_unsent_jobs


def follow_flushes(connection: Any, **details: object) -> None:
    operations = connection.ops
    if "execute_sql_flush" not in vars(operations):  # it may have been opened before
        operations.execute_sql_flush = partial(_flush, operations.execute_sql_flush)


def _flush(flush: Callable[[list[str]], None], sql_list: list[str]) -> None:
    flush(sql_list)
    for each in framework.installed:
        if isinstance(each, Django) and is_testing():
            _empty_the_queue(each)


def _empty_the_queue(django: Django) -> None:
    try:
        settings = process_settings.current()
    except SettingsError:  # there is no queue, and a test that wanted one has been told
        return
    if django.is_only_for_tests(settings.database_url):
        send_unsent_jobs()  # or they would go to the next test
        with closing(store.db.database.Database(settings)) as database:
            database.borrows = True
            database.write(store.db.empty_tables.empty)
