"""Reading JSON from the database, which may be damaged, or written by a newer Queuety."""

from contextlib import suppress
from typing import Any, TypeVar

from msgspec import MsgspecError, Raw, Struct, json

from queuety.model.errors import UnreadableRow
from queuety.model.text import storable

T = TypeVar("T")

_LONGEST_REASON = 300

split_fields = json.Decoder(dict[str, Raw]).decode  # an object's values, each still JSON


def decode(stored: Any, kind: type[T], what: str) -> T:
    try:
        return json.decode(stored, type=kind)
    except (MsgspecError, ValueError, RecursionError, TypeError) as error:
        raise unreadable(what, error) from None


def decode_or(stored: Any, kind: type[T], default: T) -> T:
    """For a value that its reader can do without."""
    with suppress(UnreadableRow):
        return decode(stored, kind, "")
    return default


def unreadable(what: str, why: object) -> UnreadableRow:
    return UnreadableRow(f"{what} cannot be read: {storable(str(why), _LONGEST_REASON)}")


def raw_fields(stored: Any) -> dict[str, Raw]:
    """Empty unless it is an object."""
    return decode_or(stored, dict[str, Raw], {})


def text_field(stored: Any, name: str) -> str | None:
    """From an object that cannot be read whole."""
    return storable(decode_or(raw_fields(stored).get(name), str, ""), 255) or None


def encode_over(value: Struct, stored: bytes | None) -> bytes:
    """Encode it, with the fields of its stored form that this code does not know."""
    encoded, known = json.encode(value), value.__struct_encode_fields__
    unknown = {name: it for name, it in raw_fields(stored).items() if name not in known}
    return json.encode(raw_fields(encoded) | unknown) if unknown else encoded
