"""Values to JSON and back, guided by type hints."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import EnumType, IntFlag
from functools import reduce
from operator import or_
from pathlib import PurePath
from types import GenericAlias, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec

Decode = Callable[[bytes | msgspec.Raw], Any]

# What msgspec, and the constructors and validators that it calls, raise for a bad value.
CODEC_ERRORS = (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError)

ALWAYS_PLAIN: frozenset[type] = frozenset({str, int, bool, type(None)})

# msgspec tells its errors apart only by their text.
_NO_SUCH_MEMBER = ("Invalid enum value ", "Invalid value ")
_PYDANTIC_NO_SUCH_MEMBER = ("enum", "literal_error", "union_tag_invalid")


def members_lacking(error: BaseException) -> list[str]:
    """The stored values that a decoder did not find in an enum, a Literal or a tagged union."""
    pydantic = sys.modules.get("pydantic")
    if pydantic and isinstance(cause := error.__cause__ or error, pydantic.ValidationError):
        problems = [it for it in cause.errors() if it["type"] in _PYDANTIC_NO_SUCH_MEMBER]
        return sorted({repr(it.get("ctx", {}).get("tag", it["input"])) for it in problems})
    message = str(error).partition(" - at `")[0]
    return [message.removeprefix(it) for it in _NO_SUCH_MEMBER if message.startswith(it)]


def named_bits(value: IntFlag) -> int:
    """An IntFlag takes any number, so decoding one never shows that a member is missing."""
    return int(value) & reduce(or_, map(int, type(value).__members__.values()), 0)


def is_pydantic(kind: type) -> bool:
    pydantic = sys.modules.get("pydantic")  # there are no models unless someone has imported it
    return pydantic is not None and issubclass(kind, pydantic.BaseModel)


def simplify(value: Any) -> object:
    """Turn what msgspec does not know into something that it does."""
    if isinstance(value, PurePath):
        return str(value)
    if is_pydantic(type(value)):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    raise TypeError(f"{type(value).__qualname__} objects cannot be stored as JSON")


def _restore(kind: Any, stored: Any) -> object:
    if issubclass(kind, PurePath):
        return kind(stored)
    if is_pydantic(kind):
        return kind.model_validate_json(encode(stored))
    if kind is object:
        return stored
    raise TypeError(f"{kind.__qualname__} objects cannot be rebuilt from JSON")


encode = msgspec.json.Encoder(enc_hook=simplify).encode


def decoder(hint: Any) -> Decode:
    try:
        return msgspec.json.Decoder(hint, dec_hook=_restore).decode
    except TypeError:
        if decode := _by_parts(hint):
            return decode
        raise


def _by_parts(hint: Any) -> Decode | None:
    """For a hint with a union or an enum somewhere in it that msgspec does not take."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _first_that_fits([decoder(part) for part in parts])
    if origin in (list, set, frozenset) or (origin is tuple and parts[1:] == (...,)):
        item, items = decoder(parts[0]), decoder(list[msgspec.Raw])
        return lambda stored: origin(map(item, items(stored)))
    if origin is dict:
        value, pairs = decoder(parts[1]), decoder(GenericAlias(dict, (parts[0], msgspec.Raw)))
        return lambda stored: {key: value(each) for key, each in pairs(stored).items()}
    if isinstance(hint, EnumType):
        return _member_of(hint)
    return _by_fields(hint) if isinstance(hint, type) and is_dataclass(hint) else None


def _member_of(enum: Any) -> Decode:
    def decode(stored: bytes | msgspec.Raw) -> Any:
        value = msgspec.json.decode(stored)
        for member in enum:
            if msgspec.json.decode(encode(member)) == value:
                return member
        raise msgspec.ValidationError(f"Invalid enum value {value!r:.60}")

    return decode


def _by_fields(kind: type) -> Decode:
    hints, pairs = get_type_hints(kind), decoder(dict[str, msgspec.Raw])
    fields = {name: decoder(hints[name]) for name in inspect.signature(kind).parameters}
    return lambda stored: kind(
        **{name: fields[name](each) for name, each in pairs(stored).items() if name in fields}
    )


def _first_that_fits(members: list[Decode]) -> Decode:
    """A wrong choice is caught at dispatch. If none fits, it blames one that newer code may fix."""

    def decode(stored: bytes | msgspec.Raw) -> Any:
        errors = []
        for member in members:
            try:
                return member(stored)
            except (msgspec.ValidationError, TypeError) as error:
                errors.append(error)
        raise max(reversed(errors), key=lambda it: bool(members_lacking(it)))

    return decode
