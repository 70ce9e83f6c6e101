"""A job's result, progress and chunks: encoding them, and rebuilding a result from its hint.

Unlike a payload, a result was not tried against its hint when it was stored. So what is rebuilt is
encoded again, and must say the same as the stored JSON.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, json

from queuety.introspection.known_types import CODEC_ERRORS
from queuety.model.errors import PayloadError, ResultError
from queuety.model.jobs.faults import Fault
from queuety.payloads.decoding import CannotRebuild, Decode, Decoders
from queuety.payloads.encoding import Mismatch, TooBig, encode, with_secrets
from queuety.payloads.pydantic_dumps import from_dump

_MAX_PROGRESS_BYTES = 65_536


def encode_result(value: object, limit: int, is_encrypted: bool = False) -> bytes:
    try:
        return with_secrets(encode, value, limit) if is_encrypted else encode(value, limit)
    except Mismatch as mismatch:
        raise ResultError(
            f"the result was dropped: {_explain_mismatch('result', mismatch)}"
        ) from None


def encode_chunk(value: object, limit: int) -> bytes:
    try:
        return encode(value, limit)
    except Mismatch as mismatch:
        raise PayloadError(f"emit: {_explain_mismatch('value', mismatch)}") from None


def encode_progress(data: Mapping[str, object]) -> bytes:
    """A field that cannot be stored says why instead, so an older report never stays on show."""
    try:
        return encode(data, _MAX_PROGRESS_BYTES)
    except Mismatch:
        fields = {name: _progress_field(name, value, len(data)) for name, value in data.items()}
    try:
        return encode(fields, _MAX_PROGRESS_BYTES)
    except Mismatch as mismatch:  # the names are at fault
        return encode({"progress": f"dropped: {_explain_mismatch('progress', mismatch)}"})


def _progress_field(name: str, value: object, fields: int) -> object:
    try:
        encode(value, _MAX_PROGRESS_BYTES // fields)
    except Mismatch as mismatch:
        return f"dropped: {_explain_mismatch(name, mismatch)}"
    return value


def _explain_mismatch(name: str, mismatch: Mismatch) -> str:
    if isinstance(mismatch, TooBig):
        return f"{name:.80} {mismatch.explained('the limit')}"
    return f"{name:.80}{mismatch.path:.80} {mismatch}"


_ADVICE = "the job's record has it as plain JSON"


def result_as(hint: Any, result: Any, *, may_not_fit: bool = False) -> Any:
    """`result` is plain JSON. With `may_not_fit`, one of another type is returned as it is."""
    if hint is Any:
        return result
    try:
        rebuilt = _decoder(hint)(json.encode(result))
    except ResultError:
        raise
    except Exception as error:  # a constructor or a validator may raise anything
        if may_not_fit or isinstance(error.__cause__ or error, CannotRebuild):
            return result
        problem = Fault.of(error).message
        raise ResultError(f"the result {result!r:.80} does not fit its hint: {problem}") from None
    if not _says_the_same(_as_stored(rebuilt), result):
        raise ResultError(f"the result would be rebuilt as {rebuilt!r:.80}; {_ADVICE}")
    return rebuilt


def _member_that_wrote(members: list[Decode]) -> Decode:
    def decode(stored: bytes | Raw) -> Any:
        fitting, errors = [], []
        for member in members:
            try:
                fitting.append(member(stored))
            except CODEC_ERRORS as error:
                errors.append(error)
        if not fitting:
            raise errors[-1]
        if len(fitting) == 1:
            return fitting[0]
        plain = json.decode(stored)
        exact = [it for it in fitting if _says_the_same(_as_stored(it), plain, is_exact=True)]
        first, *others = exact or fitting
        for other in (it for it in others if it != first):
            kinds = f"{type(first).__qualname__} or {type(other).__qualname__}"
            raise ResultError(f"the result may have been a {kinds}, as both fit it; {_ADVICE}")
        return first

    return decode


def _as_stored(value: object) -> Any:
    try:
        return json.decode(with_secrets(encode, value))
    except Mismatch as mismatch:
        raise ResultError(f"the result would be rebuilt as one that {mismatch}") from None


def _says_the_same(again: Any, stored: Any, *, is_exact: bool = False) -> bool:
    """Unless `is_exact`, a deploy may have added a field, and a `Decimal` may have been an int."""
    if again == stored:
        return True
    if isinstance(again, dict) and isinstance(stored, dict):
        shared = again.keys() & stored.keys()
        if is_exact and not len(shared) == len(again) == len(stored):
            return False
        return all(_says_the_same(again[key], stored[key], is_exact=is_exact) for key in shared)
    if isinstance(again, list) and isinstance(stored, list) and len(again) == len(stored):
        pairs = zip(again, stored, strict=True)
        is_in_order = all(_says_the_same(*pair, is_exact=is_exact) for pair in pairs)
        return is_in_order or sorted(map(repr, again)) == sorted(map(repr, stored))  # as a set
    return not is_exact and type(again) is not type(stored)


_decoder = Decoders(from_dump, _member_that_wrote).decoder
