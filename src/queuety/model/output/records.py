"""Streams and artifacts, as users read them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True, slots=True)
class Chunk:
    """One entry of a stream. Its `number` is higher than that of any before it.

    If `discard_after` is not None, it has no value, and says that work is being run again: drop
    the chunks that you have with a higher number than that.
    """

    number: int
    value: Any
    discard_after: int | None = None


@dataclass(frozen=True, slots=True)
class Artifact:
    """A file that a job has saved. `size` is in bytes, and the time is in UTC."""

    name: str
    size: int
    content_type: str
    created_at: datetime
