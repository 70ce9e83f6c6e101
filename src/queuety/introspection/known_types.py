"""Recognising types that need special handling."""

import sys
from collections import UserString
from collections.abc import MappingView, Sequence, Set
from datetime import date, datetime
from enum import Enum, IntFlag
from functools import lru_cache, reduce
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from operator import or_
from pathlib import PurePath
from typing import Any

import msgspec

# What msgspec, and the constructors and validators that it calls, raise for a bad value.
CODEC_ERRORS = (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError)

ALWAYS_PLAIN: frozenset[type] = frozenset({str, int, bool, type(None)})
ADDRESSES = (IPv4Address, IPv6Address, IPv4Network, IPv6Network)
STORED_AS_TEXT = (PurePath, *ADDRESSES)
_CHECKED_AT_DISPATCH = {"EmailStr": str, "FutureDate": date, "FutureDatetime": datetime}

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


def is_pydantic_type(kind: type) -> bool:
    """One that is no model, but that pydantic validates and dumps, such as `HttpUrl`."""
    is_known = "pydantic" in sys.modules and hasattr(kind, "__get_pydantic_core_schema__")
    return is_known and not is_pydantic(kind)


def type_in_worker(kind: type) -> type | None:
    """For pydantic's rules that only hold at dispatch: they rewrite text, or depend on the time."""
    return _CHECKED_AT_DISPATCH.get(kind.__name__) if is_pydantic_type(kind) else None


@lru_cache(maxsize=1024)
def adapter_for(kind: type) -> Any:
    return sys.modules["pydantic"].TypeAdapter(kind)


def numpy_number(kind: type) -> type | None:
    """The builtin that a class of NumPy's scalars stands for."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not issubclass(kind, numpy.generic) or issubclass(kind, numpy.timedelta64):
        return None
    pairs = ((numpy.bool_, bool), (numpy.integer, int), (numpy.floating, float))
    return next((builtin for own, builtin in pairs if issubclass(kind, own)), None)


@lru_cache(maxsize=1024)
def is_collection(kind: type) -> bool:
    """Whether its items are all that it holds, which is not so of every iterable."""
    is_single = issubclass(kind, str | bytes | bytearray | memoryview | UserString | Enum)
    return not is_single and issubclass(kind, Sequence | Set | MappingView)
