"""Values to JSON and back, guided by type hints."""

import sys
from collections.abc import Callable
from pathlib import PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

Decode = Callable[[bytes | msgspec.Raw], Any]

# What msgspec, and the constructors and validators that it calls, raise for a bad value.
CODEC_ERRORS = (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError)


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


def decoder(hint: object) -> Decode:
    try:
        return msgspec.json.Decoder(hint, dec_hook=_restore).decode
    except TypeError:
        if get_origin(hint) not in (Union, UnionType):
            raise
    return _first_that_fits([decoder(member) for member in get_args(hint)])


def _first_that_fits(members: list[Decode]) -> Decode:
    """For a union that msgspec will not choose from. A wrong choice is caught at dispatch."""

    def decode(stored: bytes | msgspec.Raw) -> Any:
        for member in members[:-1]:
            try:
                return member(stored)
            except msgspec.ValidationError:
                continue
        return members[-1](stored)

    return decode
