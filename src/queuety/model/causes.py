"""Telling which buried jobs share a cause."""

import hashlib
import re
from functools import lru_cache
from typing import NamedTuple

_VARYING = re.compile(
    r"""
    (?P<kept>
        \b (?:http|status|code|errno|error|answered) \W{0,3} \d{1,3} \b
        | ^ \(? \d{3,4} (?= , | \ \w+\ error )  # a code, as HTTP clients and drivers begin
        | ^ ' [a-z_]+ \d{1,3} ' $               # a missing key, such as 'address2'
    )
    | [\w.+-]+ @ [\w.-]+                        # an address
    | \b [0-9a-f]{8} (?: -[0-9a-f]{4,12} ){4}   # a UUID
    | \b \w* \d [\w.:-]* (?<=\w)                # a number, an id or a time
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Cause(NamedTuple):
    handler: str
    error: str  # its first line, without what differs from one job to the next

    @property
    def key(self) -> str:
        return hashlib.blake2b(repr(self).encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=4096)
def cause_of(handler: str, error: str | None) -> Cause:
    kind, colon, message = (error or "").partition(": ")
    line = message.strip().partition("\n")[0]
    return Cause(handler, kind + colon + _VARYING.sub(lambda it: it["kept"] or "…", line))
