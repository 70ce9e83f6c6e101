"""Checkpoints for the versions of SQLite whose own can lose commits.

If a writer starts the log over just as a checkpoint begins, the checkpoint marks frames of the new
log as copied, and they never reach the database. SQLite calls this the WAL-reset bug. It cannot
happen to a checkpoint that runs while the write lock is held, and an automatic one runs after that
is released. A FULL checkpoint would not do either: if the lock is busy, it goes ahead without it.
"""

import sqlite3
import struct
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

_MOST_FRAMES = 1000  # as for SQLite's own
_LOOK_SECONDS = 0.02  # so that a stream of writes costs few looks

# The file format fixes these.
_LOG_HEADER = struct.Struct(">8xI4x8s8x")  # with the size of a page, and the salt
_FRAME_HEADER = struct.Struct(">8x8s8x")  # with the salt


class Checkpoints:
    def __init__(self, database: Path) -> None:
        self._log = Path(f"{database}-wal")
        self._next_look = 0.0

    def run_if_due(
        self, writer: sqlite3.Connection, connect: Callable[[], sqlite3.Connection]
    ) -> None:
        """`writer` is not in a transaction. If the write lock is busy, this raises as it would."""
        if time.monotonic() < self._next_look:
            return
        if self._log_is_long():
            # A connection that is in a transaction cannot checkpoint, so this takes two.
            with closing(connect()) as copier:
                writer.execute("BEGIN IMMEDIATE")
                with suppress(sqlite3.OperationalError):  # the log may still have room for a write
                    copier.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                writer.rollback()
        self._next_look = time.monotonic() + _LOOK_SECONDS

    def _log_is_long(self) -> bool:
        """Its size would not tell: when it starts over, only its salt changes."""
        # SQLite keeps no lock on this file, so closing it releases none.
        with suppress(FileNotFoundError, struct.error), self._log.open("rb", buffering=0) as log:
            page_size, salt = _LOG_HEADER.unpack(log.read(_LOG_HEADER.size))
            log.seek(_LOG_HEADER.size + (_MOST_FRAMES - 1) * (_FRAME_HEADER.size + page_size))
            return _FRAME_HEADER.unpack(log.read(_FRAME_HEADER.size)) == (salt,)
        return False
