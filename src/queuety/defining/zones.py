"""The time zone of a `datetime` or a `time`, of which JSON keeps only the offset."""

from datetime import datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_OFFSET_PRECISION = timedelta(minutes=1)  # in JSON


def zone_name(value: datetime | time) -> str | None:
    zone = value.tzinfo
    if isinstance(zone, ZoneInfo):
        return zone.key
    # Where dateutil keeps it. A zone from pytz is a fixed offset already.
    if not isinstance(file := getattr(zone, "_filename", None), str):
        return None
    same = zone_named(file.rpartition("zoneinfo/")[2])
    return (
        same.key if same and value.replace(tzinfo=same).utcoffset() == value.utcoffset() else None
    )


@lru_cache(maxsize=1024)
def zone_named(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def in_zone(value: datetime | time, zone: ZoneInfo, fold: int) -> datetime | time:
    """Keeps the wall time, even one that the zone skips, unless that would move the instant."""
    moved = value.replace(tzinfo=zone, fold=fold)
    before, after = value.utcoffset(), moved.utcoffset()
    if isinstance(value, time) or before is None or after is None:
        return moved
    # They differ if this machine has other rules for the zone than the one that dispatched.
    return moved if abs(after - before) < _OFFSET_PRECISION else value.astimezone(zone)
