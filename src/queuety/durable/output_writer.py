"""Sending an attempt's writes on in order, and knowing which of its chunks' sources are open."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from secrets import randbits

from queuety.model.output.spending import ZERO
from queuety.model.output.writes import Discard, Emit, Spend, Write, size_of
from queuety.model.steps.store_calls import StoreAnswer


class OutputWriter:
    """Sources are found by the id of their step, and None stands for the code outside any step."""

    def __init__(self, send: Callable[[Write], None], lock: threading.RLock) -> None:
        self.chunks = self.size = 0  # of the stream, since the job's last restart
        self.written = self._confirmed = 0  # bytes, in this attempt
        self.held: list[Write] = []
        self.unsaved_spends: Counter[str] = Counter()  # of earlier attempts, by amount
        self._send, self._lock = send, lock
        self._last_number = self._holds = 0
        self._sources: dict[str | None, _Source] = {}
        self._earlier_sources: list[int] = []
        self._own_spent = self._spent_by_children = ZERO

    @property
    def spent(self) -> Decimal:
        return self._own_spent + self._spent_by_children

    @property
    def unconfirmed(self) -> int:
        """How many bytes may not be stored yet."""
        return self.written - self._confirmed

    @property
    def is_holding(self) -> bool:
        return self._holds > 0

    def note_answer(self, answer: StoreAnswer, written: int) -> None:
        """`written` is as it was when the call was made."""
        with self._lock:
            self._confirmed = max(self._confirmed, written)
            self._spent_by_children = max(self._spent_by_children, answer.spent_by_children or ZERO)
            if earlier := answer.earlier_output:
                self.chunks, self.size = earlier.chunks, earlier.size
                self._own_spent, self._earlier_sources = earlier.spent, earlier.open_sources
                self.unsaved_spends = Counter(earlier.unsaved_spends)

    def emit(self, step_id: str | None, value: bytes) -> None:
        with self._lock:
            source = self._source(step_id)
            source.chunks, source.size = source.chunks + 1, source.size + len(value)
            self.chunks, self.size = self.chunks + 1, self.size + len(value)
            self._write(Emit(0, source.id, value))

    def spend(self, units: Decimal, may_be_replayed: bool) -> None:
        with self._lock:
            if may_be_replayed:
                self._source(None)  # so that the next checkpoint says that it has been passed
            if may_be_replayed and self.unsaved_spends[str(units)]:
                self.unsaved_spends[str(units)] -= 1
            else:
                self._own_spent += units
                self._write(Spend(0, units, may_be_replayed))

    def discard_earlier_attempts(self) -> bool:
        """Return whether they had left anything to discard."""
        with self._lock:
            sources, self._earlier_sources = self._earlier_sources, []
            if sources:
                self._write(Discard(0, sources))
        return bool(sources)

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
    def holding(self) -> Iterator[None]:
        """For a step's transaction, which stores the writes itself."""
        with self._lock:
            self._holds += 1
        try:
            yield
        finally:
            with self._lock:
                self._holds -= 1
                if not self._holds:  # sent in any case, since it may have been rolled back
                    held, self.held = self.held, []
                    for write in held:
                        self._send(write)

    def _source(self, step_id: str | None) -> "_Source":
        return self._sources.get(step_id) or self._sources.setdefault(step_id, _Source())

    def _write(self, write: Write) -> None:
        write.number = self._last_number = self._last_number + 1
        self.written += size_of([write])
        if self._holds:
            self.held.append(write)
        else:
            self._send(write)


class _Source:
    def __init__(self) -> None:
        self.id = randbits(62)
        self.chunks = self.size = 0
