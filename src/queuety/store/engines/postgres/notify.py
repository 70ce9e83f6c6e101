"""Waking a PostgreSQL queue's idle workers and its streams' readers, with NOTIFY and LISTEN."""

import selectors
import time
from collections.abc import Callable
from threading import Event

from queuety.store.engines.new_job_poll import SLOWEST_SECONDS, Poll
from queuety.store.engines.postgres.connection import TimeoutConnection

# A commit that notifies holds a lock on the whole server. Workers look again soon after each
# wake-up, so jobs that follow within this long need none of their own.
_NOTIFY_SECONDS = 0.005


class Channel:
    def __init__(self) -> None:
        self.name = ""  # which depends on the schema, and so on the first connection
        self._notified_at = 0.0

    def is_time_to_notify(self) -> bool:
        if is_time := time.monotonic() - self._notified_at > _NOTIFY_SECONDS:
            self._notified_at = time.monotonic()
        return is_time

    def listen(
        self,
        connection: TimeoutConnection,
        poll: Poll | None,
        changed: Callable[[], None],
        stop: Event,
    ) -> None:
        renew_at = 0.0
        with selectors.DefaultSelector() as socket:
            socket.register(connection.fileno(), selectors.EVENT_READ)
            while not stop.is_set():
                if time.monotonic() > renew_at:  # which is also how a silent connection shows
                    connection.execute(f"LISTEN {self.name}")
                    renew_at = time.monotonic() + connection.timeout
                    changed()
                pause = poll.pause if poll else SLOWEST_SECONDS
                # A wait in psycopg that ends with nothing costs far more than one on the socket.
                # But a poll may have taken a notification off the socket already.
                may_hear = bool(poll or socket.select(pause))
                heard = may_hear and list(connection.notifies(timeout=pause, stop_after=1))
                if (poll and poll.finds_a_change()) or heard:
                    changed()
