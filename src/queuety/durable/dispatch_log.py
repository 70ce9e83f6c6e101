"""The ids of what a job has dispatched outside its steps, so that a replay does not repeat it."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator

from msgspec import Struct, json

from queuety.definitions import registry
from queuety.model.hashing import hex_digest
from queuety.model.jobs.submission import JobSignal, NewRun, NewSignal, Submission
from queuety.model.stored_json import decode

_ROW_BYTES = 1 << 20


class Dispatch(Struct, array_like=True, gc=False):
    kind: str
    name: str
    size: int
    place: int
    digest: str
    ids: list[int] = []
    is_passed: bool = False


Unsent = tuple[Dispatch, Callable[[], list[int]]]


class DispatchLog:
    def __init__(self) -> None:
        self._unsaved: list[bytearray] = []  # as JSON, since a plain job may make a million
        self._loaded: set[str] = set()
        self._saved: dict[tuple[object, ...], deque[Dispatch]] = defaultdict(deque)
        self._guesses: dict[tuple[object, ...], list[tuple[Dispatch, Unsent | None]]] = {}

    def load(self, row_id: str, stored: bytes) -> None:
        """A row is stored twice if its commit was in doubt."""
        if row_id in self._loaded:
            return
        self._loaded.add(row_id)
        for it in decode(stored, list[Dispatch], "its saved dispatches"):
            if renamed := registry.find(it.name):
                it.name = renamed.name
            for key in _keys_of(it):
                self._saved[key].append(it)

    def match(
        self, dispatch: Dispatch, send: Callable[[], list[int]], can_be_held: bool
    ) -> tuple[list[int] | None, list[Unsent]]:
        """The ids that it was given before, if it was made before. And what must be sent now.

        A payload may hold the time, so one that differs is taken for another made at that place.
        If that other then turns up after all, the first was added by a deploy, and is sent late.
        """
        if not self._saved:
            return None, [(dispatch, send)]
        by_payload, _ = _keys_of(dispatch)
        if saved := self._take(by_payload):
            return saved.ids, []
        if wrong_guesses := self._guesses.get((*by_payload, dispatch.place)):
            saved, earlier = wrong_guesses.pop()
            return saved.ids, [earlier] if earlier and not self._guess(earlier) else []
        saved = self._guess((dispatch, send), can_be_held)
        return (saved.ids, []) if saved else (None, [(dispatch, send)])

    def add(self, dispatch: Dispatch) -> None:
        if not self._unsaved or len(self._unsaved[-1]) > _ROW_BYTES:
            self._unsaved.append(bytearray())
        self._unsaved[-1] += json.encode(dispatch) + b","

    def take_unsaved(self) -> Iterator[bytes]:
        taken, self._unsaved = self._unsaved, []
        return (b"[%b]" % bytes(it[:-1]) for it in taken)

    def _guess(self, unsent: Unsent, can_be_held: bool = True) -> Dispatch | None:
        if saved := self._take(_keys_of(unsent[0])[1]):
            guesses = self._guesses.setdefault((*_keys_of(saved)[0], saved.place), [])
            guesses.append((saved, unsent if can_be_held else None))
        return saved

    def _take(self, key: tuple[object, ...]) -> Dispatch | None:
        alike = self._saved.get(key)
        while alike:
            if not (saved := alike.popleft()).is_passed:
                saved.is_passed = True
                return saved
        return None


def dispatch_of(submission: Submission, place: int) -> Dispatch:
    new, jobs = submission.target, submission.jobs
    match new:
        case NewRun():
            name, data = new.plan.name, new.state
        case NewSignal() | JobSignal():
            name, data = new.name, json.encode(new)
        case _:
            name = jobs[0].template.handler if jobs else ""
            data = b"".join([it.payload for it in jobs])
    kind = type(new).__name__ if new else ""
    return Dispatch(kind, name, len(jobs), place, hex_digest(data, 8))


def _keys_of(it: Dispatch) -> tuple[tuple[object, ...], ...]:
    """By its payload, and by its place."""
    return (it.kind, it.name, it.size, it.digest), (it.kind, it.name, it.size, it.place)
