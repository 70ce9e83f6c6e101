"""What depends on the version of SQLite that Python uses."""

import sqlite3
from contextlib import closing
from functools import cache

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
    """See `sqlite_checkpoints`."""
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
