"""A job's saved steps and waits, and how far an attempt has come through them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from queuety.model.steps.entries import Entry, Kind, Stage


class Saved(NamedTuple):
    entry: Entry
    result: bytes | None = None


class History:
    def __init__(self) -> None:
        self.restarts = 0
        self.place = 0  # that of the next step or wait
        self.has_new = False  # whether this attempt has come to one that was not saved
        self.counts: Counter[Kind] = Counter()
        self._by_name: dict[str, Saved] = {}
        self._unreached: dict[int, dict[str, Entry]] = defaultdict(dict)  # by place, then by name
        self._by_arguments: dict[tuple[str, ...], dict[str, Entry]] = defaultdict(dict)
        self._last_place = -1
        self._calls: Counter[str] = Counter()
        self._accepted: set[tuple[str, str]] = set()  # by a retry: a name, and a saved one

    @property
    def has_more(self) -> bool:
        """Whether an earlier attempt got further than this one has."""
        return self.place <= self._last_place

    @property
    def has_any(self) -> bool:
        """Whether the job has come to a step or a wait, in this attempt or an earlier one."""
        return bool(self._by_name)

    def load(self, entry: Entry, result: bytes | None) -> None:
        if entry.kind is Kind.RESTART:
            self.restarts = entry.restarts
        elif entry.in_place_of:
            self._accepted.add((entry.base, entry.in_place_of))
        elif entry.stage is not Stage.FAILED:
            self.add(entry, result)
            self._unreached[entry.place][entry.name] = entry
            if entry.arguments:
                self._by_arguments[_values(entry)].setdefault(entry.base, entry)
            self._last_place = max(self._last_place, entry.place - entry.is_inserted)
        elif earlier := self._by_name.get(entry.name):
            self.add(replace(earlier.entry, has_buried=entry.has_buried), earlier.result)

    def add(self, entry: Entry, result: bytes | None = None) -> None:
        self.counts[entry.kind] += entry.name not in self._by_name
        self._by_name[entry.name] = Saved(entry, result)

    def next_suffix(self, base: str) -> str:
        self._calls[base] += 1
        return _numbered(self._calls[base])

    def suffix_for_key(self, base: str, key: str) -> str:
        """A key names one step, but a call after that one has failed is another."""
        return f"[{key}]{_numbered(self._calls[f'{base}[{key}]'] + 1)}"

    def note_failure_of_key(self, base: str, key: str) -> None:
        self._calls[f"{base}[{key}]"] += 1

    def reach(self, bases: Iterable[str], suffix: str) -> Saved | None:
        """The saved one that has any of these names. The attempt has now passed it."""
        for base in bases:
            if saved := self._by_name.get(base + suffix):
                entry = saved.entry
                self._unreached.get(entry.place, {}).pop(entry.name, None)
                self.place = max(self.place, entry.place + (not entry.is_inserted))
                return saved
        return None

    def placed(self, new: Entry, replaces: Entry | None) -> Entry:
        is_in_its_place = replaces and self._unreached.get(self.place, {}).pop(replaces.name, None)
        entry = replace(new, place=self.place, is_inserted=self.has_more and not is_in_its_place)
        self.place += not entry.is_inserted
        self.has_new = True
        return entry

    def renamed_as(self, new: Entry, is_defined: Callable[[str], object]) -> Entry | None:
        """A saved one whose name the app has lost, and which the new one may be.

        It stood where the attempt is now. Or it had the same arguments, and a deploy has put the
        new one among those that are saved.
        """
        alike = self._by_arguments.get(_values(new), {}) if self.has_more else {}
        saved = [*self._here(), *alike.values()]
        return next((it for it in saved if it.kind is new.kind and not is_defined(it.base)), None)

    def overlapping(self, kind: Kind, subjects: Iterable[str]) -> Entry | None:
        """A saved one that stood where the attempt is now, and had one of these subjects."""
        wanted = set(subjects)
        return next(
            (it for it in self._here() if it.kind is kind and wanted & {*it.subjects}), None
        )

    def accepts(self, base: str, saved_base: str) -> bool:
        return (base, saved_base) in self._accepted

    def count_as(self, base: str, in_place_of: str) -> None:
        """Count the latest call under another name."""
        self._calls.update({base: 1, in_place_of: -1})

    def _here(self) -> Iterable[Entry]:
        return self._unreached.get(self.place, {}).values()


def _values(entry: Entry) -> tuple[str, ...]:
    return tuple(sorted(entry.arguments.values()))


def _numbered(count: int) -> str:
    return "" if count == 1 else f"#{count}"
