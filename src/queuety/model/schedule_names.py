"""Which stored schedule each unnamed declaration is. A pause and the ticks go with the name."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Raw, json
from msgspec.structs import replace

from queuety.model.schedules import Schedule


class _Likeness(NamedTuple):
    """What two schedules of one job have in common, the strongest evidence first."""

    payload: bool
    shared_fields: bool  # so the job has only gained or lost a field
    timing: bool
    options: bool
    module: bool


def default_names(handler: str) -> Iterator[str]:
    yield handler
    yield from (f"{handler:.240}#{number}" for number in itertools.count(2))


def work_of(schedule: Schedule) -> tuple[object, ...]:
    """What it dispatches, and when."""
    return schedule.job.handler, bytes(schedule.payload), schedule.timing


def with_stored_names(
    declared: Sequence[Schedule], stored: Sequence[Schedule], own: Collection[str]
) -> list[Schedule]:
    """Name each unnamed schedule after the stored one that it is, or else with an unused name.

    `own` names the stored schedules that are known to be this app's.
    """
    named = [it for it in declared if not it.is_unnamed]
    chosen = {it.name for it in named}
    used = chosen | {it.name for it in stored}
    by_handler: dict[str, list[Schedule]] = defaultdict(list)
    for it in declared:
        if it.is_unnamed:
            by_handler[it.job.handler].append(it)
    for handler, unnamed in by_handler.items():
        modules = {None, *(it.module for it in unnamed)}
        works = set(map(work_of, unnamed))
        candidates = [
            it
            for it in stored
            if it.name not in chosen
            and _has_default_name(it, handler)
            # Another app may schedule this job too, and that is not ours to edit.
            and (it.name in own or it.module in modules or work_of(it) in works)
        ]
        names = _match(unnamed, candidates)
        unused = (name for name in default_names(handler) if name not in used)
        named += [replace(it, name=names.get(it.name) or next(unused)) for it in unnamed]
    return named


def _has_default_name(schedule: Schedule, handler: str) -> bool:
    if schedule.name == handler:
        return True
    is_declared_for_it = schedule.module is not None and schedule.job.handler == handler
    numbered = re.escape(f"{handler:.240}#") + "[0-9]+"
    return is_declared_for_it and bool(re.fullmatch(numbered, schedule.name))


def _match(declared: Sequence[Schedule], stored: Sequence[Schedule]) -> dict[str, str]:
    """The stored name for each declared one that is unchanged, or is clearly an edit."""
    unchanged = {(work_of(it), _options(it), it.module): it.name for it in reversed(stored)}
    names = {
        it.name: name
        for it in declared
        if (name := unchanged.pop((work_of(it), _options(it), it.module), None))
    }
    while True:
        taken = set(names.values())
        new_left = [it for it in declared if it.name not in names]
        old_left = [it for it in stored if it.name not in taken]
        edits = {}
        for new in new_left:
            if not (old := _most_like(new, old_left)) or _most_like(old, new_left) is not new:
                continue
            # With another payload it may be new, and not an edit, so being left over is not enough.
            if _likeness(new, old).shared_fields or (
                _most_like(new, stored) is old and _most_like(old, declared) is new
            ):
                edits[new.name] = old.name
        if not edits:
            return names
        names |= edits


def _most_like(one: Schedule, others: Sequence[Schedule]) -> Schedule | None:
    """None if there is a tie."""
    scores = [_likeness(one, other) for other in others]
    best = max(scores, default=None)
    return others[scores.index(best)] if best and scores.count(best) == 1 else None


def _likeness(one: Schedule, other: Schedule) -> _Likeness:
    ours, theirs = _fields(bytes(one.payload)), _fields(bytes(other.payload))
    return _Likeness(
        ours == theirs,
        all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys()),
        one.timing == other.timing,
        _options(one) == _options(other),
        one.module == other.module,
    )


def _options(it: Schedule) -> tuple[object, ...]:
    return it.job, it.overlap, it.delay, it.unique_key, it.unique_until_start


@lru_cache(maxsize=4096)
def _fields(payload: bytes) -> dict[str, Raw]:
    return json.decode(payload, type=dict[str, Raw])
