"""Encoding what a job reports: its result and its progress."""

import logging

import msgspec

from queuety.defining import codec
from queuety.defining.roundtrip import Mismatch, require_no_nan
from queuety.model.faults import Fault

log = logging.getLogger("queuety")


def encode_or_drop(value: object, limit: int, what: str) -> bytes | None:
    """JSON for `value`, or None and a warning: a job is not failed over what it reports."""
    try:
        plain = msgspec.to_builtins(value, str_keys=True, enc_hook=codec.simplify)
        require_no_nan(plain)
        stored = codec.encode(plain)
        if len(stored) > limit:
            raise Mismatch(f"takes {len(stored):,} bytes, and the limit is {limit:,}")
    except Mismatch as mismatch:
        log.warning("%s was dropped: it %s", what, mismatch)
    except Exception as error:
        log.warning("%s was dropped: %s", what, Fault.of(error))
    else:
        return stored
    return None
