"""Sending an attempt's writes on in order, and knowing which of its chunks' sources are open."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from secrets import randbits

from queuety.durable.output.write_log import WriteLog
from queuety.model.output.spending import ZERO, plus
from queuety.model.output.writes import Discard, Emit, Spend, Write, size_of
from queuety.model.steps.store_calls import StoreAnswer


class _Source:
    def __init__(self) -> None:
        self.id = randbits(62)
        self.chunks = self.size = 0


class OutputWriter:
    """Sources are found by the id of their step, and None stands for the code outside any step."""

    def __init__(self, send: Callable[[Write], None], lock: threading.RLock) -> None:
        self.log = WriteLog()
        self.chunks = self.size = 0  # of the stream, since the job's last restart
        self.written = self._confirmed = 0  # bytes, in this attempt
        self.overspending: str | None = None  # of its workflow's run
        self.copies: list[Write] = []  # of the writes since a step's transaction began
        self.withheld: list[Write] = []  # those of them that were not sent
        self.is_withholding = False
        self._send, self._lock = send, lock
        self._last_number = self._transactions = 0
        self._sources: dict[str | None, _Source] = {}
        self._own_spent = self._spent_by_children = ZERO

    @property
    def spent(self) -> Decimal:
        return plus(self._own_spent, self._spent_by_children)

    @property
    def unconfirmed(self) -> int:
        """How many bytes may not be stored yet."""
        return self.written - self._confirmed

    @property
    def is_copying(self) -> bool:
        return self._transactions > 0

    def note_answer(self, answer: StoreAnswer, written: int) -> None:
        """`written` is as it was when the call was made."""
        with self._lock:
            self._confirmed = max(self._confirmed, written)
            self._spent_by_children = max(self._spent_by_children, answer.spent_by_children or ZERO)
            self.overspending = answer.overspending
            if earlier := answer.earlier_output:
                self.chunks, self.size, self._own_spent = (
                    earlier.chunks,
                    earlier.size,
                    earlier.spent,
                )

    def emit(self, step_id: str | None, value: bytes) -> None:
        with self._lock:
            source = self._sources.get(step_id) or self._sources.setdefault(step_id, _Source())
            source.chunks, source.size = source.chunks + 1, source.size + len(value)
            self.chunks, self.size = self.chunks + 1, self.size + len(value)
            self._write(Emit(0, source.id, value))

    def spend(self, units: Decimal) -> None:
        with self._lock:
            self._own_spent = plus(self._own_spent, units)
            self._write(Spend(0, units))

    def discard_earlier_try(self, step_id: str) -> None:
        with self._lock:
            if source := self._sources.pop(step_id, None):
                self.chunks, self.size = self.chunks - source.chunks, self.size - source.size
                self._write(Discard(0, [source.id]))

    def close_sources(self, step_ids: Iterable[str | None]) -> list[int]:
        """For a checkpoint to keep. Whatever comes from them later has a new source."""
        with self._lock:
            found = (self._sources.pop(it, None) for it in step_ids) if self._sources else ()
            return [it.id for it in found if it]

    @contextmanager
    def copying(self) -> Iterator[None]:
        """For a step's transaction, whose commit must not overtake writes that are under way."""
        with self._lock:
            self._transactions += 1
        try:
            yield
        finally:
            with self._lock:
                self._transactions -= 1
                if not self._transactions:
                    unsent, self.withheld, self.copies = self.withheld, [], []
                    self.is_withholding = False
                    for write in unsent:  # since it may have been rolled back
                        self._send(write)

    def _write(self, write: Write) -> None:
        write.number = self._last_number = self._last_number + 1
        self.written += size_of([write])
        if self._transactions:
            self.copies.append(write)
        if self.is_withholding:
            self.withheld.append(write)
        else:
            self._send(write)
