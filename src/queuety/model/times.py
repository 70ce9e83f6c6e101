"""Times are stored as whole microseconds since 1970."""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def micros(seconds: float) -> int:
    return round(seconds * SECOND)


def to_stored(when: datetime) -> int:
    return (when - _EPOCH) // _MICROSECOND


def from_stored(stored: int) -> datetime:
    return _EPOCH + stored * _MICROSECOND


def if_stored(stored: int | None) -> datetime | None:
    return None if stored is None else from_stored(stored)


def shown(stored: int) -> str:
    return f"{from_stored(stored):%Y-%m-%d %H:%M:%S} UTC"
