"""Going through a decoded value beside its JSON: applying its notes, and seeing what was left."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, time
from enum import Enum, IntFlag
from functools import cached_property, lru_cache
from typing import Any

from msgspec import json

from queuety.defining import codec
from queuety.defining.aliases import stored_for
from queuety.defining.encoding import Mismatch, encode
from queuety.defining.fields import (
    ClassField,
    class_fields,
    extras_of,
    is_root_model,
    other_keys_read_by,
    set_field,
    stored_fields,
)
from queuety.defining.signatures import signature_of
from queuety.defining.unknown import Path
from queuety.defining.zones import in_zone, zone_named
from queuety.model.notes import NO_NOTE, Note, at


class Restorer:
    """`stored` is plain JSON, which a custom serializer may have given any shape."""

    def __init__(self) -> None:
        self.unknown_fields: list[Path] = []  # other than those that had their defaults
        self.unknown_values: list[tuple[Path, str]] = []  # each with what is wrong
        self._times_changed = 0

    def restore(self, value: Any, stored: Any, note: Note, path: Path) -> Any:
        """Changes the value in place where it can."""
        kind: type = type(value)
        if note.flags and isinstance(value, IntFlag) and note.flags & ~codec.named_bits(value):
            self.unknown_values.append((path, f"holds {value}, which this code does not have"))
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
        self.unknown_values.append((path, f"is in {note.zone}, a zone that this machine lacks"))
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
            return getattr(value, "_make", type(value))(items)
        value.clear()
        value.extend(items)
        return value

    def _set(self, value: Any, stored: Any, note: Note, path: Path) -> Any:
        if not isinstance(stored, list):
            return value
        if note is NO_NOTE and not any(isinstance(it, dict | list) for it in stored):
            return value
        members = []
        for member, position in zip(value, _positions(value, stored), strict=True):
            if position is None:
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
            value.update(dict(pairs))  # a Counter would count the pairs

    def _object(
        self,
        value: Any,
        declared: tuple[ClassField, ...],
        stored: dict[str, Any],
        note: Note,
        path: Path,
    ) -> None:
        if extras := extras_of(value):
            for key in extras.keys() & note.defaults:  # as an extra, a newer field would be set
                del extras[key]
                value.model_fields_set.discard(key)
        fields, times_changed = stored_fields(value, declared), self._times_changed
        if surplus := stored.keys() - {field.key for field, _ in fields} - {*note.defaults}:
            surplus -= {*_keys_written_for(value), *other_keys_read_by(type(value))}
            self.unknown_fields += [(*path, key) for key in stored if key in surplus]
        for field, part in fields:
            if type(part) not in codec.ALWAYS_PLAIN:
                key = field.key
                its = stored[key] if key in stored else stored_for(type(value), field, stored)
                new = self.restore(part, its, note.part(key), (*path, key))
                if new is not part:
                    set_field(value, field.attribute, new)
        if self._times_changed > times_changed:
            _derive_again(value)
        if note.unset and codec.is_pydantic(type(value)):
            unset = [field.attribute for field, _ in fields if field.key in note.unset]
            value.model_fields_set.difference_update(unset)


def _derive_again(value: Any) -> None:
    """What it worked out while it was being built came from times that had no zone."""
    kind = type(value)
    for name in [*getattr(value, "__dict__", ())]:
        if isinstance(getattr(kind, name, None), cached_property):
            del vars(value)[name]
    if codec.is_pydantic(kind):
        _derive_model_again(value)
        return
    hook = getattr(kind, "__post_init__", getattr(kind, "__attrs_post_init__", None))
    if hook and _takes_one_argument(hook):  # no InitVar
        hook(value)


@lru_cache(maxsize=1024)
def _takes_one_argument(function: Callable[..., object]) -> bool:
    return len(signature_of(function).parameters) == 1


def _derive_model_again(model: Any) -> None:
    validators = model.__pydantic_decorators__.model_validators.values()
    after = [it.func for it in validators if it.info.mode == "after"]
    repeatable = [it for it in after if _takes_one_argument(it)]  # no ValidationInfo
    if len(repeatable) == len(validators) and not model.__pydantic_custom_init__:
        # All that sets private attributes runs again, so it starts from their defaults.
        object.__setattr__(model, "__pydantic_private__", None)
    model.model_post_init(None)
    for validator in repeatable:
        validator(model)


def _keys_written_for(value: object) -> Collection[str]:
    """A model's own serializer may add to those of its fields."""
    written = _as_json(value)
    return written if isinstance(written, dict) else ()


def _positions(members: Collection[object], stored: list[Any]) -> Iterator[int | None]:
    """A set has forgotten the order in which it was stored."""
    exact = {json.encode(item): position for position, item in enumerate(stored)}
    written = [_as_json(member) for member in members]
    # If the class has changed, none is exact, and comparing every pair would take minutes.
    keys = _keys_of_single_values([*written, *stored])
    alike = defaultdict(list)
    for position, item in enumerate(stored):
        alike[tuple(item[key] for key in keys)].append(position)
    for ours in written:
        if (found := exact.get(json.encode(ours))) is None:
            candidates = alike[tuple(ours[key] for key in keys)]
            found = next((it for it in candidates if _agree(ours, stored[it])), None)
        yield found


def _keys_of_single_values(items: list[Any]) -> list[str]:
    """Those that every item has."""
    if not items or not all(isinstance(item, dict) for item in items):
        return []
    return [
        key
        for key in items[0]
        if all(key in item and not isinstance(item[key], dict | list) for item in items)
    ]


def _agree(ours: Any, theirs: Any) -> bool:
    """In the fields that both have, and in any order."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(_agree(ours[key], theirs[key]) for key in ours.keys() & theirs.keys())
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return all(any(_agree(one, other) for other in theirs) for one in ours)
    return bool(ours == theirs)


def _as_json(value: object) -> Any:
    try:
        return json.decode(encode(value))
    except Mismatch:  # only the model that holds it can dump it
        return None
