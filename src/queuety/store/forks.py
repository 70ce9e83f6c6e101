"""No connection crosses a fork.

A child may neither use nor close one of its parent's. On SQLite it may not even hold one: its own
connections would then count on file locks that only the parent has, and could lose commits. So a
fork waits until no connection is in use, and closes the idle ones first.

A fork made in C runs none of Python's hooks. The child then finds that its pid has changed, and
gives up the idle connections of every pool before it opens any.
"""

import os
import sys
import threading
import weakref
from contextlib import AbstractContextManager

from queuety.store.pool import IdleConnections

_LONGEST_WAIT = 30.0

_locks: dict[int, AbstractContextManager[object]] = {}


def process_lock() -> AbstractContextManager[object]:
    """A lock that no child inherits, since the thread that held it would never release it."""
    return _locks.setdefault(os.getpid(), threading.RLock())


class _ForkGate:
    def __init__(self) -> None:
        self.pools: weakref.WeakSet[IdleConnections] = weakref.WeakSet()
        self._reset()

    def __enter__(self) -> None:
        if os.getpid() != self._pid:
            self.notice_fork()
        with self._lock:
            while self._forks:
                self._changed.wait()
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._forks:
                self._changed.notify_all()

    def notice_fork(self) -> None:
        with process_lock():
            if os.getpid() != self._pid:
                self._reset()

    def guard(self, pool: IdleConnections) -> None:
        self.notice_fork()
        with self._changed:
            self.pools.add(pool)

    def _close(self) -> None:
        self.notice_fork()
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: not self._users, _LONGEST_WAIT)
            for pool in self.pools:
                pool.empty()

    def _open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def _reset(self) -> None:
        """The threads that held the lock, or were counted, do not exist in a child."""
        for pool in self.pools:
            pool.empty()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._users = 0
        self._forks = 0
        self._pid = os.getpid()  # last, since it lets other threads in


fork_gate = _ForkGate()

if sys.platform != "win32":
    os.register_at_fork(
        before=fork_gate._close, after_in_parent=fork_gate._open, after_in_child=fork_gate._reset
    )
