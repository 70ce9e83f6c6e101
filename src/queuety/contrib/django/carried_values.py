"""Having Django's active language, time zone and tenant travel with jobs."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from datetime import timezone as fixed_offset
from zoneinfo import ZoneInfo

from django.conf import settings
from django.utils import timezone, translation

from queuety.submit.carried_context import carriers, carry


def _language() -> str | None:
    language = translation.get_language()
    return None if language == settings.LANGUAGE_CODE else language


def _in_language(language: str | None) -> AbstractContextManager[object]:
    return translation.override(language or settings.LANGUAGE_CODE)


def _time_zone() -> str | float | None:
    """Its name or, if it has none, its offset in seconds."""
    if (zone := timezone.get_current_timezone()) == timezone.get_default_timezone():
        return None
    name: str | None = getattr(zone, "key", None) or getattr(zone, "zone", None)  # or pytz's
    return name or (datetime.now(zone).utcoffset() or timedelta()).total_seconds()


def _in_time_zone(zone: str | float | None) -> AbstractContextManager[object]:
    if isinstance(zone, str | None):
        return timezone.override(ZoneInfo(zone) if zone else None)
    return timezone.override(fixed_offset(timedelta(seconds=zone)))


NAMES = ("language", "time_zone", "tenant")


def carry_only(names: Collection[str]) -> None:
    for name in NAMES:
        carriers.pop(f"django.{name}", None)
    if "language" in names:
        carry("django.language", _language, _in_language)
    if "time_zone" in names:
        carry("django.time_zone", _time_zone, _in_time_zone)
    if "tenant" in names:
        from queuety.contrib.django.tenants import carry_tenant

        carry_tenant()
