"""Checking that a value comes back from JSON as it went in.

Comparing the two catches every silent change, including those that nobody has thought of.
"""

import math
from collections.abc import Iterable
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import msgspec

from queuety.defining.codec import ALWAYS_PLAIN, encode, is_pydantic, simplify
from queuety.defining.fields import attributes_of, is_root_model
from queuety.defining.states import LazyState
from queuety.defining.zones import zone_name
from queuety.model.values import MAX_DEPTH

# Full names, by the id of the rebuilt model and the attribute's own name.
PrivateAttributes = dict[tuple[int, str], str]


class Mismatch(Exception):
    """What is wrong with a value, and the path to it, which grows as this is passed up."""

    path = ""


def require_same(given: Any, returned: Any, plain: bool) -> PrivateAttributes:
    """With `plain`, a tuple may come back as a list. Returns the private attributes that differ."""
    changed: PrivateAttributes = {}
    _require_same(given, returned, plain, changed)
    return changed


def _require_same(
    given: Any, returned: Any, plain: bool, changed: PrivateAttributes, depth: int = 0
) -> None:
    kind = type(given)
    if kind in ALWAYS_PLAIN and kind is type(returned) and given == returned:
        return
    require_finite(given)
    if not _same_type(given, returned, plain):
        raise Mismatch(f"is a {kind.__qualname__} but would arrive as {_described(returned)}")
    if is_pydantic(kind):
        marked = returned.model_fields_set - given.model_fields_set
        if marked and not is_root_model(kind):  # whose root is dumped, set or not
            raise Mismatch(f"would arrive with {min(marked)} marked as set")
        for name, part in (given.__pydantic_private__ or {}).items():
            if not _has_private(returned, name, part):
                changed[id(returned), name] = f"{kind.__qualname__}.{name}"
    pairs = _paired_parts(given, returned)
    if pairs is None:
        return
    if depth >= MAX_DEPTH:
        raise Mismatch(f"is nested more than {MAX_DEPTH} deep")
    for step, part, returned_part in pairs:
        try:
            _require_same(part, returned_part, plain, changed, depth + 1)
        except Mismatch as mismatch:
            mismatch.path = spelt(step, given) + mismatch.path
            raise


def _has_private(model: Any, name: str, value: object) -> bool:
    try:
        own = model.__pydantic_private__[name]
        return own is value or bool(own == value)
    except Exception:  # it is missing, or cannot be compared, as an array cannot
        return False


def fingerprint(value: object) -> bytes:
    """JSON in which neither the order of keys nor that of a set's members shows."""
    return msgspec.json.encode(_orderless(value), order="sorted")


def _orderless(value: Any) -> object:
    if type(value) in ALWAYS_PLAIN:
        return value
    if isinstance(value, set | frozenset):
        return [msgspec.Raw(member) for member in sorted(map(fingerprint, value))]
    if isinstance(value, list | tuple):
        return [_orderless(part) for part in value]
    parts = value if isinstance(value, dict) else attributes_of(value)
    if parts is None:
        plain = msgspec.to_builtins(value, enc_hook=simplify)
        return plain + zone if (zone := _zone_and_fold(value)) else plain
    unset = parts.keys() - value.model_fields_set if is_pydantic(type(value)) else ()
    return {
        encode(key).decode() + ("?" if key in unset else _zone_and_fold(key)): _orderless(part)
        for key, part in parts.items()
    }


def require_finite(value: object) -> None:
    if (isinstance(value, float) and not math.isfinite(value)) or (
        isinstance(value, Decimal) and not value.is_finite()
    ):
        raise Mismatch(f"is {value}, which JSON cannot hold")


def _same_type(given: object, returned: object, plain: bool) -> bool:
    kinds = (dict if type(given) is LazyState else type(given), type(returned))
    # An int is a float to every type checker.
    return kinds[0] is kinds[1] or kinds == (int, float) or (plain and kinds == (tuple, list))


def _paired_parts(given: Any, returned: Any) -> Iterable[tuple[object, Any, Any]] | None:
    """Each part of a container beside its counterpart, or None for an equal single value."""
    if isinstance(given, list | tuple) and len(given) == len(returned):
        return zip(range(len(given)), given, returned, strict=True)
    if isinstance(given, set | frozenset) and given == returned:
        twins = {member: member for member in returned}
        return ((member, member, twins[member]) for member in given)
    if isinstance(given, dict):
        _require_same_keys(given, returned)
        return ((key, part, returned[key]) for key, part in given.items())
    if (fields := attributes_of(given)) is not None:
        return ((name, part, getattr(returned, name, None)) for name, part in fields.items())
    if _comparable(given) != _comparable(returned):
        raise Mismatch(f"would arrive changed, as {_described(returned)}")
    return None


def _require_same_keys(given: dict[Any, Any], returned: dict[Any, Any]) -> None:
    kinds = {key: type(key) for key in returned}
    for key in given:
        if kinds.get(key) is not type(key):
            raise Mismatch(f"has the key {key!r}, which would not arrive as it is")


def _comparable(value: Any) -> object:
    # Equality would overlook a lost zone, and fail for no reason in an hour that repeats.
    is_time = isinstance(value, datetime | time)
    return value.isoformat() + _zone_and_fold(value) if is_time else value


def _zone_and_fold(value: object) -> str:
    if not isinstance(value, datetime | time):
        return ""
    zone = zone_name(value)
    return f"[{zone}, {value.fold}]" if zone or value.fold else ""


def _described(value: object) -> str:
    return f"the {type(value).__qualname__} {value!r:.60}"


def spelt(step: object, container: object) -> str:
    return f".{step}" if attributes_of(container) is not None else f"[{step!r:.40}]"
