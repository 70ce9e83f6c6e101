"""What a running job adds to its stream and its spending, without waiting for the store.

Each chunk has a source: one try of a step, or the code between two checkpoints. A source is open
until a checkpoint keeps it. If its work must run again before then, its chunks are discarded.
"""

from collections.abc import Iterable
from decimal import Decimal

from msgspec import Struct

# Since the job's last restart.
MOST_CHUNKS = 1_000_000
MOST_STREAM_BYTES = 256 << 20

MOST_CHUNK_BYTES = 1 << 20
_BYTES_OF_ANY_WRITE = 64


class _Write(Struct, tag=True, array_like=True, gc=False):
    number: int  # in its attempt, so that one which is sent twice is stored once


class Emit(_Write):
    source: int
    value: bytes  # JSON, which may be encrypted


class Spend(_Write):
    units: Decimal


class Discard(_Write):
    sources: list[int]


Write = Emit | Spend | Discard


class EarlierOutput(Struct, omit_defaults=True, gc=False):
    """What an attempt must know of those before it."""

    chunks: int = 0
    size: int = 0  # of those
    spent: Decimal = Decimal(0)  # by the job itself


def size_of(writes: Iterable[Write]) -> int:
    """Roughly, in memory."""
    return sum(_BYTES_OF_ANY_WRITE + (len(it.value) if type(it) is Emit else 0) for it in writes)
