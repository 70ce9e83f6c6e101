"""Noting, at dispatch, what a value's JSON leaves out."""

from collections.abc import Iterable, Mapping
from datetime import datetime, time
from enum import IntFlag
from typing import Any

from msgspec.json import encode

from queuety.defining.codec import ALWAYS_PLAIN, is_collection, is_pydantic, named_bits
from queuety.defining.encoding import is_text, plain_text
from queuety.defining.fields import (
    FRESH_DEFAULT,
    NO_DEFAULT,
    ClassField,
    class_fields,
    is_default,
    is_root_model,
    stored_fields,
)
from queuety.defining.zones import zone_name
from queuety.model.notes import NO_NOTE, Note, at


def note_on(value: Any) -> Note:
    """`NO_NOTE` itself, if there is nothing to say."""
    kind: type = type(value)
    if kind in ALWAYS_PLAIN or kind is float:
        return NO_NOTE
    if (fields := class_fields(kind)) is not None:
        note = note_on(value.root) if is_root_model(kind) else _on_fields(value, fields)
    elif isinstance(value, datetime | time):
        note = Note(zone=zone_name(value), fold=value.fold)
    elif isinstance(value, IntFlag):
        note = Note(flags=named_bits(value))
    elif is_collection(kind):
        note = _on_items({at(position): note_on(item) for position, item in enumerate(value)})
        note.defaults = _positions_at_default(value) if hasattr(kind, "_field_defaults") else ()
    elif isinstance(value, Mapping):
        steps = [key if type(key) is str else at(position) for position, key in enumerate(value)]
        notes = dict(zip(steps, map(note_on, value.values()), strict=True))
        for step, key in zip(steps, value, strict=True):
            if step is not key and is_text(key):  # it may arrive as a plain str
                notes[plain_text(key)] = notes[step]
        note = _on_items(notes)
        note.keys = _worth_keeping(zip(steps, map(note_on, value), strict=True))
    else:
        return NO_NOTE
    return NO_NOTE if note == NO_NOTE else note


def _on_items(notes: dict[str, Note]) -> Note:
    first = next(iter(notes.values()), NO_NOTE)
    if first is not NO_NOTE and all(note == first for note in notes.values()):
        return Note(each=first)
    # A long list has few distinct notes. Written out for each item, they would outweigh the list.
    kept = _worth_keeping(notes.items())
    texts = {step: encode(note) for step, note in kept.items()}
    distinct = dict(zip(texts.values(), kept.values(), strict=True))
    numbers = {text: number for number, text in enumerate(distinct)}
    parts: dict[str, Note | int] = {step: numbers[text] for step, text in texts.items()}
    return Note(parts=parts, shared=tuple(distinct.values()))


def _on_fields(value: Any, declared: tuple[ClassField, ...]) -> Note:
    fields = stored_fields(value, declared)
    note = Note(parts={**_worth_keeping((field.key, note_on(part)) for field, part in fields)})
    if not is_pydantic(type(value)):
        note.defaults = tuple(it.key for it, part in fields if is_default(part, it.default))
        return note
    # Setting a field to its default means something: in a partial update, to blank it.
    unset = [(it, part) for it, part in fields if it.attribute not in value.model_fields_set]
    note.unset = tuple(it.key for it, _ in unset)
    note.defaults = tuple(
        it.key for it, part in unset if it.default is FRESH_DEFAULT or is_default(part, it.default)
    )
    return note


def _positions_at_default(value: Any) -> tuple[str, ...]:
    """Of a NamedTuple."""
    defaults = [value._field_defaults.get(name, NO_DEFAULT) for name in value._fields]
    return tuple(at(n) for n, default in enumerate(defaults) if is_default(value[n], default))


def _worth_keeping(notes: Iterable[tuple[str, Note]]) -> dict[str, Note]:
    return {step: note for step, note in notes if note is not NO_NOTE}
