"""The calls that running jobs have made to the store, and whose answers they are waiting for."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from queuety.model.byte_limits import count_within
from queuety.model.steps.store_calls import StoreAnswer, StoreCall

_MOST_BYTES = 8 << 20  # that one exchange stores, beyond its last call
_BUSY_SECONDS = 0.01


class PendingCall(NamedTuple):
    call: StoreCall
    answer: Callable[[StoreAnswer], None]


class PendingCalls:
    def __init__(self) -> None:
        self.due_at = math.inf  # monotonic
        self._waiting: list[PendingCall] = []

    def add(self, pending: PendingCall) -> None:
        self._waiting.append(pending)
        self.due_at = 0.0

    def take(self) -> list[PendingCall]:
        count = count_within((it.call.size for it in self._waiting), _MOST_BYTES)
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        self.due_at = 0.0 if self._waiting else math.inf
        return taken

    def answer(
        self, taken: Sequence[PendingCall], answers: Sequence[StoreAnswer | None], good_until: float
    ) -> None:
        for pending, answer in zip(taken, answers, strict=True):
            if answer:
                answer.good_until = good_until
                pending.answer(answer)
        self.put_back([it for it, answer in zip(taken, answers, strict=True) if answer is None])

    def put_back(self, taken: Sequence[PendingCall]) -> None:
        if taken:
            self._waiting[:0] = taken
            self.due_at = min(self.due_at, time.monotonic() + _BUSY_SECONDS)
