"""Digests of what a job has emitted, spent or saved outside its steps, for replays to pass over."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import IntEnum
from itertools import chain

from msgspec import json

from queuety.model.hashing import hex_digest
from queuety.model.stored_json import decode

_IN_A_ROW = 50_000


class WriteKind(IntEnum):
    """The numbers are stored."""

    EMIT = 0
    SPEND = 1
    ARTIFACT = 2


_Place = tuple[WriteKind, int]  # with how many steps and waits the job had passed


class WriteLog:
    def __init__(self) -> None:
        self._unsaved: dict[_Place, array[int]] = defaultdict(lambda: array("q"))
        self._loaded: set[str] = set()
        self._saved: dict[_Place, list[int]] = defaultdict(list)
        self._unpassed: Counter[int] = Counter()  # by digest
        self._passed: Counter[_Place] = Counter()
        self._since = 0

    @property
    def has_unsaved_spending(self) -> bool:
        return any(kind is WriteKind.SPEND for kind, _ in self._unsaved)

    @property
    def has_unpassed(self) -> bool:
        return bool(self._unpassed)

    def load(self, row_id: str, stored: bytes) -> None:
        """A row is stored twice if its commit was in doubt."""
        if row_id not in self._loaded:
            self._loaded.add(row_id)
            kind, place, digests = decode(stored, tuple[WriteKind, int, list[int]], "its writes")
            self._saved[kind, place] += digests
            self._unpassed.update(digests)

    def forget_before(self, place: int) -> None:
        """For when the replay is over. A value that comes again from then on is a new one."""
        if place > self._since and self._saved:
            self._since = place
            self._saved = {it: digests for it, digests in self._saved.items() if it[1] >= place}
            self._unpassed &= Counter(chain.from_iterable(self._saved.values()))

    def passes_over(self, kind: WriteKind, place: int, digest: int) -> bool:
        """A value may hold the time, so one that differs is taken for another made at that place.

        An artifact is known by its name alone, so one with another name is always saved.
        """
        if not self._saved:
            return False
        is_known = self._unpassed[digest] > 0
        if is_known:
            self._unpassed[digest] -= 1
            if not self._unpassed[digest]:
                del self._unpassed[digest]
        has_room = self._passed[kind, place] < len(self._saved.get((kind, place), ()))
        if is_passed := is_known or (has_room and kind is not WriteKind.ARTIFACT):
            self._passed[kind, place] += 1
        return is_passed

    def add(self, kind: WriteKind, place: int, digest: int) -> None:
        self._unsaved[kind, place].append(digest)

    def take_unsaved(self) -> Iterator[bytes]:
        taken = dict(self._unsaved)
        self._unsaved.clear()
        return (
            json.encode([kind, place, digests[at : at + _IN_A_ROW].tolist()])
            for (kind, place), digests in taken.items()
            for at in range(0, len(digests), _IN_A_ROW)
        )


def digest_of(kind: WriteKind, data: bytes) -> int:
    return int(hex_digest(b"%d %b" % (kind, data), 6), 16)
