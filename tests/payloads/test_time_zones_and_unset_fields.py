"""What JSON has no place for arrives too: a time's zone, and which of a model's fields were set."""

import itertools
import threading
from collections import deque
from dataclasses import InitVar, dataclass, field
from datetime import UTC, datetime, time, timedelta
from functools import cached_property
from typing import Any, NamedTuple, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest

import queuety

pytestmark = pytest.mark.usefixtures("sqlite")

VILNIUS, RIGA = ZoneInfo("Europe/Vilnius"), ZoneInfo("Europe/Riga")
WINTER = datetime(2027, 3, 25, 9, tzinfo=VILNIUS)  # three days before the clocks change
REPEATED = datetime(2026, 10, 25, 3, 30, fold=1, tzinfo=VILNIUS)
ELSEWHERE = WINTER.replace(day=1, tzinfo=RIGA)

arrived = []
_numbers = itertools.count()


def task_taking(hint):
    def receive(value):
        arrived.append(value)

    receive.__annotations__["value"] = hint
    return queuety.task(name=f"receive-{next(_numbers)}")(receive)


def sent(hint, value):
    task_taking(hint).dispatch(value)
    assert queuety.drain() == 1
    return arrived.pop()


def test_a_week_later_is_the_same_time_of_day():
    later = sent(datetime, WINTER) + timedelta(weeks=1)
    assert later.isoformat() == "2027-04-01T09:00:00+03:00"


@dataclass(frozen=True)
class Slot:
    at: datetime


@attrs.frozen
class Booking:
    at: datetime


class Visit(msgspec.Struct, frozen=True, rename="upper", tag=True):
    at: datetime


class Span(NamedTuple):
    start: datetime
    end: datetime


class Entry(TypedDict):
    at: datetime


class Meeting(pydantic.BaseModel, frozen=True):
    at: datetime = pydantic.Field(alias="startsAt")
    earlier: deque[datetime] = pydantic.Field(default_factory=deque)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (datetime, REPEATED),
        (datetime, REPEATED.replace(tzinfo=None)),
        (datetime, datetime(2027, 3, 28, 3, 30, tzinfo=VILNIUS)),  # which the clocks skip
        (datetime, datetime(1900, 1, 1, tzinfo=RIGA)),  # whose offset has seconds
        (time, time(3, 30, fold=1, tzinfo=VILNIUS)),
        (datetime | str | None, WINTER),
        (list[datetime], [WINTER, WINTER.astimezone(UTC), WINTER.astimezone(RIGA)]),
        (tuple[int, tuple[datetime, ...]], (1, (REPEATED, REPEATED))),
        (dict[datetime, datetime], {WINTER: ELSEWHERE}),
        (dict[int, list[Slot]], {7: [Slot(WINTER)], 8: [Slot(ELSEWHERE)]}),
        (Slot | Meeting, Meeting(startsAt=REPEATED, earlier=deque([ELSEWHERE]))),
        (Booking, Booking(WINTER)),
        (Visit, Visit(WINTER)),
        (Span, Span(WINTER, ELSEWHERE)),
        (Entry, {"at": WINTER}),
        (pydantic.RootModel[list[datetime]], pydantic.RootModel[list[datetime]]([WINTER])),
    ],
)
def test_a_time_keeps_its_zone_and_fold_at_any_depth(hint, value):
    assert repr(sent(hint, value)) == repr(value)


def test_so_does_each_member_of_a_set():
    times = [WINTER.replace(day=day, tzinfo=(VILNIUS, RIGA)[day % 2]) for day in range(1, 20)]
    for hint, value in [(set[datetime], {*times}), (frozenset[Slot], frozenset(map(Slot, times)))]:
        assert sorted(map(repr, sent(hint, value))) == sorted(map(repr, value))


@dataclass
class Trial:
    start: datetime
    end: datetime = field(init=False)

    def __post_init__(self):
        self.end = self.start + timedelta(weeks=1)


def test_what_a_class_derives_from_a_time_uses_its_zone():
    assert sent(Trial, Trial(WINTER)).end.isoformat() == "2027-04-01T09:00:00+03:00"


@dataclass
class Shift:
    start: datetime
    hours: InitVar[int] = 8

    def __post_init__(self, hours): ...


class Plan(pydantic.BaseModel):
    start: datetime
    shift: Shift
    end: datetime | None = None
    _reminders: list[str] = []

    @cached_property
    def week_later(self):
        return self.start + timedelta(weeks=1)

    @pydantic.model_validator(mode="after")
    def _derive(self):
        self.end = self.week_later
        self._reminders.append(self.end.isoformat())
        return self


def test_so_does_what_a_model_derives():
    plan = sent(Plan, Plan(start=WINTER, shift=Shift(WINTER)))
    assert [plan.end.isoformat()] == plan._reminders == ["2027-04-01T09:00:00+03:00"]


class Address(pydantic.BaseModel):
    city: str | None = None
    street: str | None = None


class Patch(pydantic.BaseModel, extra="allow"):
    id: UUID = pydantic.Field(default_factory=uuid4)
    name: str | None = None
    nickname: str | None = pydantic.Field(None, alias="nickName")
    tags: list[str] = []
    homes: dict[str, list[Address]] = {}


@dataclass
class Update:
    patch: Patch | None


def test_a_model_keeps_which_fields_were_set_and_the_values_of_the_rest():
    homes = {"old": [Address(city="Riga"), Address(street=None)]}
    patch = Patch(nickName=None, homes=homes, more=1)
    patch.tags.append("changed in place")
    for returned in sent(Patch, patch), sent(list[Update], [Update(patch)])[0].patch:
        assert returned.model_dump() == patch.model_dump()
        assert returned.model_dump(exclude_unset=True) == {
            "nickname": None,
            "homes": {"old": [{"city": "Riga"}, {"street": None}]},
            "more": 1,
        }


class Person(pydantic.BaseModel):
    id: UUID = pydantic.Field(default_factory=uuid4)
    age: int = None
    name: str | None = None
    children: dict[str, list["Person"]] = {}

    @pydantic.field_validator("name")
    @classmethod
    def _strip(cls, name):
        return name.strip()


class Tags(pydantic.RootModel[list[str]]):
    root: list[str] = []


@pytest.mark.parametrize("value", [Person(age=40, children={"own": [Person(name="Jo")]}), Tags()])
def test_a_model_need_not_accept_its_own_defaults(value):
    returned = sent(type(value), value)
    assert returned == value
    assert returned.model_dump(exclude_unset=True) == value.model_dump(exclude_unset=True)


class Account(pydantic.BaseModel):
    _tenant: str = "public"
    _lock: object = pydantic.PrivateAttr(default_factory=threading.Lock)


def test_a_private_attribute_that_would_be_lost_is_refused():
    account = Account()
    assert sent(list[Account], [account])[0]._tenant == "public"
    account._tenant = "acme"
    with pytest.raises(queuety.PayloadError, match=r"private attribute Account\._tenant"):
        task_taking(list[Account]).dispatch([Account(), account])


def test_the_notes_on_a_long_list_are_smaller_than_the_list():
    addresses = [Address(city="Riga"), Address(street="Elm")] * 500
    task = task_taking(list[Address])
    assert len(task.__queuety__.encode(task.job(addresses), 10**6)) < 45_000
    returned = sent(list[Address], addresses)
    assert [it.model_fields_set for it in returned] == [{"city"}, {"street"}] * 500


class Rename(queuety.Job, pydantic.BaseModel):
    name: str | None = None
    nickname: str | None = None

    @pydantic.field_validator("name")
    @classmethod
    def _strip(cls, name):
        return name.strip()

    def handle(self):
        return self.model_dump(exclude_unset=True)


def test_so_does_a_job_that_is_a_model():
    job_id = queuety.enqueue(Rename(nickname=None))
    queuety.drain()
    assert queuety.wait(job_id) == {"nickname": None}


class Stamped(pydantic.BaseModel):
    text: str

    @pydantic.model_serializer(mode="wrap")
    def _with_version(self, dump) -> dict[str, Any]:
        return {**dump(self), "version": 1}


def test_a_key_that_a_serializer_adds_is_no_unknown_field():
    assert sent(Stamped, Stamped(text="a")) == Stamped(text="a")


def test_a_job_that_blanks_a_field_is_no_duplicate_of_one_that_leaves_it():
    task, one, other = task_taking(Address), Address(), Address(city=None)
    first, second, again = (task.dispatch(it).unique().id() for it in (one, other, one))
    assert first == again != second
    jobs = (Rename(), Rename(nickname=None), Rename())
    first, second, again = (queuety.enqueue(it, unique=True) for it in jobs)
    assert first == again != second


def test_the_same_time_with_the_same_offset_is_a_duplicate_in_any_zone():
    task, times = task_taking(datetime), (WINTER, WINTER.astimezone(RIGA), WINTER.astimezone(UTC))
    first, same, other = (task.dispatch(it).unique().id() for it in times)
    assert first == same != other


def test_notes_are_one_more_key_which_a_worker_that_reads_none_skips():
    assert remind.__queuety__.encode(remind.job(REPEATED), 1000) == (
        b'{"at":"2026-10-25T03:30:00+02:00","times":1,"queuety:notes":'
        b'{"defaults":["times"],"parts":{"at":{"zone":"Europe/Vilnius","fold":1}}}}'
    )


def test_the_key_of_the_notes_is_refused_at_the_top_of_a_payload_and_kept_inside_one():
    payload = {"queuety:notes": "mine"}
    with pytest.raises(queuety.PayloadError, match="'queuety:notes' is reserved"):
        queuety.enqueue("not_imported", payload)
    assert queuety.get_job(queuety.enqueue("other", {"in": payload})).payload == {"in": payload}


@pytest.mark.engines("sqlite")
def test_a_schedule_keeps_the_notes(travel):
    queuety.schedule(task_taking(datetime).job(REPEATED), every=60)
    queuety.drain()
    travel(61)
    queuety.drain()
    assert repr(arrived.pop()) == repr(REPEATED)


def remember(job, exception):
    arrived.append(job.at)


def catch(job):
    arrived.append(job.payload)


@queuety.task(max_attempts=1, failed=remember)
def remind(at: datetime, times: int = 1):
    raise RuntimeError


def test_a_hook_gets_the_zone_and_a_record_shows_only_the_fields():
    job_id = queuety.chain([remind.job(REPEATED)]).catch(catch).dispatch()
    queuety.drain()
    shown = {"at": "2026-10-25T03:30:00+02:00", "times": 1}
    assert queuety.get_job(job_id).payload == shown
    assert sorted(map(repr, [arrived.pop(), arrived.pop()])) == [repr(REPEATED), repr(shown)]
