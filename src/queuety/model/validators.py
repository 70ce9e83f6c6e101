"""Checks for the values that users give.

Each returns the value in its one internal form, or raises `ValueError` with what it must be.
"""

import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from enum import Enum
from math import isfinite
from typing import Any, TypeVar, cast
from uuid import UUID

from msgspec import json

from queuety.model.errors import NotFound, OptionError
from queuety.model.hashing import hex_digest
from queuety.model.jobs.states import JobStatus, Priority

T = TypeVar("T")
Duration = float | timedelta
Key = str | int | UUID | Enum | date | tuple[object, ...]

MAX_NAME_LENGTH = 255
MAX_SEARCH_LENGTH = 1000
MAX_DEPTH = 100  # of a payload
MAX_METADATA_BYTES = 4096  # and as many for a carried context
MAX_COUNT = 1_000_000_000
MAX_SECONDS = 100 * 365 * 86400

_TOO_MUCH_METADATA = f"must take at most {MAX_METADATA_BYTES:,} bytes as JSON"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def checked(label: str, check: Callable[[Any], T], value: object) -> T:
    try:
        return check(value)
    except OptionError:
        raise
    except ValueError as error:
        raise OptionError(f"{label} {error}, not {reprlib.repr(value)}") from None


def optional(label: str, check: Callable[[Any], T], value: object) -> T | None:
    return None if value is None else checked(label, check, value)


def row_id(noun: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise OptionError(f"the id of a {noun} is an integer, not {value!r:.80}")
    if not 0 < value < 2**63:
        raise NotFound(f"there is no {noun} {value}")
    return value


def suggestion(unknown: object, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name."""
    import difflib

    choices = sorted(known)
    if nearest := difflib.get_close_matches(str(unknown).lower(), choices, n=1, cutoff=0.5):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(choices)}"


def seconds(value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("must be seconds or a timedelta")
    if not 0 <= value <= MAX_SECONDS:
        raise ValueError("must be between 0 seconds and 100 years")
    return float(value)


def span(value: object) -> float:
    if (length := seconds(value)) < 0.001:
        raise ValueError("must be at least a millisecond")
    return length


def count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= MAX_COUNT:
        raise ValueError(f"must be a whole number from 1 to {MAX_COUNT:,}")
    return int(value)


def size(value: object) -> int:
    """In bytes, of something that is never all in memory."""
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError("must be a whole number of bytes, from 1")
    return int(value)


def chunk_number(value: object) -> int:
    """It may be text, as a browser sends it back in the header Last-Event-ID."""
    is_digits = isinstance(value, str) and re.fullmatch("[0-9]{0,18}", value)
    number = int(str(value) or 0) if is_digits else value
    if isinstance(number, bool) or not isinstance(number, int) or not 0 <= number < 2**63:
        raise ValueError("must be the number of a chunk, or 0")
    return int(number)


def share(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError("must be a number from 0 to 1")
    return float(value)


def weight(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-3 <= value <= 1e6:
        raise ValueError("must be a number from 0.001 to 1,000,000")
    return float(value)


def block_or_continue(value: object) -> str:
    if value not in ("block", "continue"):
        raise ValueError("must be 'block' or 'continue'")
    return name(value)


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false")
    return value


def flag_or_key(value: object) -> bool | str:
    if not isinstance(value, bool | str) or value == "":
        raise ValueError("must be true, false or a key as text")
    return value


def metadata(value: object) -> str | None:
    """As JSON. None if it is empty."""
    if not isinstance(value, Mapping):
        raise ValueError("must be a dict")
    try:
        stored = json.encode(_plain_json(value, room=[MAX_METADATA_BYTES]))
    except (RecursionError, UnicodeError):
        raise ValueError("must be plain JSON") from None
    if len(stored) > MAX_METADATA_BYTES:
        raise ValueError(_TOO_MUCH_METADATA)
    return stored.decode() if value else None


def _plain_json(value: object, room: list[int]) -> object:
    room[0] -= 1 + (len(value) if isinstance(value, str) else 0)
    if room[0] < 0:
        raise ValueError(_TOO_MUCH_METADATA)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {_plain_json(key, room): _plain_json(it, room) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_json(it, room) for it in value]
    if isinstance(value, str) or hasattr(value, "casefold"):  # such as a lazy translation
        return str.__str__(value if isinstance(value, str) else str(value))
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
        return int(value) if isinstance(value, int) else float(value)
    raise ValueError(f"must be plain JSON with keys of text, so convert {reprlib.repr(value)}")


def one_or_many(value: object) -> tuple[object, ...]:
    is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return tuple(cast(Iterable[object], value)) if is_many else (value,)


def instant(value: object) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise ValueError("must be a datetime with a time zone")
    try:
        return value.astimezone(UTC)
    except OverflowError:
        raise ValueError("must be within the years 1 to 9999 in UTC") from None


def span_or_instant(value: object) -> float | datetime:
    if not isinstance(value, datetime | timedelta | int | float):
        raise ValueError("must be seconds, a timedelta or a datetime with a time zone")
    return instant(value) if isinstance(value, datetime) else span(value)


def name(value: object) -> str:
    if not (isinstance(value, str) and value.strip() and value.isprintable()):
        raise ValueError("must be printable text")
    if len(value) > MAX_NAME_LENGTH:
        raise ValueError(f"must have at most {MAX_NAME_LENGTH} characters")
    return str.__str__(value)  # the plain text of a str enum


def content_type(value: object) -> str:
    """It may be sent as a header."""
    if not (isinstance(value, str) and re.fullmatch(r"[\w!#$&^.+-]+/[ -~]+", value, re.ASCII)):
        raise ValueError("must be a media type, such as text/csv")
    return name(value)


def search(value: object) -> str:
    """Without the spaces around it, so a blank one is empty."""
    if type(value) in (int, UUID):
        value = str(value)
    if not isinstance(value, str):
        raise ValueError("must be text")
    if len(value) > MAX_SEARCH_LENGTH:
        raise ValueError(f"must have at most {MAX_SEARCH_LENGTH:,} characters")
    return value.strip()


def key(value: object) -> str:
    if isinstance(value, str) and not value.strip():
        raise ValueError("must not be blank")
    return key_or_blank(value)


def key_or_blank(value: object) -> str:
    """A key is often made of users' data, so any text will do."""
    text = _key_text(value)
    if not text.strip() or _CONTROL.search(text):
        text = ascii(text)
    if len(text) <= MAX_NAME_LENGTH:
        return text
    ending = f"... {hex_digest(text.encode(), 16)}"
    return text[: MAX_NAME_LENGTH - len(ending)] + ending


def _key_text(value: object) -> str:
    match value:
        case str():
            return str.__str__(value)
        case Enum():
            return _key_text(value.value)
        case int() if not isinstance(value, bool):
            return int.__repr__(value)
        case UUID() | date():
            return str(value)
        case tuple():
            parts = ("" if it is None else _key_text(it) for it in value)
            return ":".join(it.replace("\\", "\\\\").replace(":", "\\:") for it in parts)
    if callable(value):
        raise ValueError("can be a function only on @task, @handler or register")
    raise ValueError("must be text, an integer, a UUID, an enum, a date or a tuple of those")


def rate_limit(value: object) -> tuple[int, float, str]:
    """With no key, the last is empty."""
    if not isinstance(value, list | tuple) or len(value) not in (2, 3):
        raise ValueError("must be (max, window) or (max, window, key)")
    most, window, named = (*value, None)[:3]
    return (
        checked("rate_limit's max", count, most),
        checked("rate_limit's window", span, window),
        optional("rate_limit's key", key, named) or "",
    )


def queue_name(value: object) -> str:
    queue = name(value)
    if "," in queue or queue.startswith(" "):
        raise ValueError("must be a name with no comma or leading space")  # as in --queue a,b
    return queue


_PRIORITIES = {text: each for each in Priority for text in (each.name, str(each.value))}


def priority(value: object) -> Priority:
    if isinstance(value, int | str) and (found := _PRIORITIES.get(str(value).upper())) is not None:
        return found
    raise ValueError("must be low, normal, high, urgent or a number from 0 to 3")


def status(value: object) -> JobStatus:
    if isinstance(value, str) and value.upper() in JobStatus.__members__:
        return JobStatus[value.upper()]
    raise ValueError("must be pending, processing, completed, buried or cancelled")
