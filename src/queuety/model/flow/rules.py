"""What a job's stored options say about its turn, its sequence and its expiry."""

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from queuety.model.hashing import hex_digest
from queuety.model.jobs.states import LIVE, OPEN, State
from queuety.model.options import dispatched_options, why_unreadable

# What a job has in the column `wait_list` while it is blocked by an earlier job of its sequence.
BEHIND_IN_SEQUENCE = "s"

# Sequences are locked and rechecked as limits are.
# A sequence's id starts with g to v, and a limit's with a hex digit.
_SEQUENCE_LETTERS = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")


class Flow(NamedTuple):
    fair_key: str | None
    fair_weight: float
    sequence_id: str | None
    continues_if_buried: bool
    expires: float | datetime | None

    def holds_its_place(self, state: State) -> bool:
        """In its sequence."""
        return state in (LIVE if self.continues_if_buried else OPEN)


@lru_cache(maxsize=4096)
def flow_of(stored: bytes | None) -> Flow | None:
    """None for a job that has none of the three, or whose options cannot be read.

    Debounced jobs with one key make a sequence, so that a follow-up never overlaps the job before.
    """
    it = dispatched_options(stored)
    has_any = it.fair_key or it.sequence or it.debounce_id or it.expires
    if not has_any or why_unreadable(stored, None):
        return None
    name = f"named {it.sequence}" if it.sequence else it.debounce_id
    continues = it.sequence_on_failure == "continue" or not it.sequence
    return Flow(
        it.fair_key or None,
        it.fair_weight or 1.0,
        _sequence_id(name) if name else None,
        continues,
        it.expires,
    )


def is_fair(stored: bytes | None) -> bool:
    return bool(stored and (flow := flow_of(stored)) and flow.fair_key)


def is_sequence_id(limit_id: str) -> bool:
    return limit_id[:1] > "f"


def _sequence_id(name: str) -> str:
    digest = hex_digest(name.encode(), 8)
    return digest[0].translate(_SEQUENCE_LETTERS) + digest[1:]
