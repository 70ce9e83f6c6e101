"""The limits that a job is under, and the names of the places where it waits for them.

A *gate* is one thing that is counted: a group, or a rate's key. A *hold* is a line of jobs in order
of priority and age. Its name begins with that of a gate, so that a gate's holds are found together.
"""

import hashlib
from enum import IntEnum
from functools import lru_cache

from msgspec import Struct, json
from msgspec.structs import replace

GATE_LENGTH = 16


class Kind(IntEnum):
    """The numbers are stored."""

    QUEUE = 0  # only ever for a budget
    GROUP = 1
    OVERLAP = 2
    RATE = 3
    FAILURES = 4


class Limit(Struct, frozen=True, array_like=True, order=True):
    kind: Kind
    key: str  # empty until it is known which handler a rate belongs to
    most: int = 0  # 0 for a group that only its budget limits
    window: float = 0.0
    skips: bool = False

    @property
    def gate(self) -> str:
        return gate_of(self.kind, self.key)

    def hold(self, queue: str) -> str:
        return f"{self.gate}1{_digest((queue, self))[1:]}"

    def __str__(self) -> str:
        match self.kind:
            case Kind.RATE:
                return f"the rate limit of {self.key} ({self.most:,} in {self.window:g} s)"
            case Kind.FAILURES:
                return f"{self.key} to stop failing ({self.most:,} times in {self.window:g} s)"
            case Kind.OVERLAP:
                return f"the running job with the key {self.key}"
        return f"a slot in the group {self.key} (limit {self.most:,})"


class Limits(Struct, frozen=True, array_like=True):
    each: tuple[Limit, ...] = ()
    cost: int = 1

    @property
    def gates(self) -> set[str]:
        return {limit.gate for limit in self.each}

    @property
    def slot(self) -> str | None:
        gates = {limit.gate for limit in self.each if not limit.window}
        return SEVERAL_SLOTS if len(gates) > 1 else next(map(slot_of, gates), None)

    def home(self, queue: str) -> str:
        """The hold in which such a job begins.

        Jobs under several limits share one, and only the first of them goes on to wait at a gate.
        Otherwise all would move each time that another of the limits became the obstacle.
        """
        return self.each[0].hold(queue) if len(self.each) == 1 else _digest((queue, self.each))


NO_LIMITS = Limits()


@lru_cache(maxsize=4096)
def stored_limits(stored: bytes | None) -> Limits:
    return NO_LIMITS if stored is None else json.decode(stored, type=Limits)


@lru_cache(maxsize=4096)
def home_of(stored: bytes | None, queue: str) -> str | None:
    """None for a job that no gate can stop."""
    limits = stored_limits(stored)
    return limits.home(queue) if limits.each else None


@lru_cache(maxsize=4096)
def without_skipping(stored: bytes) -> bytes:
    limits = stored_limits(stored)
    each = tuple(replace(limit, skips=False) for limit in limits.each)
    return stored if each == limits.each else json.encode(replace(limits, each=each))


@lru_cache(maxsize=4096)
def gate_of(kind: Kind, key: str) -> str:
    return _digest((kind, key))


def blocked_at(gate: str) -> str:
    """The key for marks of jobs that have a slot at this gate, and wait for a job needing one."""
    return _digest(("blocked", gate))


def slot_of(gate: str) -> str:
    """What a running job has in place of a hold, so that those of one gate can be looked up."""
    return f"r{gate}"


SEVERAL_SLOTS = slot_of("")


def budget_holds(gate: str) -> str:
    """How the names begin of the holds whose jobs have first call on a group's budget."""
    return f"{gate}0"


def budget_hold(gate: str, queue: str) -> str:
    return budget_holds(gate) + _digest(queue)[1:]


def _digest(value: object) -> str:
    return hashlib.blake2b(json.encode(value), digest_size=GATE_LENGTH // 2).hexdigest()
