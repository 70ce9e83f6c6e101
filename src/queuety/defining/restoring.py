"""Going through a decoded value beside its JSON: applying its notes, and seeing what was left."""

from collections import deque
from collections.abc import Collection
from datetime import datetime, time
from enum import Enum
from typing import Any

from msgspec import json

from queuety.defining import codec
from queuety.defining.fields import (
    ClassField,
    class_fields,
    is_root_model,
    other_keys_read_by,
    set_field,
    stored_fields,
)
from queuety.defining.unknown import Path
from queuety.defining.zones import in_zone, zone_named
from queuety.model.notes import NO_NOTE, Note, at


class Restorer:
    """`stored` is plain JSON, which a custom serializer may have given any shape."""

    def __init__(self) -> None:
        self.unknown_fields: list[Path] = []  # other than those that had their defaults
        self.unknown_zones: list[tuple[Path, str]] = []
        self._times_changed = 0

    def restore(self, value: Any, stored: Any, note: Note, path: Path) -> Any:
        """Changes the value in place where it can."""
        kind: type = type(value)
        if kind in codec.ALWAYS_PLAIN or isinstance(value, Enum):
            return value
        if (fields := class_fields(kind)) is not None:
            if is_root_model(kind):
                set_field(value, "root", self.restore(value.root, stored, note, path))
            else:
                self._object(value, fields, stored if type(stored) is dict else {}, note, path)
            return value
        if isinstance(value, datetime | time):
            return self._time(value, note, path)
        if isinstance(value, list | tuple | deque):
            return self._sequence(value, stored, note, path)
        if isinstance(value, set | frozenset):
            return self._set(value, stored, note, path)
        if isinstance(value, dict):
            self._dict(value, stored if isinstance(stored, dict) else {}, note, path)
        return value

    def _time(self, value: datetime | time, note: Note, path: Path) -> datetime | time:
        if note is NO_NOTE:
            return value
        self._times_changed += 1
        if note.zone is None:
            return value.replace(fold=1 if note.fold else 0)
        if zone := zone_named(note.zone):
            return in_zone(value, zone, note.fold)
        self.unknown_zones.append((path, note.zone))
        return value

    def _sequence(self, value: Any, stored: Any, note: Note, path: Path) -> Any:
        if not isinstance(stored, list) or len(stored) != len(value):
            stored = [None] * len(value)
        items = [
            self.restore(item, stored[position], note.part(at(position)), (*path, position))
            for position, item in enumerate(value)
        ]
        if note is NO_NOTE:
            return value
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(items)
        value.clear()
        value.extend(items)
        return value

    def _set(self, value: Any, stored: Any, note: Note, path: Path) -> Any:
        if not isinstance(stored, list):
            return value
        if note is NO_NOTE and not any(isinstance(it, dict | list) for it in stored):
            return value
        positions = {json.encode(item): position for position, item in enumerate(stored)}
        members = []
        for member in value:
            if (position := _position_of(member, stored, positions)) is None:
                members.append(self.restore(member, None, note.each or NO_NOTE, path))
            else:
                its_note = note.part(at(position))
                members.append(self.restore(member, stored[position], its_note, (*path, position)))
        return value if note is NO_NOTE else type(value)(members)

    def _dict(self, value: dict[Any, Any], stored: dict[str, Any], note: Note, path: Path) -> None:
        if len(value) < len(stored) and all(type(key) is str for key in value):  # a TypedDict
            self.unknown_fields += [(*path, key) for key in stored if key not in value]
        texts = [*stored] if len(stored) == len(value) else [*map(str, value)]
        pairs = []
        for position, (key, part) in enumerate(value.items()):
            step, text = (key, key) if type(key) is str else (at(position), texts[position])
            new_key = self.restore(key, None, note.keys.get(step, NO_NOTE), path)
            new_part = self.restore(part, stored.get(text), note.part(step), (*path, text))
            pairs.append((new_key, new_part))
        if note is not NO_NOTE:
            value.clear()
            value.update(pairs)

    def _object(
        self,
        value: Any,
        declared: tuple[ClassField, ...],
        stored: dict[str, Any],
        note: Note,
        path: Path,
    ) -> None:
        fields, times_changed = stored_fields(value, declared), self._times_changed
        if surplus := stored.keys() - {field.key for field, _ in fields} - {*note.defaults}:
            surplus -= {*_keys_written_for(value), *other_keys_read_by(type(value))}
            self.unknown_fields += [(*path, key) for key in stored if key in surplus]
        for field, part in fields:
            if type(part) not in codec.ALWAYS_PLAIN:
                key = field.key
                new = self.restore(part, stored.get(key), note.part(key), (*path, key))
                if new is not part:
                    set_field(value, field.attribute, new)
        if self._times_changed > times_changed:
            _derive_again(value)
        if note.unset and codec.is_pydantic(type(value)):
            unset = [field.attribute for field, _ in fields if field.key in note.unset]
            value.model_fields_set.difference_update(unset)


def _derive_again(value: Any) -> None:
    """What it worked out while it was being built came from times that had no zone."""
    if codec.is_pydantic(type(value)):
        value.model_post_init(None)
    elif hook := getattr(value, "__post_init__", getattr(value, "__attrs_post_init__", None)):
        hook()


def _keys_written_for(value: object) -> Collection[str]:
    """A model's own serializer may add to those of its fields."""
    written = _as_json(value)
    return written if isinstance(written, dict) else ()


def _position_of(member: object, stored: list[Any], positions: dict[bytes, int]) -> int | None:
    """A set has forgotten the order in which it was stored."""
    written = _as_json(member)
    if (position := positions.get(json.encode(written))) is not None:
        return position
    return next((position for position, it in enumerate(stored) if _agree(written, it)), None)


def _agree(ours: Any, theirs: Any) -> bool:
    """In the fields that both have, and in any order."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(_agree(ours[key], theirs[key]) for key in ours.keys() & theirs.keys())
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return all(any(_agree(one, other) for other in theirs) for one in ours)
    return bool(ours == theirs)


def _as_json(value: object) -> Any:
    try:
        return json.decode(codec.encode(value))
    except codec.CODEC_ERRORS:  # only the model that holds it can dump it
        return None
