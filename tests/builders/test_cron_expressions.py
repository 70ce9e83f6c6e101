"""Cron expressions: their steps, their seconds, their spellings and their zones."""

import itertools
import json
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import pytest
import pytz
from composed_jobs import tick
from msgspec.structs import replace

import queuety
from queuety import OptionError
from queuety.builders.schedules import new_schedule
from queuety.default_client import default_client
from queuety.model.schedules.ticks import Cron
from queuety.model.times import SECOND, from_stored, to_stored
from queuety.store.owners import schedules

ZONE = "Europe/Vilnius"
SPRING = to_stored(datetime(2027, 3, 27, 22, tzinfo=UTC))  # midnight, before 03:00 is missed
AUTUMN = to_stored(datetime(2027, 10, 30, 21, tzinfo=UTC))  # before 03:00 is repeated


def ticks_of(expression, start, count):
    found = [start]
    for _ in range(count):
        found.append(Cron(expression, ZONE).first_after(found[-1]))
    return found[1:]


def shown(ticks):
    return [f"{from_stored(it).astimezone(ZoneInfo(ZONE)):%d %H:%M:%S}" for it in ticks]


@pytest.mark.parametrize(
    ("cron", "advice"),
    [
        ("*/120 * * * *", "step of 120 in its minute field, which has only 60 values; use every="),
        ("5,10-50/90 * * * *", "use every='90 minutes'"),
        ("*/61 * * * * *", "use every='61 seconds'"),
        ("0 */48 * * *", "use every='2 days'"),
        ("0 0 */45 * *", "use every='45 days'"),
        ("0 0 1 */24 *", "have the job check"),
        ("0 0 * * */14", "use every='2 weeks'"),
        ("0 0 9 * * */14", "use every='2 weeks'"),
        ("* * * * * */10", "write '*/10 * * * * *'"),
        ("* * * * * */5", "write '*/5 * * * * *'"),
        ("0 3 * * * 0/30", "write '0/30 0 3 * * *'"),
    ],
)
def test_a_step_that_cannot_mean_what_it_says_is_refused(cron, advice):
    with pytest.raises(OptionError, match=re.escape(advice)):
        queuety.schedule(tick, cron=cron)


@pytest.mark.parametrize(
    "cron", ["*/60 * * * *", "0 */24 * * *", "*/60 0 0 */31 */12 */7", "0 0 9 * * */2"]
)
def test_a_step_may_be_as_large_as_its_field(cron):
    queuety.schedule(tick, cron=cron)


def test_a_stored_step_keeps_ticking_and_doctor_names_it(sqlite, cli):
    valid = new_schedule(tick, None, (60, None, None), "old", "allow", {})
    database = default_client._open()
    database.write(schedules.add, replace(valid, timing=Cron("*/120 * * * *", "UTC")))
    database.travel(3600)
    assert queuety.drain() == 1
    (found,) = json.loads(cli("doctor", "--format=json").out)
    assert "'*/120 * * * *' of the schedule old" in found["problem"]
    assert "every='2 hours'" in found["remedy"]


def test_a_fixed_time_with_seconds_ticks_once_on_a_day_of_daylight_saving():
    assert shown(ticks_of("0 30 3 * * *", SPRING, 2)) == ["28 04:00:00", "29 03:30:00"]
    assert shown(ticks_of("0 30 3 * * *", AUTUMN, 2)) == ["31 03:30:00", "01 03:30:00"]


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
@pytest.mark.parametrize("five", ["30 3 * * *", "0,30 2-4 * * *", "30 * * * *", "*/20 3 * * *"])
def test_six_fields_tick_in_the_minutes_that_five_do(five, start):
    expected = [it + second * SECOND for it in ticks_of(five, start, 8) for second in (0, 45)]
    start += 50 * SECOND
    assert ticks_of(f"*/45 {five}", start, 16) == expected
    cron = Cron(f"*/45 {five}", ZONE)
    for last, following in itertools.pairwise(expected):
        for now in (last, last + 1, following - 1):
            assert cron.catch_up(expected[0], now) == (last, following)


def test_a_step_stays_inside_a_range_of_one_value():
    """cronsim has this right from 2.9."""
    assert shown(ticks_of("0 9-9/2 * * *", SPRING, 2)) == ["28 09:00:00", "29 09:00:00"]


def timing_of(cron, tz=None):
    return new_schedule(tick, None, (None, cron, tz), None, "allow", {}).timing


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("0 9 * * sat-sun", "0 9 * * sat,sun"),
        ("0 9 * * MON-SUN", "0 9 * * mon,tue,wed,thu,fri,sat,sun"),
        ("0 9 * * Friday-Tuesday/2", "0 9 * * fri,sun,tue"),
        ("0 9 * * 5-1", "0 9 * * 5-6,0-1"),
        ("0 9 * * 6-0", "0 9 * * 6,0"),
        ("0 9 * * 7-2", "0 9 * * 0-2"),
        ("0 22-6 * * *", "0 22-23,0-6 * * *"),
        ("0 12,21-6/2 * * *", "0 12,21,23,1,3,5 * * *"),
        ("58-1 50-10/7 0 28-3 nov-feb *", "58-59,0-1 50,57,4 0 28-31,1-3 nov,dec,jan,feb *"),
        ("0 0 1 January monday#2", "0 0 1 Jan mon#2"),
        ("@midnight", "0 0 * * *"),
        ("@ANNUALLY", "0 0 1 1 *"),
        ("0 9 ? * 1", "0 9 * * 1"),
        ("0 0 9 15 * ?", "0 0 9 15 * *"),
        ("0 0 9 ? * FRI#3 *", "0 0 9 * * FRI#3"),
        # A change of spelling would count as an edit of the stored schedule.
        ("0 09-17/2 L Jan-MAR sun-sat,5-7", "0 09-17/2 L Jan-MAR sun-sat,5-7"),
    ],
)
def test_other_spellings_are_stored_in_the_plain_one(given, stored):
    assert timing_of(given) == Cron(stored, "UTC")


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("0 25-6 * * *", "bad hour"),
        ("0 22-6/0 * * *", "bad hour"),
        ("0 sat-sun * * *", "bad hour"),
        ("0 22-6/48 * * *", "use every='2 days'"),
        ("0 0 5-0 * *", "bad day-of-month"),
        ("0 0 * * 8-1", "bad day-of-week"),
        ("0 12 * * ? *", "bad month"),  # five fields and a year
        ("0 0 9 ? * 2-6", "write the weekday's name"),
        ("0 0 9 * * ? 2030", "wrong number of fields"),
        ("@reboot", "@hourly"),
    ],
)
def test_a_spelling_with_no_sure_meaning_is_refused(cron, cause):
    with pytest.raises(OptionError, match=re.escape(cause)):
        timing_of(cron)


class Seasonal(tzinfo):
    def utcoffset(self, when):
        return timedelta(hours=3 if when and 4 <= when.month <= 10 else 2)


@pytest.mark.parametrize(
    ("tz", "stored"),
    [
        *((it, "UTC") for it in ("utc", "Z", "+00:00", pytz.utc, timezone(timedelta(0), "GMT"))),
        ("Etc/UTC", "Etc/UTC"),
        ("europe/vilnius", ZONE),
        (pytz.timezone(ZONE), ZONE),
        (pytz.timezone(ZONE).localize(datetime(2027, 7, 1)).tzinfo, ZONE),
        (timezone(timedelta(hours=3)), "Etc/GMT-3"),
        (pytz.FixedOffset(-300), "Etc/GMT+5"),
        ("UTC-8", "Etc/GMT+8"),
        ("+0530", "Asia/Kolkata"),
    ],
)
def test_a_zone_is_stored_by_its_name(tz, stored):
    assert timing_of("@daily", tz).zone == stored


def test_a_fixed_offset_holds_all_year():
    for minutes in [*range(-720, 841, 60), -570, 210, 270, 330, 345, 390, 525, 570]:
        offset = timezone(timedelta(minutes=minutes))
        cron = timing_of("0 9 * * *", offset)
        for month in (1, 7):
            nine = datetime(2027, month, 5, 9, tzinfo=offset)
            assert cron.first_after(to_stored(nine) - SECOND) == to_stored(nine)
            assert nine.astimezone(ZoneInfo(cron.zone)).utcoffset() == nine.utcoffset()


@pytest.mark.parametrize(
    ("tz", "cause"),
    [
        ("-03:30", "no zone keeps UTC-03:30 all year"),
        ("+25:00", "tz must be a zone"),
        ("+02:60", "tz must be a zone"),
        (Seasonal(), "tz must be a zone"),
        (3, "tz must be a zone"),
    ],
)
def test_a_zone_that_has_no_name_is_refused(tz, cause):
    with pytest.raises(OptionError, match=re.escape(cause)):
        timing_of("@daily", tz)


def test_utc_and_whole_hours_need_no_zone_files(sqlite, processes):
    program = """
        import sys
        sys.modules["tzdata"] = None
        import queuety
        from composed_jobs import tick
        from queuety.default_client import default_client

        for tz in (None, "utc", "Etc/UTC", "+02:00"):
            queuety.schedule(tick, cron="@daily", tz=tz, name=str(tz))
        queuety.drain()
        default_client._open().travel(86400)
        print(queuety.drain())
        try:
            queuety.schedule(tick, cron="@daily", tz="Europe/Vilnius")
        except queuety.OptionError as error:
            print(error)
    """
    count, error = processes.python(program, PYTHONTZPATH="").succeed().splitlines()
    assert (count, "pip install tzdata" in error) == ("4", True)
