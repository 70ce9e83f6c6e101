"""Looking for new work on a server that does not tell us of it."""

import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import select

from queuety.store.sql.expressions import greatest
from queuety.store.sql.tables import ended_at, force_index, is_purgeable, jobs

_QUICKEST_SECONDS = 0.005  # just after a new job
SLOWEST_SECONDS = 0.1

_last_end = force_index("finished", select(ended_at).where(is_purgeable).order_by(ended_at.desc()))
NEWEST = select(greatest(jobs.c.id), _last_end.limit(1).scalar_subquery())


class Poll:
    """For a new job, or a completion, which may free others. Less often as those stop."""

    def __init__(self, query: str, new_cursor: Callable[[], Any]) -> None:
        self._query, self._new_cursor = query, new_cursor
        self._newest: object = None
        self._since = time.monotonic()

    @property
    def pause(self) -> float:
        return min(_QUICKEST_SECONDS + (time.monotonic() - self._since) / 10, SLOWEST_SECONDS)

    def finds_a_change(self) -> bool:
        (cursor := self._new_cursor()).execute(self._query)
        if (found := cursor.fetchone()) == self._newest:
            return False
        self._newest, self._since = found, time.monotonic()
        return True
