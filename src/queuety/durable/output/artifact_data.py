"""Cutting what a job saves as an artifact into parts, with only one in memory at a time."""

import io
from collections.abc import Iterator
from typing import Any

from queuety.model.errors import PayloadError
from queuety.model.output.new_artifacts import PART_BYTES

_HAVE_A_SIZE = (io.BytesIO, io.BufferedReader, io.BufferedRandom, io.FileIO)


def parts_of(name: str, data: Any, limit: int) -> Iterator[bytes]:
    """What is known to be too large is refused at once, and anything else as it is read."""
    if isinstance(data, bytes | bytearray | memoryview):
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        _require_within(name, len(view), limit)
        return (bytes(view[at : at + PART_BYTES]) for at in range(0, len(view), PART_BYTES))
    if isinstance(data, io.TextIOBase) or not hasattr(data, "read"):
        raise _not_binary(name, data)
    if isinstance(data, _HAVE_A_SIZE) and data.seekable():
        start = data.tell()
        _require_within(name, data.seek(0, io.SEEK_END) - start, limit)
        data.seek(start)
    return _read_parts(name, data, limit)


def _read_parts(name: str, file: Any, limit: int) -> Iterator[bytes]:
    size, part = 0, _read_part(name, file)
    if not part and getattr(file, "seekable", bool)() and file.tell():  # it has just been written
        file.seek(0)
        part = _read_part(name, file)
    while part:
        _require_within(name, size := size + len(part), limit)
        yield part
        part = _read_part(name, file)


def _read_part(name: str, file: Any) -> bytes:
    """A pipe or a socket may give less than it is asked for."""
    part = bytearray()
    while len(part) < PART_BYTES and (more := file.read(PART_BYTES - len(part))) != b"":
        if not isinstance(more, bytes | bytearray):
            raise _not_binary(name, more)
        part += more
    return bytes(part)


def _require_within(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise PayloadError(f"the artifact {name} is larger than max_artifact_bytes ({limit:,})")


def _not_binary(name: str, data: object) -> PayloadError:
    return PayloadError(
        f"the artifact {name} must be bytes or a binary file, not a {type(data).__qualname__}; "
        'encode text, and open a file with "rb"'
    )
