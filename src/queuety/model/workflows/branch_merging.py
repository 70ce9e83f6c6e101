"""Merging what parallel branches return. Each counts only where it differs from what it got."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Raw, json

from queuety.model.stored_json import split_fields
from queuety.model.workflows.state_json import Updates, as_list

_ABSENT = Raw(b"")


class Branch(NamedTuple):
    updates: Updates
    given: Updates  # the values that a typed state had in place of the stored ones


class _Edit(NamedTuple):
    given: Raw
    returned: Raw


def merge_branches(state: bytes, branches: Sequence[Branch]) -> Updates:
    """Where two changes cannot both be kept, the later branch wins."""
    stored = split_fields(state)
    edits: dict[str, list[_Edit]] = {}
    for updates, given in branches:
        for key, value in updates.items():
            before = given.get(key, stored.get(key, _ABSENT))
            edits.setdefault(key, []).append(_Edit(before, value))
    return {key: _merge(stored.get(key, _ABSENT), each) for key, each in edits.items()}


def _merge(stored: Raw, edits: Sequence[_Edit]) -> Raw:
    changes = [it for it in edits if it.returned not in (stored, it.given)]
    if len(changes) > 1:  # a new order of keys gives way to any other change
        changes = [it for it in changes if not _is_same(it.returned, it.given)] or changes
    if not changes:  # a typed state's defaults are kept, as after a single step
        return next((it.returned for it in edits if it.returned != stored), stored)
    last = changes[-1].returned
    if all(_is_same(it.returned, last) for it in changes):
        return last
    if all(_is_a_dict(it.returned) for it in changes) and not _are_conflicting_new_dicts(changes):
        return _merge_dicts(stored, changes)
    return _with_all_appended(changes) or last


def _merge_dicts(stored: Raw, edits: Sequence[_Edit]) -> Raw:
    before = _fields(stored)
    opened = [(_fields(it.given), _fields(it.returned)) for it in edits]
    merged = {}
    for key in dict.fromkeys([*before, *(key for _, returned in opened for key in returned)]):
        inner = [
            _Edit(given.get(key, _ABSENT), returned.get(key, _ABSENT)) for given, returned in opened
        ]
        if value := _merge(before.get(key, _ABSENT), inner):
            merged[key] = value
    return Raw(json.encode(merged))


def _are_conflicting_new_dicts(edits: Sequence[_Edit]) -> bool:
    """New dicts that disagree on a key, such as two quotes. A mix of them would be neither."""
    if any(_is_a_dict(it.given) for it in edits):
        return False
    first: dict[str, Raw] = {}
    fields = (field for it in edits for field in _fields(it.returned).items())
    return not all(_is_same(first.setdefault(key, value), value) for key, value in fields)


def _with_all_appended(edits: Sequence[_Edit]) -> Raw | None:
    """None unless each branch has only added to the end of a list."""
    items: list[Raw] = []
    for edit in edits:
        if not all(bytes(it).startswith(b"[") for it in edit):
            return None
        given, returned = (json.decode(it, type=list[Raw]) for it in edit)
        if len(returned) < len(given) or not all(map(_is_same, given, returned)):
            return None
        items += returned[len(given) :] if items else returned
    return as_list(map(bytes, items))


def _is_same(one: Raw, other: Raw) -> bool:
    """Compared as JSON, since in Python `True == 1`."""
    return one == other or (bool(one and other) and _sorted(one) == _sorted(other))


def _sorted(value: Raw) -> bytes:
    return json.encode(json.decode(value), order="sorted")


def _is_a_dict(value: Raw) -> bool:
    return bytes(value).startswith(b"{")


def _fields(value: Raw) -> Updates:
    return split_fields(value) if _is_a_dict(value) else {}
