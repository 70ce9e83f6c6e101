"""Encoding what a job reports: its result and its progress."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from queuety.defining import codec
from queuety.defining.fields import attributes_of
from queuety.defining.roundtrip import Mismatch, require_finite, spelt
from queuety.model.errors import ResultError
from queuety.model.faults import Fault
from queuety.model.values import MAX_DEPTH

_MAX_PROGRESS_BYTES = 65_536


def encode_result(value: object, limit: int) -> bytes:
    try:
        return _encode(value, limit)
    except Mismatch as mismatch:
        raise ResultError(f"the result was dropped: {_explained('result', mismatch)}") from None


def result_as(hint: Any, result: Any) -> Any:
    """A stored result, given as plain JSON, rebuilt from the job's return hint."""
    try:
        decode = codec.decoder(hint)
    except (NameError, TypeError):
        return result
    try:
        return decode(codec.encode(result))
    except codec.CODEC_ERRORS as error:
        raise ResultError(f"the result does not fit its type hint: {error}") from None


def encode_progress(data: Mapping[str, object]) -> bytes:
    """A field that cannot be stored says why instead, so an older report never stays on show."""
    try:
        return _encode(data, _MAX_PROGRESS_BYTES)
    except Mismatch:
        fields = {name: _progress_field(name, value, len(data)) for name, value in data.items()}
    try:
        return _encode(fields, _MAX_PROGRESS_BYTES)
    except Mismatch as mismatch:  # the names are at fault
        return codec.encode({"progress": f"dropped: {_explained('progress', mismatch)}"})


def _progress_field(name: str, value: object, fields: int) -> object:
    try:
        _encode(value, _MAX_PROGRESS_BYTES // fields)
    except Mismatch as mismatch:
        return f"dropped: {_explained(name, mismatch)}"
    return value


def _encode(value: object, limit: int) -> bytes:
    try:
        stored = _to_json(value)
        if type(value) not in codec.ALWAYS_PLAIN:
            _require_nothing_lost(value, has_mask=b"**********" in stored)
    except Mismatch:
        raise
    except RecursionError:
        raise Mismatch("is nested too deep, or contains itself") from None
    except Exception as error:  # a model's serializer is the user's code
        mismatch = Mismatch(f"cannot be stored: {Fault.of(error).message:.200}")
        mismatch.path = _path_to_unstorable(value)
        raise mismatch from None
    if len(stored) > limit:
        sizes = {step: len(_to_json(part)) for step, part in _parts(value) if _is_storable(part)}
        largest = max(sizes, key=sizes.__getitem__, default=None)
        blame = "" if largest is None else f"; its largest field is {largest!s:.80}"
        raise Mismatch(f"takes {len(stored):,} bytes, and the limit is {limit:,}{blame}")
    return stored


def _to_json(value: object) -> bytes:
    return codec.encode(_to_builtins(value))


def _to_builtins(value: object) -> Any:
    return msgspec.to_builtins(value, str_keys=True, enc_hook=codec.simplify)


def _require_nothing_lost(value: Any, has_mask: bool) -> None:
    """Find what would be stored with no error, but as something else."""
    if isinstance(value, float):  # a Decimal is stored as text, which can say NaN
        require_finite(value)
        return
    if has_mask and hasattr(type(value), "get_secret_value"):
        raise Mismatch("is a secret, which would be stored as asterisks")
    is_keyed_by_text = not isinstance(value, dict) or all(type(key) is str for key in value)
    if not is_keyed_by_text and len(_to_builtins(dict.fromkeys(value))) < len(value):
        raise Mismatch("has two keys that are the same as text")
    for step, part in _parts(value):
        try:
            if type(part) not in codec.ALWAYS_PLAIN:
                _require_nothing_lost(part, has_mask)
        except Mismatch as mismatch:
            mismatch.path = spelt(step, value) + mismatch.path
            raise


def _path_to_unstorable(value: object, depth: int = 0) -> str:
    for step, part in _parts(value) if depth < MAX_DEPTH else ():
        if not _is_storable(part):
            return spelt(step, value) + _path_to_unstorable(part, depth + 1)
    return ""


def _is_storable(value: object) -> bool:
    try:
        _to_json(value)
    except Exception:
        return False
    return True


def _parts(value: Any) -> Iterable[tuple[object, object]]:
    if isinstance(value, list | tuple | set | frozenset):
        return enumerate(value)
    if codec.is_pydantic(type(value)):
        excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
        return [(name, part) for name, part in value if name not in excluded]
    return value.items() if isinstance(value, dict) else (attributes_of(value) or {}).items()


def _explained(name: str, mismatch: Mismatch) -> str:
    return f"{name:.80}{mismatch.path:.80} {mismatch}"
