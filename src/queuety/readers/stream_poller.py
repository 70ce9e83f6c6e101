"""One thread that polls for all of a process's readers of streams in one database."""

import math
import os
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import NamedTuple

from queuety.model.errors import DatabaseError
from queuety.store.db.connection_pool import process_lock
from queuety.store.db.database import Database
from queuety.store.db.transaction import Transaction
from queuety.store.output.stream_pages import Page, Position, next_pages

_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.003, 0.1  # between polls that no change has called for
_IDLE_SECONDS = 2.0  # with no reader, after which the thread ends
_WATCH_AGAIN_SECONDS = 5.0
# After a poll, the thread rests for so many times as long, to leave time for other work.
_REST_FACTOR = 2
_REST_FACTOR_IF_WOKEN_FOR_NOTHING = 8  # on SQLite, every commit of the queue wakes it
_PAST_REST_SECONDS = 0.1  # of earlier idle time that may count as that rest


class _Request(NamedTuple):
    position: Position
    deadline: float  # monotonic


_pollers: dict[Database, "_Poller"] = {}


def ask(database: Database, position: Position, deadline: float) -> Future[Page]:
    """It is done once the stream has grown or ended, or with an empty page after the deadline.

    Cancel it to stop waiting.
    """
    request = _Request(position, deadline)
    page: Future[Page] = Future()
    with process_lock():
        poller = _pollers.get(database)
        if not (poller and poller.pid == os.getpid() and poller.add(page, request)):
            poller = _pollers[database] = _Poller(database)
            poller.add(page, request)
            threading.Thread(target=poller.run, name="queuety streams", daemon=True).start()
    return page


class _Poller:
    def __init__(self, database: Database) -> None:
        self.pid = os.getpid()
        self._database = database
        self._lock = threading.Lock()
        self._waiting: dict[Future[Page], _Request] = {}
        self._caught_up: set[Position] = set()  # at the ends of their streams, in the latest poll
        self._changed, self._stopped = threading.Event(), threading.Event()
        self._is_watching = False
        self._found_at = self._needed_at = self._rests_until = time.monotonic()
        self._failing_since = math.inf

    def add(self, page: Future[Page], request: _Request) -> bool:
        """False if it has stopped."""
        with self._lock:
            if not self._stopped.is_set():
                self._waiting[page] = request
                if request.position not in self._caught_up:
                    self._changed.set()
            return not self._stopped.is_set()

    def run(self) -> None:
        self._poll()  # first, since that creates the log of a SQLite file
        threading.Thread(target=self._watch, name="queuety stream watch", daemon=True).start()
        while not self._stopped.is_set():
            if (rest := self._rests_until - time.monotonic()) > 0:
                time.sleep(rest)
            self._changed.wait(self._pause())
            self._poll()
        with process_lock():
            if _pollers.get(self._database) is self:
                del _pollers[self._database]

    def _pause(self) -> float:
        if self._is_watching or self._failing_since < math.inf:
            return _SLOWEST_SECONDS
        return min(_QUICKEST_SECONDS + (time.monotonic() - self._found_at) / 10, _SLOWEST_SECONDS)

    def _poll(self) -> None:
        began = time.monotonic()
        with self._lock:
            self._changed.clear()
            self._caught_up = set()
            self._waiting = {it: at for it, at in self._waiting.items() if not it.done()}
            if asked := dict(self._waiting):
                self._needed_at = began
            elif began - self._needed_at > _IDLE_SECONDS:
                self._stopped.set()
        if asked:
            has_found = self._answer_or_fail(asked)
            now = time.monotonic()
            self._found_at = now if has_found else self._found_at
            was_for_nothing = self._is_watching and not has_found
            factor = _REST_FACTOR_IF_WOKEN_FOR_NOTHING if was_for_nothing else _REST_FACTOR
            rest = min(factor * (now - began), _SLOWEST_SECONDS)
            self._rests_until = max(self._rests_until, now - _PAST_REST_SECONDS) + rest

    def _answer_or_fail(self, asked: dict[Future[Page], _Request]) -> bool:
        try:
            has_found = self._database.read(self._answer, asked)
        except Exception as error:
            self._failing_since = min(self._failing_since, now := time.monotonic())
            may_pass = isinstance(error, DatabaseError) and not error.is_refusal
            if not may_pass or now - self._failing_since > self._database.engine.timeout:
                for future in asked:
                    _deliver(future, error)
            return False
        self._failing_since = math.inf
        return has_found

    def _answer(self, tx: Transaction, asked: dict[Future[Page], _Request]) -> bool:
        """Return whether any stream had grown or ended. No reader waits for the commit."""
        pages, now = next_pages(tx, {it.position for it in asked.values()}), time.monotonic()
        with self._lock:
            self._caught_up = {it.next for it in pages.values() if it.next and not it.has_more}
        for future, (position, deadline) in asked.items():
            if not (page := pages.get(position)) or page.moves_on or now >= deadline:
                _deliver(future, page or position.owner.not_found())
        return any(it.moves_on for it in pages.values())

    def _watch(self) -> None:
        while not self._stopped.is_set():
            with suppress(DatabaseError):  # which a poll will report
                self._database.watch_streams(self._notice_change, self._stopped)
                self._is_watching = False
                return
            self._is_watching = False
            self._stopped.wait(_WATCH_AGAIN_SECONDS)

    def _notice_change(self) -> None:
        self._is_watching = True
        self._changed.set()


def _deliver(future: Future[Page], answer: Page | Exception) -> None:
    with suppress(InvalidStateError):  # its reader has left
        if isinstance(answer, Exception):
            future.set_exception(answer)
        else:
            future.set_result(answer)
