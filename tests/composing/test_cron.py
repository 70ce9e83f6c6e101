"""Cron expressions: their steps, and their seconds."""

import itertools
import json
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from composed_jobs import tick
from msgspec.structs import replace

import queuety
from queuety import OptionError
from queuety.composing.schedules import described
from queuety.front import default_client
from queuety.model.times import SECOND, from_stored, to_stored
from queuety.model.timing import Cron
from queuety.store import schedules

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
    valid = described(tick, None, (60, None, None), "old", "allow", {})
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
