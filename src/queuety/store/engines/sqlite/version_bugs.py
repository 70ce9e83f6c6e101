"""What depends on the version of SQLite, above all its WAL-reset bug, which can lose commits."""

import sqlite3
import struct
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from queuety.model.errors import DatabaseError

_OLDEST = (3, 26)
_RACE_FIXED_IN = (3, 51, 3)
_RACE_ALSO_FIXED_IN = ((3, 44, 6), (3, 50, 7))


def require_usable_version(label: str) -> None:
    if sqlite3.sqlite_version_info < _OLDEST:
        need = f"{_dotted(_OLDEST)} or later"
    elif not _has_json():
        need = "a build that has the JSON functions"
    else:
        return
    found = _dotted(sqlite3.sqlite_version_info)
    raise DatabaseError(
        f"{label}: this Python uses SQLite {found}, and queuety needs {need}", is_temporary=False
    )


def has_wal_reset_race() -> bool:
    """See `WalCheckpointer`."""
    version = sqlite3.sqlite_version_info
    has_backport = any(version[:2] == it[:2] and version >= it for it in _RACE_ALSO_FIXED_IN)
    return version < _RACE_FIXED_IN and not has_backport


def describe_wal_reset_race() -> str:
    return (
        f"SQLite {_dotted(sqlite3.sqlite_version_info)} has a rare race that can corrupt a file, "
        "unless your system has patched it. Queuety's own connections avoid it. If your app or "
        f"another program also writes to this file, use SQLite {_dotted(_RACE_FIXED_IN)} or later"
    )


@cache
def _has_json() -> bool:
    """Before 3.38, a build had to ask for them."""
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT json_array()")
        except sqlite3.OperationalError:
            return False
    return True


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


_MOST_FRAMES = 1000  # as for SQLite's own
_CHECK_SECONDS = 0.02  # so that a stream of writes costs few looks

# The file format fixes these.
_LOG_HEADER = struct.Struct(">8xI4x8s8x")  # with the size of a page, and the salt
_FRAME_HEADER = struct.Struct(">8x8s8x")  # with the salt


class WalCheckpointer:
    """Copies the log into the database while it has the write lock, which avoids that race."""

    def __init__(self, database: Path) -> None:
        self._log = Path(f"{database}-wal")
        self._next_check = 0.0

    def run_if_due(
        self, writer: sqlite3.Connection, connect: Callable[[], sqlite3.Connection]
    ) -> None:
        """`writer` is not in a transaction. If the write lock is busy, this raises as it would."""
        if time.monotonic() < self._next_check:
            return
        if self._log_is_long():
            # A connection that is in a transaction cannot checkpoint, so this takes two.
            with closing(connect()) as copier:
                writer.execute("BEGIN IMMEDIATE")
                with suppress(sqlite3.OperationalError):  # the log may still have room for a write
                    copier.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                writer.rollback()
        self._next_check = time.monotonic() + _CHECK_SECONDS

    def _log_is_long(self) -> bool:
        """Its size would not tell: when it starts over, only its salt changes."""
        # SQLite keeps no lock on this file, so closing it releases none.
        with suppress(FileNotFoundError, struct.error), self._log.open("rb", buffering=0) as log:
            page_size, salt = _LOG_HEADER.unpack(log.read(_LOG_HEADER.size))
            log.seek(_LOG_HEADER.size + (_MOST_FRAMES - 1) * (_FRAME_HEADER.size + page_size))
            return _FRAME_HEADER.unpack(log.read(_FRAME_HEADER.size)) == (salt,)
        return False
