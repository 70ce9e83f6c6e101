"""What a job reports: its result and its progress. Neither has to come back as it was given."""

from collections.abc import Mapping

from queuety.defining.encoding import Mismatch, TooBig, encode
from queuety.model.errors import ResultError

_MAX_PROGRESS_BYTES = 65_536


def encode_result(value: object, limit: int) -> bytes:
    try:
        return encode(value, limit)
    except Mismatch as mismatch:
        raise ResultError(f"the result was dropped: {_explained('result', mismatch)}") from None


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
