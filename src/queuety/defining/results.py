"""What a job reports: its result and its progress. Neither has to come back as it was given."""

from collections.abc import Mapping
from typing import Any

from msgspec import json

from queuety.defining import codec
from queuety.defining.aliases import from_dump
from queuety.defining.decoding import CannotRebuild, Decoders
from queuety.defining.encoding import Mismatch, TooBig, encode
from queuety.model.errors import ResultError
from queuety.model.faults import Fault

_MAX_PROGRESS_BYTES = 65_536

_decoder = Decoders(from_dump).decoder


def encode_result(value: object, limit: int) -> bytes:
    try:
        return encode(value, limit)
    except Mismatch as mismatch:
        raise ResultError(f"the result was dropped: {_explained('result', mismatch)}") from None


def result_as(hint: Any, result: Any) -> Any:
    """A stored result, given as plain JSON, rebuilt from the job's return hint."""
    try:
        return result if hint is Any else _decoder(hint)(json.encode(result))
    except codec.CODEC_ERRORS as error:
        if isinstance(error.__cause__ or error, CannotRebuild):
            return result
        problem = Fault.of(error).message
        raise ResultError(f"the result does not fit its type hint: {problem}") from None


def encode_progress(data: Mapping[str, object]) -> bytes:
    """A field that cannot be stored says why instead, so an older report never stays on show."""
    try:
        return encode(data, _MAX_PROGRESS_BYTES)
    except Mismatch:
        fields = {name: _progress_field(name, value, len(data)) for name, value in data.items()}
    try:
        return encode(fields, _MAX_PROGRESS_BYTES)
    except Mismatch as mismatch:  # the names are at fault
        return encode({"progress": f"dropped: {_explained('progress', mismatch)}"})


def _progress_field(name: str, value: object, fields: int) -> object:
    try:
        encode(value, _MAX_PROGRESS_BYTES // fields)
    except Mismatch as mismatch:
        return f"dropped: {_explained(name, mismatch)}"
    return value


def _explained(name: str, mismatch: Mismatch) -> str:
    if isinstance(mismatch, TooBig):
        return f"{name:.80} {mismatch.explained('the limit')}"
    return f"{name:.80}{mismatch.path:.80} {mismatch}"
