"""A savepoint around a job that `drain()` runs inside its caller's `atomic()` block."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import connections, transaction

from queuety.contrib.django.blocks import is_usable

log = logging.getLogger("queuety")


@contextmanager
def around_a_job() -> Iterator[None]:
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block and not connection.needs_rollback:
                stack.enter_context(_savepoint(connection))
        yield


@contextmanager
def _savepoint(connection: Any) -> Iterator[None]:
    """It is rolled back only if it must be, since a worker keeps what a failed job wrote."""
    block: Any = transaction.atomic(connection.alias)
    # In a test, the job's own block is still the outermost one, and so may be `durable`.
    block._from_testcase = connection.atomic_blocks[-1]._from_testcase
    with _uncounted(connection):
        block.__enter__()
    try:
        yield
    finally:
        if connection.needs_rollback or not is_usable(connection):
            connection.needs_rollback = True
            log.warning(
                "a job's database error broke the transaction around drain(), so what that attempt "
                "wrote to %r was rolled back; to keep it, put the failing query in atomic()",
                connection.alias,
            )
        with _uncounted(connection):
            block.__exit__(None, None, None)


@contextmanager
def _uncounted(connection: Any) -> Iterator[None]:
    """By `assertNumQueries`, like the rest of Queuety's own statements."""
    before, connection.force_debug_cursor = connection.force_debug_cursor, False
    try:
        yield
    finally:
        connection.force_debug_cursor = before
