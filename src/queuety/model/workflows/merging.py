"""Merging what parallel branches return. Each counts only where it differs from what it got."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Raw, json

from queuety.model.workflows.states import Updates, fields_of

_ABSENT = Raw(b"")


class Branch(NamedTuple):
    name: str
    updates: Updates
    given: Updates  # the values that a typed state had in place of the stored ones


class _Edit(NamedTuple):
    branch: str
    given: Raw
    returned: Raw


def merge_branches(state: bytes, branches: Sequence[Branch]) -> tuple[Updates, list[str]]:
    """The updates, and a sentence for each conflict. In a conflict, the later branch wins."""
    stored, conflicts = fields_of(state), list[str]()
    edits: dict[str, list[_Edit]] = {}
    for name, updates, given in branches:
        for key, value in updates.items():
            before = given.get(key, stored.get(key, _ABSENT))
            edits.setdefault(key, []).append(_Edit(name, before, value))
    return {
        key: _merge(f"state[{key!r}]", stored.get(key, _ABSENT), each, conflicts)
        for key, each in edits.items()
    }, conflicts


def _merge(path: str, stored: Raw, edits: Sequence[_Edit], conflicts: list[str]) -> Raw:
    changes = [it for it in edits if it.returned not in (stored, it.given)]
    if len(changes) > 1:  # a new order of keys gives way to any other change
        changes = [it for it in changes if not _is_same(it.returned, it.given)] or changes
    if not changes:  # a typed state's defaults are kept, as after a single step
        return next((it.returned for it in edits if it.returned != stored), stored)
    last = changes[-1]
    if not (
        other := next((it for it in changes if not _is_same(it.returned, last.returned)), None)
    ):
        return last.returned
    if all(_is_a_dict(it.returned) for it in changes):
        return _merge_dicts(path, stored, changes, conflicts)
    conflicts.append(f"{other.branch} and {last.branch} changed {path} to different values")
    return last.returned


def _merge_dicts(path: str, stored: Raw, edits: Sequence[_Edit], conflicts: list[str]) -> Raw:
    before = _fields(stored)
    opened = [(it.branch, _fields(it.given), _fields(it.returned)) for it in edits]
    merged = {}
    for key in dict.fromkeys([*before, *(key for _, _, returned in opened for key in returned)]):
        inner = [
            _Edit(branch, given.get(key, _ABSENT), returned.get(key, _ABSENT))
            for branch, given, returned in opened
        ]
        if value := _merge(f"{path}[{key!r}]", before.get(key, _ABSENT), inner, conflicts):
            merged[key] = value
    return Raw(json.encode(merged))


def _is_same(one: Raw, other: Raw) -> bool:
    """Compared as JSON, since in Python `True == 1`."""
    return one == other or (bool(one and other) and _sorted(one) == _sorted(other))


def _sorted(value: Raw) -> bytes:
    return json.encode(json.decode(value), order="sorted")


def _is_a_dict(value: Raw) -> bool:
    return bytes(value).startswith(b"{")


def _fields(value: Raw) -> Updates:
    return fields_of(value) if _is_a_dict(value) else {}
