"""The one atomic decision between starting a job and taking it back.

Every job sent to a runner has a numbered ticket in a pipe that both processes read. The runner
reads one ticket before each job; the supervisor reads all that are left to take their jobs back.
The kernel gives each ticket to one reader only, and no lock is left held if either process dies.
"""

import os
import sys
from array import array

# Few enough to fit the smallest pipe, so that issuing tickets never blocks.
MAX_TICKETS = 2000
LAST_TICKET = 2**32 - 1

_SIZE = array("I").itemsize


def ticket_pipe() -> tuple[int, int]:
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    return reader, writer


def issue(writer: int, tickets: range) -> None:
    os.write(writer, array("I", tickets).tobytes())


def take_one(reader: int) -> int:
    """0 if there is none."""
    try:
        return int.from_bytes(os.read(reader, _SIZE), sys.byteorder)
    except BlockingIOError:
        return 0


def take(reader: int, most: int) -> "array[int]":
    try:
        return array("I", os.read(reader, most * _SIZE))
    except BlockingIOError:
        return array("I")
