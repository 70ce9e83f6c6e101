"""The one encoder for users' values: payloads, results, progress, states and signals.

It reduces a value to what msgspec writes exactly, and counts the size as it goes. So a value that
is too large is refused before its JSON is built, however often it repeats its parts.
"""

import dataclasses
import math
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from copy import copy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, TypeVar
from uuid import UUID

import msgspec
from msgspec import UNSET, Raw, json

from queuety.introspection import known_types
from queuety.introspection.class_fields import (
    attributes_of,
    class_fields,
    extras_of,
    pydantic_fields,
    set_field,
)
from queuety.model.jobs.faults import Fault
from queuety.model.secret_values import MARK, MASK
from queuety.model.validators import MAX_DEPTH

T = TypeVar("T")
Dump = Callable[[Any], Any]  # a pydantic model, as plain JSON
_Reduce = Callable[["_Encoder", Any], Any]

# How far past its limit a value is still built, so that the error can give its exact size.
SLACK = 1024 * 1024

_FEW = 16
_MASK = MASK.encode()
_takes_secrets = ContextVar("queuety_takes_secrets", default=False)
_write = json.Encoder().encode


class Mismatch(Exception):
    """What is wrong with a value, and the path to it, which grows as this is passed up."""

    path = ""


class TooBig(Mismatch):
    def __init__(self, size: int | None, limit: int, largest: object = None) -> None:
        """`size` is None if counting stopped early."""
        self._size, self._limit, self._largest = size, limit, largest

    def explained(self, limit_name: str) -> str:
        size = f"{self._size:,}" if self._size else f"more than {self._limit + SLACK:,}"
        blame = "" if self._largest is None else f"; its largest field is {self._largest!s:.80}"
        return f"takes {size} bytes, and {limit_name} is {self._limit:,}{blame}"


def dump_model(model: Any, **options: Any) -> Any:
    options = {"mode": "json", "by_alias": True, "round_trip": True} | options
    dumped = _dumped(model, options)
    if _takes_secrets.get() and (values := [*_secret_values(model, MAX_DEPTH)]):
        return _with_marks(dumped, _dumped(model, options | {"mode": "python"}), values)
    return dumped


def _secret_values(value: Any, depth: int) -> Iterator[object]:
    if is_secret(value):
        yield value.get_secret_value()
    elif depth and type(value) not in known_types.ALWAYS_PLAIN:
        if known_types.is_pydantic(value.__class__) or dataclasses.is_dataclass(value):
            value = getattr(value, "__dict__", {})
        if isinstance(value, Mapping | list | tuple | set | frozenset):
            for part in value.values() if isinstance(value, Mapping) else value:
                yield from _secret_values(part, depth - 1)


def _with_marks(dumped: Any, live: Any, values: list[object]) -> Any:
    """`live` is the same dump as Python objects, in which the secrets still have their values."""
    if is_secret(live) and dumped == MASK:
        return _marked(live.get_secret_value())
    if isinstance(dumped, str) and (is_secret(live) or (dumped and dumped in values)):
        return _marked(dumped)  # which the model's own serializer has shown
    if isinstance(dumped, dict) and isinstance(live, Mapping) and len(dumped) == len(live):
        parts = zip(dumped.items(), live.values(), strict=True)
        return {key: _with_marks(it, its, values) for (key, it), its in parts}
    is_many = isinstance(dumped, list) and known_types.is_collection(live.__class__)
    if is_many and len(dumped) == len(live):
        return [_with_marks(it, its, values) for it, its in zip(dumped, live, strict=True)]
    return dumped


def _marked(value: object) -> Raw:
    try:
        stored = encode(value.decode() if isinstance(value, bytes) else value)
    except UnicodeDecodeError:
        raise Mismatch("is a secret whose bytes are not UTF-8; encode them, as in base64") from None
    if stored[:1] in b"[{":
        raise Mismatch("is a secret that holds several values; make each of them a secret")
    return Raw(MARK + stored)


def with_secrets(call: Callable[..., T], *arguments: Any) -> T:
    """For what will be encrypted, or is never stored. Anywhere else, a secret is refused."""
    token = _takes_secrets.set(True)
    try:
        return call(*arguments)
    finally:
        _takes_secrets.reset(token)


def _dumped(model: Any, options: dict[str, Any]) -> Any:
    try:
        return model.model_dump(**options)
    except sys.modules["pydantic_core"].PydanticSerializationError:
        # pydantic does not know NumPy's scalars or lazy text, which a field of `Any` may hold.
        return model.__pydantic_serializer__.to_python(model, fallback=_plain_scalar, **options)


def dump_everything(model: Any) -> Any:
    """Also what is not needed to rebuild a value: computed fields, and those of `init=False`."""
    return dump_model(model, round_trip=False)


def _plain_scalar(value: object) -> object:
    if builtin := known_types.numpy_number(type(value)):
        return builtin(value)
    if is_text(value):
        return plain_text(value)
    raise TypeError(f"{type(value).__qualname__} objects cannot be stored as JSON")


def encode(value: Any, limit: int = sys.maxsize, dump: Dump = dump_model) -> bytes:
    """Raises `Mismatch` for what JSON cannot hold, or would hold as something else."""
    kind = type(value)
    try:
        is_ready = len(value) <= limit if kind is str else kind in known_types.ALWAYS_PLAIN
        reduced = value if is_ready else _Encoder(limit, dump).reduce(value)
        stored = _write(reduced)
    except RecursionError:
        raise Mismatch(f"is nested more than {MAX_DEPTH} deep, or contains itself") from None
    except known_types.CODEC_ERRORS as error:
        _Encoder(limit, dump, is_searching=True).reduce(value)
        raise _unstorable(error) from None
    if len(stored) > limit:
        raise TooBig(len(stored), limit, _largest_field(reduced))
    return stored


def is_text(value: object) -> bool:
    """Also true of what stands in for a str, such as a lazy translation."""
    return isinstance(value, str) or (not isinstance(value, type) and hasattr(value, "casefold"))


def plain_text(value: object) -> str:
    return str.__str__(value if issubclass(type(value), str) else str(value))


def is_secret(value: object) -> bool:
    return hasattr(type(value), "get_secret_value")


def secret_refused() -> Mismatch:
    if _takes_secrets.get():
        return Mismatch("is a secret, and would arrive as one only if its type hint said so")
    return Mismatch(
        "is a secret, which needs encryption_keys, and must be a result or an argument of a task "
        "or a job class that is not dispatched by name"
    )


def unlike_a_dict(value: object) -> str:
    """A form's data, for one, has several values for a key and shows only one."""
    return f"is a {type(value).__qualname__} that may hold more than its items; make it a dict"


def spelt(step: object, container: object) -> str:
    return f".{step}" if attributes_of(container) is not None else f"[{step!r:.40}]"


class _Encoder:
    """It counts no more than the JSON takes, and no less than a fixed share of that."""

    __slots__ = ("_dump", "_in_model", "_is_searching", "_limit", "_room")

    def __init__(self, limit: int, dump: Dump, is_searching: bool = False) -> None:
        """`is_searching` takes the time to find the part that has caused an error."""
        self._limit, self._dump, self._is_searching = limit, dump, is_searching
        self._room = limit + SLACK
        self._in_model = False  # whose parts are only counted and checked, since it dumps them

    def reduce(self, value: Any) -> Any:
        kind: type = type(value)
        try:
            reduced = (_COMMON.get(kind) or _reducer_for(kind))(self, value)
            if self._is_searching and not self._in_model and type(reduced) not in (list, dict):
                _write(reduced)
        except (Mismatch, RecursionError):
            raise
        except Exception as error:  # a serializer or a subclass's method is the user's code
            raise _unstorable(error) from None
        if self._room < 0:
            raise TooBig(None, self._limit)
        return reduced

    def _list(self, value: Any) -> list[Any]:
        self._room -= 2 * len(value) + 1
        if self._room < 0:
            return []
        items, position = [*value], 0
        if len(items) > _FEW and not self._is_searching and self._counted_at_once(items):
            return items
        try:
            for position, item in enumerate(items):
                kind = None if self._is_searching else type(item)
                if kind is str:
                    self._room -= len(item)
                elif kind is int:
                    self._room -= item.bit_length() >> 3
                else:
                    items[position] = self.reduce(item)
        except Mismatch as mismatch:
            mismatch.path = f"[{position}]{mismatch.path}"
            raise
        return items

    def _counted_at_once(self, items: list[Any]) -> bool:
        """A list of ids or of names needs no loop in Python."""
        kinds = {*map(type, items)}
        if kinds == {int}:
            self._room -= sum(map(int.bit_length, items)) >> 3
        elif kinds == {str}:
            self._room -= sum(map(len, items))
        else:
            return False
        return True

    def _dict(self, value: Any, pairs: Iterable[tuple[Any, Any]] | None = None) -> dict[str, Any]:
        reduced: dict[str, Any] = {}
        size = 1
        for key, part in value.items() if pairs is None else pairs:
            text = key if type(key) is str else self._key(key)
            if text in reduced:
                raise Mismatch("has two keys that are the same as text")
            size += len(text) + 5
            kind = None if self._is_searching else type(part)
            if kind is str:
                size += len(part)
            elif kind is int:
                size += part.bit_length() >> 3
            else:
                try:
                    part = self.reduce(part)
                except Mismatch as mismatch:
                    mismatch.path = spelt(key, value) + mismatch.path
                    raise
            reduced[text] = part
        self._room -= size
        return reduced

    def _key(self, key: object) -> Any:
        if _takes_secrets.get() and is_secret(key):
            raise Mismatch("has a secret as a key, where it could not be masked")
        room = self._room
        reduced = key if type(key) is float else self.reduce(key)
        self._room = room  # the caller counts its text
        if isinstance(reduced, Raw):
            reduced = json.decode(reduced)
        if type(reduced) in (str, int, float):
            return str(reduced)
        try:
            return next(iter(json.decode(_write({reduced: None}))))
        except TypeError:
            if self._in_model:
                return repr(key)
            raise Mismatch(f"cannot be stored: its key {key!r:.60} is no text or number") from None

    def _dict_subclass(self, value: Any) -> dict[str, Any]:
        """By what it holds: `items()` of a form's data shows one of the values for each key."""
        return self._dict(value, None if isinstance(value, OrderedDict) else dict.items(value))

    def _mapping(self, value: Any) -> dict[str, Any]:
        reduced = self._dict(value)
        if value != dict(value.items()) and not self._in_model:
            raise Mismatch(unlike_a_dict(value))
        return reduced

    def _dataclass(self, value: Any) -> dict[str, Any]:
        own = None if self._dump is dump_everything else getattr(value, "__dict__", None)
        names = _stored_attributes(value.__class__)
        pairs = [
            (name, part)
            for name, is_parameter in names
            if (is_parameter or own is None or name in own)
            and (part := getattr(value, name, UNSET)) is not UNSET
        ]
        return self._dict(value, pairs)

    def _struct(self, value: Any) -> Any:
        """It stays a struct, for msgspec to add its tag and rename its fields."""
        reduced = copy(value)
        pairs = [it for it in msgspec.structs.asdict(value).items() if it[1] is not UNSET]
        for name, part in self._renamed_fields(value, pairs).items():
            set_field(reduced, name, part)
        return reduced

    def _renamed_fields(self, value: Any, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """Their names are not counted, since the class may store shorter ones, or none."""
        self._room += sum(len(name) + 4 for name, _ in pairs)
        return self._dict(value, pairs)

    def _model(self, model: Any) -> Raw | None:
        room, was_in_model = self._room, self._in_model
        self._check_model(model)
        if was_in_model or self._room < 0:
            return None
        stored = _write(self._dump(model))
        if _MASK in stored:
            _Encoder(self._limit, self._dump, is_searching=True)._check_model(model)
        self._room = room - len(stored)
        return Raw(stored)

    def _check_model(self, model: Any) -> None:
        fields, was_in_model = pydantic_fields(type(model)), self._in_model
        self._in_model = True
        pairs = [(name, getattr(model, name, None)) for name in fields if not fields[name].exclude]
        self._renamed_fields(model, pairs)
        self._dict(model, extras_of(model).items())
        self._in_model = was_in_model

    def _pydantic_type(self, value: Any) -> Any:
        if self._in_model:
            return id(value)
        return self.reduce(known_types.adapter_for(value.__class__).dump_python(value, mode="json"))

    def _secret(self, value: Any) -> object:
        if _takes_secrets.get():
            return id(value) if self._in_model else self._sized(_marked(value.get_secret_value()))
        if self._is_searching or not self._in_model:  # a model's serializer may choose to show it
            raise secret_refused()
        return id(value)  # as a key, it differs from the others

    def _float(self, value: float) -> float:
        if not math.isfinite(value):
            raise Mismatch(f"is {value}, which JSON cannot hold: it has no NaN or infinity")
        return value

    def _sized(self, value: Any) -> Any:
        self._room -= len(value)
        return value

    def _decimal(self, value: Decimal) -> Any:
        return self._sized(str(value))

    def _raw(self, value: Raw) -> Raw:
        untabbed = bytes(self._sized(value)).replace(MARK, b" ")
        return json.decode(untabbed, type=Raw)  # which checks that it is JSON

    def _single(self, value: Any) -> Any:
        return value

    def _other(self, value: object) -> Any:
        if self._in_model and not is_text(value):
            return id(value)
        return self._sized(_plain_scalar(value))


_COMMON: dict[type, _Reduce] = {
    dict: _Encoder._dict,
    float: _Encoder._float,
    Decimal: _Encoder._decimal,
    Raw: _Encoder._raw,
    **dict.fromkeys((list, tuple, set, frozenset), _Encoder._list),
    **dict.fromkeys((str, bytes, bytearray, memoryview), _Encoder._sized),
    **dict.fromkeys(
        (int, bool, type(None), datetime, date, time, timedelta, UUID), _Encoder._single
    ),
}

# From an instance of a subclass to one of the class itself.
_PLAIN_COPIES: dict[type, Callable[[Any], object]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    Decimal: Decimal,
    UUID: lambda it: UUID(int=it.int),
    datetime: lambda it: datetime.combine(datetime.date(it), datetime.timetz(it)),
    date: lambda it: date(it.year, it.month, it.day),
    time: lambda it: datetime.combine(date.min, it).timetz(),
    timedelta: lambda it: timedelta.__pos__(it),
}


@lru_cache(maxsize=1024)
def _reducer_for(kind: Any) -> _Reduce:
    if issubclass(kind, Enum):
        return lambda encoder, member: encoder.reduce(member._value_)
    if known_types.is_pydantic(kind):
        return _Encoder._model
    if builtin := known_types.numpy_number(kind):
        return _as_equal(builtin)
    for base, plain_copy in _PLAIN_COPIES.items():
        if issubclass(kind, base):
            return _as_equal(plain_copy)
    if issubclass(kind, known_types.STORED_AS_TEXT):
        return lambda encoder, value: encoder.reduce(str(value))
    if issubclass(kind, dict):
        return _Encoder._dict_subclass
    if class_fields(kind) is not None and not issubclass(kind, list | tuple):
        return _Encoder._struct if issubclass(kind, msgspec.Struct) else _Encoder._dataclass
    if issubclass(kind, Mapping):
        return _Encoder._mapping
    if known_types.is_collection(kind):
        return _Encoder._list
    if hasattr(kind, "get_secret_value"):
        return _Encoder._secret
    if known_types.is_pydantic_type(kind):
        return _Encoder._pydantic_type
    return _Encoder._other


def _as_equal(plain_copy: Callable[[Any], Any]) -> _Reduce:
    def reduce(encoder: _Encoder, value: Any) -> Any:
        reduced = encoder.reduce(plain := plain_copy(value))
        if plain != value and not encoder._in_model:  # such as a time with nanoseconds
            raise Mismatch(f"cannot be stored exactly: it would become {plain!r:.60}")
        return reduced

    return reduce


@lru_cache(maxsize=1024)
def _stored_attributes(kind: type) -> list[tuple[str, bool]]:
    """Those that msgspec reads back, and whether each is stored even if only its class has it."""
    if dataclasses.is_dataclass(kind):
        return [(it.name, it.init) for it in dataclasses.fields(kind)]
    names = [field.attribute for field in class_fields(kind) or ()]
    return [(name, True) for name in names if not name.startswith("_")]


def _unstorable(error: Exception) -> Mismatch:
    if isinstance(error, UnicodeEncodeError):
        return Mismatch("cannot be stored: it holds a lone surrogate, which is not text")
    return Mismatch(f"cannot be stored: {Fault.of(error).message:.200}")


def _largest_field(reduced: object) -> str | None:
    fields = json.decode(reduced) if isinstance(reduced, Raw) else reduced
    if not isinstance(fields, dict):
        return None
    return max(fields, key=lambda key: len(_write(fields[key])), default=None)
