"""Checking that what comes back from JSON is equal to the value, and is what its hint asks for.

Comparing the two catches every silent change, including those that nobody has thought of.
"""

from collections import UserList, defaultdict, deque
from collections.abc import Iterable, Mapping, Set
from datetime import datetime, time
from decimal import Decimal
from itertools import repeat
from typing import Any

import msgspec

from queuety.introspection.class_fields import (
    FRESH_DEFAULT,
    attributes_of,
    class_fields,
    is_default,
    is_root_model,
)
from queuety.introspection.known_types import ALWAYS_PLAIN, is_collection, is_pydantic, numpy_number
from queuety.model.validators import MAX_DEPTH
from queuety.payloads.encoding import (
    Mismatch,
    encode,
    is_secret,
    secret_refused,
    spelt,
    with_secrets,
)
from queuety.payloads.hint_shapes import Shape, field_shapes
from queuety.payloads.noting_and_restoring import zone_name

# Full names, by the id of the rebuilt model and the attribute's own name.
PrivateAttributes = dict[tuple[int, str], str]
_Parts = Iterable[tuple[object, Any, Any, Shape]]  # a step, both values there, and their hint

_SINGLE = ALWAYS_PLAIN | {float}
_EQUAL_IF_ITEMS_ARE = (list | UserList, tuple, Set, deque)


def require_same(given: Any, returned: Any, shape: Shape) -> PrivateAttributes:
    """Returns the private attributes that differ."""
    changed: PrivateAttributes = {}
    _require_same(given, returned, shape, changed)
    return changed


def _require_same(
    given: Any, returned: Any, shape: Shape, changed: PrivateAttributes, depth: int = 0
) -> None:
    kind = type(given)
    if shape.check:
        shape.check(returned)
    if kind is not type(returned):
        if not _may_become(given, returned, shape):
            if is_secret(given):  # whose value no message may show
                raise secret_refused()
            raise Mismatch(f"is a {kind.__qualname__} but would arrive as {_described(returned)}")
    elif kind in _SINGLE and given == returned:
        return
    if is_pydantic(kind):
        marked = returned.model_fields_set - given.model_fields_set
        if marked and not is_root_model(kind):  # whose root is dumped, set or not
            raise Mismatch(f"would arrive with {min(marked)} marked as set")
        for name, part in (given.__pydantic_private__ or {}).items():
            if not _has_private(returned, name, part):
                changed[id(returned), name] = f"{kind.__qualname__}.{name}"
    parts = _paired_parts(given, returned, shape)
    if parts is None:
        return
    if depth >= MAX_DEPTH:
        raise Mismatch(f"is nested more than {MAX_DEPTH} deep")
    for step, part, returned_part, its_shape in parts:
        is_single = type(part) is type(returned_part) and type(part) in _SINGLE
        if is_single and part == returned_part and not its_shape.check:
            continue  # as the call would find, in a third of the time
        try:
            _require_same(part, returned_part, its_shape, changed, depth + 1)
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
    """JSON in which neither the order of keys nor that of a set's members shows.

    Unique keys are hashes of this, so it must stay the same from one version to the next.
    """
    return msgspec.json.encode(with_secrets(_orderless, value), order="sorted")


def _orderless(value: Any) -> object:
    if type(value) in ALWAYS_PLAIN:
        return value
    if isinstance(value, set | frozenset):
        return [msgspec.Raw(member) for member in sorted(map(fingerprint, value))]
    if isinstance(value, list | tuple):
        return [_orderless(part) for part in value]
    parts = value if isinstance(value, dict) else attributes_of(value)
    if parts is None:
        return msgspec.json.decode(encode(value))
    is_model = is_pydantic(type(value))
    marked = _unusually_set(value, parts) if is_model else ()
    try:
        return {
            encode(key).decode() + ("?" if key in marked else ""): _orderless(part)
            for key, part in parts.items()
        }
    except Mismatch:
        if not is_model:
            raise
        return msgspec.json.decode(encode(value))  # it has a part that only it can dump


def _unusually_set(model: Any, values: dict[str, Any]) -> set[str]:
    """Fields that were set to their defaults, as to blank them, or changed without being set."""
    kind: type = type(model)
    return {
        field.attribute
        for field in class_fields(kind) or ()
        if field.default is not FRESH_DEFAULT
        and is_default(values.get(field.attribute), field.default)
        == (field.attribute in model.model_fields_set)
    }


def _may_become(given: Any, returned: Any, shape: Shape) -> bool:
    """Whether the hint allows this change of type. The parts of containers are compared later."""
    kind: type = type(given)
    if hasattr(returned, "__html__") and not hasattr(given, "__html__"):
        return False  # templates would no longer escape it
    if is_collection(kind) and not isinstance(given, list | Set) and given == tuple(given):
        given = tuple(given)  # such as a row from SQLAlchemy
    if isinstance(given, tuple) and type(returned) is list and shape.has_unhinted_parts:
        return True
    if kind in shape.classes and not isinstance(returned, kind):
        return False  # a union names its class, but would pick another member
    if isinstance(given, Mapping):
        return isinstance(returned, Mapping)
    if is_collection(kind):
        if isinstance(given, shape.abstract) and isinstance(returned, shape.abstract):
            return not isinstance(returned, str | Mapping)
        return any(isinstance(given, it) and isinstance(returned, it) for it in _EQUAL_IF_ITEMS_ARE)
    return not isinstance(returned, list | dict) and bool(
        _comparable(given) == _comparable(returned)
    )


def _paired_parts(given: Any, returned: Any, shape: Shape) -> _Parts | None:
    """Each part of a container beside its counterpart, or None for an equal single value."""
    kind: type = type(given)
    if kind is dict:
        return _paired_values(given, returned, shape)
    if kind is not list and (fields := attributes_of(given)) is not None:
        shapes = field_shapes(kind)
        return ((it, fields[it], getattr(returned, it, None), shapes[it]) for it in fields)
    if isinstance(returned, deque | defaultdict):
        for name in ("maxlen", "default_factory"):
            if getattr(given, name, None) not in (None, getattr(returned, name, None)):
                raise Mismatch(f"would arrive without its {name}")
    if is_collection(kind) and len(given) == len(returned):
        if not isinstance(returned, Set):
            return zip(range(len(given)), given, returned, shape.items(), strict=False)
        by_value = {member: member for member in returned}
        if all(member in by_value for member in given):
            return zip(given, given, map(by_value.get, given), repeat(shape.item), strict=False)
    elif isinstance(given, Mapping):
        return _paired_values(given, returned, shape)
    if isinstance(given, Decimal) and not given.is_finite():
        raise Mismatch(f"is {given}, which JSON cannot hold")
    if _comparable(given) != _comparable(returned):
        changed = Mismatch(f"would arrive changed, as {_described(returned)}")
        raise secret_refused() if is_secret(given) else changed
    return None


def _paired_values(given: Mapping[Any, Any], returned: Mapping[Any, Any], shape: Shape) -> _Parts:
    by_value = {key: key for key in returned}
    for key in given:
        equal_key = by_value.get(key, by_value)
        if type(equal_key) is not type(key) and not _may_become(key, equal_key, shape.key):
            raise Mismatch(f"has the key {key!r}, which would not arrive as it is")
    return ((key, part, returned[key], shape.under(key)) for key, part in given.items())


def _comparable(value: Any) -> object:
    if builtin := numpy_number(type(value)):  # NumPy rounds an integer to compare it with a float
        return builtin(value)
    # Equality would overlook a lost zone, and fail for no reason in an hour that repeats.
    return (
        value.isoformat() + _zone_and_fold(value) if isinstance(value, datetime | time) else value
    )


def _zone_and_fold(value: datetime | time) -> str:
    zone = zone_name(value)
    return f"[{zone}, {value.fold}]" if zone or value.fold else ""


def _described(value: object) -> str:
    return f"the {type(value).__qualname__} {value!r:.60}"
