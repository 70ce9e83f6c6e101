"""The limits that a job is under, and the names of the places where it waits for them.

A *limit id* is a hash that names one counted thing: a concurrency group, a rate's key or a queue's
budget. A *wait list* has the jobs that one limit blocks, in order of priority and age. Its
name begins with that limit's id, so that one range of an index has all of a limit's wait lists.
"""

from enum import IntEnum
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Raw, Struct, json
from msgspec.structs import replace

from queuety.model.errors import UnreadableRow
from queuety.model.hashing import hex_digest
from queuety.model.stored_json import decode, decode_or
from queuety.model.validators import MAX_COUNT, MAX_SECONDS

ID_LENGTH = 16

LATEST_START = 10.0  # seconds after its claim, when a rate takes an unreported job to have started
START_WITHIN = LATEST_START / 2  # for the runner, which may still have to import the job


class LimitKind(IntEnum):
    """The numbers are stored."""

    QUEUE = 0  # only ever for a budget
    GROUP = 1
    OVERLAP = 2
    RATE = 3
    FAILURES = 4


class Limit(Struct, frozen=True, array_like=True, order=True, forbid_unknown_fields=True):
    kind: LimitKind
    key: str  # empty until it is known which handler a rate belongs to
    most: Annotated[int, Meta(ge=0, le=MAX_COUNT)] = 0  # 0 for a group that only its budget limits
    window: Annotated[float, Meta(ge=0, le=MAX_SECONDS)] = 0.0
    skips: bool = False

    @property
    def limit_id(self) -> str:
        return limit_id_of(self.kind, self.key)

    def wait_list(self, queue: str) -> str:
        return f"{self.limit_id}1{_digest((queue, self))[1:]}"

    def __str__(self) -> str:
        match self.kind:
            case LimitKind.RATE:
                return f"the rate limit of {self.key} ({self.most:,} in {self.window:g} s)"
            case LimitKind.FAILURES:
                return f"{self.key} to stop failing ({self.most:,} times in {self.window:g} s)"
            case LimitKind.OVERLAP:
                return f"the running job with the key {self.key}"
        return f"a slot in the group {self.key} (limit {self.most:,})"


class Limits(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    each: tuple[Limit, ...] = ()
    cost: Annotated[int, Meta(ge=1, le=MAX_COUNT)] = 1

    @property
    def limit_ids(self) -> set[str]:
        return {limit.limit_id for limit in self.each}

    def first_list(self, queue: str) -> str:
        """The wait list in which such a job begins.

        Jobs under several limits share one, and only its first job moves on to a full limit's own.
        Otherwise all would move each time that another of the limits became the obstacle.
        """
        return self.each[0].wait_list(queue) if len(self.each) == 1 else _digest((queue, self.each))


NO_LIMITS = Limits()
_NO_LIMIT = Limit(LimitKind.QUEUE, "")


@lru_cache(maxsize=4096)
def stored_limits(stored: bytes | None) -> Limits:
    """It leaves out any that cannot be read. The rest count even if a newer worker runs the job."""
    if stored is None:
        return NO_LIMITS
    try:
        return strict_limits(stored)
    except UnreadableRow:
        each, cost, *_ = [*decode_or(stored, list[Raw], []), None, None]
        found = (decode_or(it, list[Raw], []) for it in decode_or(each, list[Raw], []))
        known = (json.encode(it[: len(Limit.__struct_fields__)]) for it in found)
        limits = (decode_or(it, Limit, _NO_LIMIT) for it in known)
        return Limits(
            tuple(it for it in limits if it is not _NO_LIMIT), max(decode_or(cost, int, 1), 1)
        )


@lru_cache(maxsize=4096)
def slot_ids_of(stored: bytes | None) -> frozenset[str]:
    """The ids of the limits under which a job takes a slot."""
    return frozenset(limit.limit_id for limit in stored_limits(stored).each if not limit.window)


@lru_cache(maxsize=4096)
def rate_ids_of(stored: bytes | None) -> frozenset[str]:
    each = stored_limits(stored).each
    return frozenset(limit.limit_id for limit in each if limit.kind is LimitKind.RATE)


@lru_cache(maxsize=4096)
def start_margin(stored: bytes | None) -> float:
    """The seconds allowed from a runner's report of a start until the job has reached its API."""
    window = min(it.window for it in stored_limits(stored).each if it.kind is LimitKind.RATE)
    return min(max(window / 20, min(window / 10, 0.05)), 2.0)


@lru_cache(maxsize=4096)
def may_claim_ahead(stored: bytes | None) -> bool:
    """Not if a job that is still running decides whether this one is skipped or throttled."""
    return not any(it.skips or it.kind is LimitKind.FAILURES for it in stored_limits(stored).each)


@lru_cache(maxsize=4096)
def stored_slot(stored: bytes | None) -> str | None:
    """What such a job has in the column `wait_list` while it runs."""
    limit_ids = slot_ids_of(stored)
    return SEVERAL_SLOTS if len(limit_ids) > 1 else next(map(slot_of, limit_ids), None)


def strict_limits(stored: bytes) -> Limits:
    return decode(stored, Limits, "its limits")


@lru_cache(maxsize=4096)
def first_wait_list_of(stored: bytes | None, queue: str) -> str | None:
    """None for a job that has no limit to wait for."""
    limits = stored_limits(stored)
    return limits.first_list(queue) if limits.each else None


@lru_cache(maxsize=4096)
def wait_lists_of(stored: bytes | None, queue: str) -> frozenset[str]:
    """Those in which such a job may wait, apart from a budget's."""
    each = stored_limits(stored).each
    names = (first_wait_list_of(stored, queue), *(limit.wait_list(queue) for limit in each))
    return frozenset(filter(None, names))


@lru_cache(maxsize=4096)
def without_skipping(stored: bytes) -> bytes:
    limits = decode_or(stored, Limits, NO_LIMITS)  # what cannot be read is left as it is
    each = tuple(replace(limit, skips=False) for limit in limits.each)
    return stored if each == limits.each else json.encode(replace(limits, each=each))


@lru_cache(maxsize=4096)
def limit_id_of(kind: LimitKind, key: str) -> str:
    return _digest((kind, key))


def deadlock_id_of(limit_id: str) -> str:
    """To find deadlocks, it marks each job that has a slot here and waits for one needing it."""
    return _digest(("blocked", limit_id))


def slot_of(limit_id: str) -> str:
    """What a running job has in the column `wait_list`, so that a limit's jobs can be found."""
    return f"r{limit_id}"


SEVERAL_SLOTS = slot_of("")
NO_SLOT = "u"  # of a job that has ended, but whose outcome could not be stored


def budget_list_prefix(limit_id: str) -> str:
    """How the wait lists' names begin whose jobs have a reservation on a group's budget."""
    return f"{limit_id}0"


def budget_wait_list(limit_id: str, queue: str) -> str:
    return budget_list_prefix(limit_id) + _digest(queue)[1:]


def _digest(value: object) -> str:
    return hex_digest(json.encode(value), ID_LENGTH // 2)
