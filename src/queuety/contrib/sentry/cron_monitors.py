"""Schedules as Sentry's cron monitors."""

import math
import re
from typing import Any

from sentry_sdk.crons import capture_checkin

from queuety.model.hashing import hex_digest
from queuety.model.options import ScheduleNote

_LONGEST_SLUG = 50


def check_in(schedule: ScheduleNote, tick: int | None, status: str) -> None:
    """All attempts of one job share a check-in, whichever workers make them."""
    if config := _config(schedule):
        check_in_id = hex_digest(f"{schedule.name} {tick}".encode(), 16)
        capture_checkin(_slug(schedule.name), check_in_id, status, monitor_config=config)


def _config(schedule: ScheduleNote) -> Any:
    """None if it ticks more often than once a minute, which a monitor cannot follow."""
    if schedule.cron:
        *seconds, cron = schedule.cron.split(maxsplit=int(len(schedule.cron.split()) == 6))
        if not all(map(str.isdigit, seconds)):
            return None
        timing = {"schedule": {"type": "crontab", "value": cron}}
        return timing | {"timezone": schedule.zone or "UTC"}
    if (minutes := (schedule.every or 0) / 60) < 1:
        return None
    return {"schedule": {"type": "interval", "value": math.ceil(minutes), "unit": "minute"}}


def _slug(name: str) -> str:
    slug = re.sub("[^a-z0-9_]+", "-", name.lower()).strip("-")
    if slug and name.isascii() and len(slug) <= _LONGEST_SLUG:
        return slug
    return f"{slug[: _LONGEST_SLUG - 9]}-{hex_digest(name.encode(), 4)}".lstrip("-")
