"""Fingerprints of a step's arguments, which show that a replay has called it with others.

A field that has its default is left out, so that a deploy can add one.
"""

import inspect
from collections import deque
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from msgspec import Raw, json

from queuety.introspection.class_fields import class_fields, is_default, stored_fields
from queuety.introspection.known_types import STORED_AS_TEXT, numpy_number
from queuety.model.hashing import hex_digest
from queuety.payloads.encoding import is_secret
from queuety.submit.job_handle import JobHandle

_BY_TEXT = (date, time, timedelta, Decimal, UUID, range, complex, *STORED_AS_TEXT)


class Fingerprints:
    """Of one call."""

    def __init__(self, arguments: Mapping[str, object]) -> None:
        self.unknown: list[tuple[str, object]] = []  # the parts that have none, by argument
        self._name = ""
        self._inside: set[int] = set()
        self.by_argument = {name: self._of(name, it) for name, it in arguments.items()}

    def _of(self, name: str, value: object) -> str:
        self._name = name
        return hex_digest(json.encode(self._reduced(value)), 8)

    def _reduced(self, value: Any) -> object:
        if type(value) is int:
            return value if value.bit_length() < 1000 else hex(value)  # which has no limit
        if type(value) in (bool, type(None)) or (type(value) is str and value.isascii()):
            return value
        is_plain = type(value) in (dict, list, tuple)  # the commonest, so no more is asked of them
        if not is_plain and (single := _as_text(value)) is not None:
            return single
        if id(value) in self._inside:
            return "itself"
        self._inside.add(id(value))
        reduced = self._items(value) if is_plain else self._parts(value)
        self._inside.remove(id(value))
        return reduced

    def _parts(self, value: Any) -> object:
        kind: type = value.__class__  # which a lazy object answers for what it stands for
        if (key := _primary_key(value)) is not None:
            return [kind.__qualname__, self._reduced(key)]
        if is_secret(value):
            return "a secret"  # which may be rotated while a job waits
        if isinstance(value, Enum):
            return self._reduced(value.value)
        if (fields := class_fields(kind)) is not None:
            pairs = stored_fields(value, fields)
            value = {it.attribute: part for it, part in pairs if not _is_default(part, it.default)}
        if isinstance(value, Set):
            return _in_any_order(map(self._reduced, value))
        if isinstance(value, Mapping | list | tuple | deque):
            return self._items(value)
        self.unknown.append((self._name, value))
        return "unknown"

    def _items(self, value: Any) -> object:
        reduced = self._reduced
        if isinstance(value, list | tuple | deque):
            return [*map(reduced, value)]
        return _in_any_order([(reduced(key), reduced(part)) for key, part in value.items()])


def _in_any_order(parts: Iterable[object]) -> object:
    return [*map(Raw, sorted(map(json.encode, parts)))]


def argument_with_new_object(
    first: list[tuple[str, object]], later: list[tuple[str, object]]
) -> str | None:
    """The name of an argument in which a later call has an object that the first did not."""
    known = {_identity(it) for _, it in first}
    return next((name for name, it in later if _identity(it) not in known), None)


def _identity(value: Any) -> object:
    """A method is a new object each time that it is looked up."""
    owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
    return id(value) if owner is None else (id(owner), value.__name__)


def _as_text(value: Any) -> str | None:
    if isinstance(value, Enum):
        return None
    if isinstance(value, datetime) and value.utcoffset() is not None:
        with suppress(OverflowError):  # within a day of the first or the last time
            return str(value.astimezone(UTC))
    if isinstance(value, bytes | bytearray | memoryview):
        return hex_digest(bytes(value), 16)
    if isinstance(value, float | int) or numpy_number(type(value)):
        return str(value)
    if isinstance(value, (str, *_BY_TEXT)) or hasattr(type(value), "casefold"):  # or lazy text
        return ascii(str(value))
    if isinstance(value, JobHandle):
        return f"job {value.id}"
    is_named = inspect.isclass(value) or inspect.isfunction(value)
    return value.__qualname__ if is_named else None


def _primary_key(value: Any) -> tuple[object, ...] | None:
    """Of an object of Django's ORM, or of SQLAlchemy's."""
    if hasattr(value.__class__, "_meta") and hasattr(value.__class__, "pk"):
        return (value.pk,)
    if hasattr(value.__class__, "_sa_class_manager"):
        return tuple(value._sa_instance_state.identity or ())  # which loads nothing
    return None


def _is_default(value: object, default: object) -> bool:
    try:
        return bool(is_default(value, default))
    except ValueError:  # as for two arrays
        return False
