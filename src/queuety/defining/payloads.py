"""Encoding payloads, and refusing those that a worker could not rebuild."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

import msgspec

from queuety.defining import codec
from queuety.defining.parameters import hint_of
from queuety.defining.roundtrip import Mismatch, require_same
from queuety.defining.states import LazyState
from queuety.model.errors import PayloadError
from queuety.model.values import MAX_DEPTH

Arguments = dict[str, Any]

_split_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_CONTAINERS = (dict, list, tuple, set, frozenset)


class Field:
    """One value of a payload, and the hint by which it is rebuilt."""

    def __init__(self, hint: Any) -> None:
        self.decode = codec.decoder(hint)
        self._plain = _has_unhinted_parts(hint)
        # The types that are sure to come back as they went in.
        self.trusted = {kind for kind in (str, int, bool) if hint in (kind, Any)}

    def encode(self, value: object, limit: int) -> bytes:
        try:
            stored = codec.encode(value)
            if len(stored) > limit:
                raise Mismatch(_too_big(len(stored), limit))
            if type(value) not in self.trusted:
                self._require_return(value, stored)
        except RecursionError:
            raise Mismatch(f"is nested more than {MAX_DEPTH} deep, or contains itself") from None
        except UnicodeEncodeError:
            raise Mismatch("holds a lone surrogate, which is not text") from None
        except codec.CODEC_ERRORS as error:
            raise Mismatch(f"cannot be stored: {error}") from None
        return stored

    def _require_return(self, value: object, stored: bytes) -> None:
        try:
            returned = self.decode(stored)
        except msgspec.ValidationError as error:
            note = " (NaN and infinity count as null)" if "got `null`" in str(error) else ""
            raise Mismatch(f"does not fit its type hint: {error}{note}") from None
        require_same(value, returned, plain=self._plain)


class PlainPayload:
    """The payload of a named handler: a dict of plain JSON."""

    def __init__(self, handler: str, noun: str = "payload") -> None:
        self._handler = handler
        self._noun = noun

    def encode(self, payload: object, limit: int) -> bytes:
        if not isinstance(payload, dict) or type(payload) not in (dict, LazyState):
            kind = type(payload).__qualname__
            raise PayloadError(f"{self._handler}: the {self._noun} must be a dict, not a {kind}")
        stored = {}
        for key, value in payload.items():
            if type(key) is not str or not _is_text(key):
                raise PayloadError(f"{self._handler}: the {self._noun}'s key {key!r} is not text")
            stored[key] = _encode_field(self._handler, key, _UNHINTED, value, limit)
        return _joined(self._handler, stored, limit)

    def decode(self, stored: bytes) -> Arguments:
        try:
            return msgspec.json.decode(stored, type=Arguments)
        except codec.CODEC_ERRORS as error:
            raise _unreadable(self._handler, error) from None


class TypedPayload:
    """The payload of a job class or task: the arguments of its constructor or function."""

    def __init__(self, handler: str, target: Callable[..., object]) -> None:
        self._handler = handler
        self.signature = inspect.signature(target)
        self._parameters = self.signature.parameters
        self._fields = {name: self._field(target, name) for name in self._parameters}
        self._by_keyword = all(
            each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            for each in self._parameters.values()
        )
        self._positional = [
            name for name, it in self._parameters.items() if it.kind is it.POSITIONAL_OR_KEYWORD
        ]

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Arguments:
        """Every parameter's value, in order. Raises TypeError, as a call would."""
        if not kwargs and len(args) == len(self._positional) == len(self._fields):
            return dict(zip(self._positional, args, strict=True))  # in a tenth of the time
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def encode(self, arguments: Mapping[str, object], limit: int) -> bytes:
        for name, value in arguments.items():
            if type(value) not in self._fields[name].trusted:
                return self._encode_each(arguments, limit)
        try:
            stored = codec.encode(arguments)
        except codec.CODEC_ERRORS:
            return self._encode_each(arguments, limit)  # which names the field
        return stored if len(stored) <= limit else self._encode_each(arguments, limit)

    def _encode_each(self, arguments: Mapping[str, object], limit: int) -> bytes:
        stored = {}
        for name, value in arguments.items():
            try:
                stored[name] = _encode_field(self._handler, name, self._fields[name], value, limit)
            except PayloadError:
                if value is not self._parameters[name].default:  # the worker has that one too
                    raise
        return _joined(self._handler, stored, limit)

    def decode(self, stored: bytes) -> Arguments:
        try:
            found = _split_fields(stored)
        except codec.CODEC_ERRORS as error:
            raise _unreadable(self._handler, error) from None
        arguments = {}
        for name, field in self._fields.items():
            if name not in found:
                self._require_default(name)
                continue
            try:
                arguments[name] = field.decode(found[name])
            except codec.CODEC_ERRORS as error:
                problem = f"does not fit its type hint: {error}"
                raise PayloadError(f"{self._handler}: field {name} {problem}") from None
        return arguments

    def call(self, target: Callable[..., Any], arguments: Arguments) -> Any:
        if self._by_keyword:
            return target(**arguments)
        bound = self.signature.bind_partial()
        bound.arguments.update(arguments)
        bound.apply_defaults()
        return target(*bound.args, **bound.kwargs)

    def _field(self, target: Callable[..., object], name: str) -> Field:
        try:
            return Field(hint_of(target, self._parameters[name]))
        except (NameError, AttributeError, TypeError, RecursionError) as error:
            problem = f"has a type hint that cannot be used: {error}"
            raise PayloadError(f"{self._handler}: field {name} {problem}") from None

    def _require_default(self, name: str) -> None:
        parameter = self._parameters[name]
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not variadic:
            raise PayloadError(f"{self._handler}: field {name} is missing, and has no default")


def plain_value(handler: str, name: str, value: object, limit: int) -> bytes:
    return bytes(_encode_field(handler, name, _UNHINTED, value, limit))


def _encode_field(handler: str, name: str, field: Field, value: object, limit: int) -> msgspec.Raw:
    try:
        return msgspec.Raw(field.encode(value, limit))
    except Mismatch as mismatch:
        raise PayloadError(f"{handler}: field {name:.80}{mismatch.path:.80} {mismatch}") from None


def _joined(handler: str, fields: dict[str, msgspec.Raw], limit: int) -> bytes:
    stored = codec.encode(fields)
    if len(stored) > limit:
        largest = max(fields, key=lambda name: len(fields[name]), default="")
        problem = _too_big(len(stored), limit)
        raise PayloadError(f"{handler}: the payload {problem}; its largest field is {largest:.80}")
    return stored


def _too_big(size: int, limit: int) -> str:
    return f"takes {size:,} bytes, and max_payload_bytes is {limit:,}"


def _unreadable(handler: str, error: Exception) -> PayloadError:
    return PayloadError(f"{handler}: the stored payload is not a JSON object: {error}")


def _is_text(key: str) -> bool:
    return key.isascii() or not any("\ud800" <= character <= "\udfff" for character in key)


def _has_unhinted_parts(hint: object) -> bool:
    if hint in (Any, object, *_CONTAINERS):
        return True
    return any(_has_unhinted_parts(part) for part in get_args(hint))


_UNHINTED = Field(Any)
