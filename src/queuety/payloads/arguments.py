"""Encoding payloads, and refusing those that a worker could not rebuild."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from inspect import Parameter
from typing import Any, Protocol

import msgspec
from msgspec.structs import asdict

from queuety.introspection import known_types
from queuety.introspection.class_fields import is_default
from queuety.introspection.signatures import signature_of
from queuety.introspection.type_hints import attribute_of, default_of, hint_of
from queuety.model.errors import PayloadError, UnknownField
from queuety.model.jobs.payload_notes import NO_NOTE, NOTES_KEY, Note, without_notes
from queuety.model.stored_json import split_fields
from queuety.payloads.decoding import Decode, decoder_at_once
from queuety.payloads.encoding import (
    SLACK,
    Mismatch,
    TooBig,
    encode,
    is_text,
    plain_text,
    unlike_a_dict,
)
from queuety.payloads.hinted_value import HintedValue
from queuety.payloads.pydantic_dumps import as_keywords
from queuety.payloads.roundtrip import fingerprint
from queuety.payloads.unknown_fields import is_ignored, no_such_fields

Arguments = dict[str, Any]

_write = msgspec.json.Encoder().encode  # for what needs no checks, or has had them
_decode_plain = msgspec.json.Decoder(Arguments).decode
_decode_note = msgspec.json.Decoder(Note).decode
_NOTES_ATTRIBUTE = "__queuety_notes__"
_LONGEST_NUMBER = 4300  # digits that Python will write
_LIMIT = "max_payload_bytes"


class PayloadFormat(Protocol):
    def fingerprint(self, stored: bytes) -> bytes:
        """The same for equal payloads, however they were spelt."""


class PlainPayload:
    """The payload of a named handler: a dict of plain JSON."""

    def __init__(self, handler: str, noun: str = "payload") -> None:
        self._handler = handler
        self._noun = noun

    def encode(self, payload: object, limit: int) -> bytes:
        if type(payload) is not dict:
            payload = self._as_dict(payload)
        if NOTES_KEY in payload and self._noun == "payload":  # a workflow's state has no notes
            raise PayloadError(f"{self._handler}: the payload's key {NOTES_KEY!r} is reserved")
        if (at_once := _if_flat(payload, limit)) is not None:
            return at_once
        stored: dict[str, msgspec.Raw] = {}
        size = 0
        for key, value in payload.items():
            if type(key) is not str or not key.isascii():
                key = self._key(key)
            stored[key] = field = encode_field(self._handler, key, _UNHINTED, value, limit)[0]
            if (size := size + len(field)) > limit + SLACK:
                raise _too_big(self._handler, stored, None, limit)
        return _joined(self._handler, stored, limit)

    def _key(self, key: object) -> str:
        try:
            if is_text(key) and encode(text := plain_text(key)):
                return text
        except Mismatch:  # it has a lone surrogate
            pass
        raise PayloadError(f"{self._handler}: the {self._noun}'s key {key!r} is not text")

    def _as_dict(self, payload: object) -> dict[Any, Any]:
        about, kind = f"{self._handler}: the {self._noun}", type(payload).__qualname__
        if not isinstance(payload, Mapping):
            raise PayloadError(f"{about} must be a dict, not a {kind}")
        items = dict(payload.items())
        if payload != items:
            raise PayloadError(f"{about} {unlike_a_dict(payload)}")
        return items

    def decode(self, stored: bytes) -> Arguments:
        try:
            payload = _decode_plain(stored)
        except known_types.CODEC_ERRORS as error:
            raise _unreadable(self._handler, error) from None
        # It has notes if the program that dispatched it has a typed job of this name.
        plain: Arguments = without_notes(payload)
        return plain

    def fingerprint(self, stored: bytes) -> bytes:
        return fingerprint(self.decode(stored))


class TypedPayload:
    """The payload of a job class or task: the arguments of its constructor or function."""

    def __init__(
        self, handler: str, target: Callable[..., object], ignore_fields: Sequence[str] = ()
    ) -> None:
        self._handler = handler
        self._ignore_fields = ignore_fields
        self.signature = signature_of(target)
        self._parameters = parameters = self.signature.parameters
        self._fields = {
            name: HintedValue(hint_of(target, it), hint_of(target, it, annotated=True))
            for name, it in parameters.items()
        }
        is_model = isinstance(target, type) and known_types.is_pydantic(target)
        self._model: Any = target if is_model else None
        self._trusted = {name: field.trusted for name, field in self._fields.items()}
        self.defaults = [
            (name, default)
            for name, it in parameters.items()
            if (default := default_of(target, it)) is not it.empty
        ]
        self._by_keyword = all(
            it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY) for it in parameters.values()
        )
        self._positional = [
            name for name, it in parameters.items() if it.kind is it.POSITIONAL_OR_KEYWORD
        ]
        self._unbound = {name: it.default for name, it in parameters.items()}
        self._calls_that_fit: set[tuple[object, ...]] = set()
        self._decode_at_once = _decoder_of_all(self._fields)

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Arguments:
        """Every parameter's value, in order. Raises TypeError, as a call would."""
        if not kwargs and len(args) == len(self._positional) == len(self._fields):
            # In a tenth of the time, of which `strict=` would take a third.
            return dict(zip(self._positional, args))  # noqa: B905
        if (call := (len(args), *kwargs)) in self._calls_that_fit:
            return {**self._unbound, **dict(zip(self._positional, args)), **kwargs}  # noqa: B905
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if self._by_keyword:
            self._calls_that_fit.add(call)
        return dict(bound.arguments)

    def encode(self, arguments: Mapping[str, Any], limit: int) -> bytes:
        trusted = self._trusted
        for name, value in arguments.items():
            kind = type(value)
            if kind not in trusted[name] or (kind is str and len(value) > limit):
                return self.encode_each(arguments, limit)
        try:
            stored = _write(arguments)
        except known_types.CODEC_ERRORS:
            return self.encode_each(arguments, limit)  # which names the field
        if self.defaults:
            at_default: tuple[str, ...] = ()
            for name, default in self.defaults:  # is_default(), without the calls
                if type(value := arguments[name]) is type(default) and value == default:
                    at_default += (name,)
            if at_default:
                stored = stored[:-1] + _ending_with_defaults(at_default)
        return stored if len(stored) <= limit else self.encode_each(arguments, limit)

    def encode_each(
        self, arguments: Mapping[str, object], limit: int, given: Collection[str] | None = None
    ) -> bytes:
        """`given` is for a job that is itself a pydantic model: the fields that were set."""
        stored, note = {}, Note()
        if given is not None:
            given = [name for name in arguments if attribute_of(self._model, name) in given]
        for name, value in arguments.items():
            try:
                stored[name], its_note = encode_field(
                    self._handler, name, self._fields[name], value, limit
                )
            except PayloadError as error:
                if value is not self._parameters[name].default:  # the worker has that one too
                    raise PayloadError(f"{error}{self._remark_on_hint(name)}") from None
            else:
                if its_note is not NO_NOTE:
                    note.parts[name] = its_note
        if given is not None:
            note.unset = tuple(name for name in stored if name not in given)
        note.defaults = tuple(
            name
            for name, default in self.defaults
            if name in stored and name not in (given or ()) and is_default(arguments[name], default)
        )
        if note != NO_NOTE:
            stored[NOTES_KEY] = msgspec.Raw(_write(note))
        return _joined(self._handler, stored, limit)

    def _remark_on_hint(self, name: str) -> str:
        written = self._parameters[name].annotation
        if self._fields[name].hint is not Any or written in (Parameter.empty, Any, "Any"):
            return ""
        return "; its hint cannot be resolved, so import what it names outside TYPE_CHECKING"

    def decode(self, stored: bytes) -> Arguments:
        """Raises `UnknownField` if it holds something that only other code can read."""
        if self._decode_at_once:
            try:
                arguments = asdict(self._decode_at_once(stored))
            except known_types.CODEC_ERRORS:
                return self._decode_each(stored)  # which allows more, and names the field
            del arguments[_NOTES_ATTRIBUTE]
            return arguments
        return self._decode_each(stored)

    def unset_in(self, stored: bytes) -> Sequence[str]:
        """A field that has an alias is named both as a parameter and as an attribute."""
        unset = self._split(stored)[1].unset if self._model else ()
        return [*dict.fromkeys([*unset, *(attribute_of(self._model, name) for name in unset)])]

    def fingerprint(self, stored: bytes, without: Collection[str] = ()) -> bytes:
        values = {name: it for name, it in self.decode(stored).items() if name not in without}
        if not self._model:
            return fingerprint(values)
        unset = self.unset_in(stored)
        blanked = [
            name
            for name, it in self.defaults
            if name not in unset and is_default(values.get(name), it)
        ]
        return fingerprint(values) + " ".join(blanked).encode()

    def _split(self, stored: bytes) -> tuple[dict[str, msgspec.Raw], Note]:
        try:
            found = split_fields(stored)
            return found, _decode_note(found.pop(NOTES_KEY)) if NOTES_KEY in found else NO_NOTE
        except known_types.CODEC_ERRORS as error:
            raise _unreadable(self._handler, error) from None

    def _decode_each(self, stored: bytes) -> Arguments:
        found, note = self._split(stored)
        if found.keys() != self._fields.keys():
            self._require_known([name for name in found if name not in note.defaults])
        arguments, misfit = {}, None
        for name, field in self._fields.items():
            if name in found:
                try:
                    arguments[name] = field.decode(
                        name, found[name], note.part(name), self._ignore_fields
                    )
                except UnknownField as error:
                    raise UnknownField(f"{self._handler}: {error}") from None
                except known_types.CODEC_ERRORS as error:
                    misfit = misfit or f"{name} does not fit its type hint: {error}"
            elif not self._may_be_missing(name):
                misfit = misfit or f"{name} is missing, and has no default"
        if misfit:  # only now, since a field that is unknown means that other code may take it all
            raise PayloadError(f"{self._handler}: field {misfit}")
        return arguments

    def _require_known(self, names: list[str]) -> None:
        paths = [(name,) for name in names if name not in self._fields]
        if unknown := [path for path in paths if not is_ignored(path, self._ignore_fields)]:
            raise UnknownField(f"{self._handler}: {no_such_fields(unknown)}")

    def call(self, target: Callable[..., Any], arguments: Arguments) -> Any:
        if self._model:
            target = partial(self._build_model, target)
        if self._by_keyword:
            return target(**arguments)
        bound = self.signature.bind_partial()
        bound.arguments.update(arguments)
        bound.apply_defaults()
        return target(*bound.args, **bound.kwargs)

    def _build_model(self, target: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        """Its signature shows a field's name where the alias cannot be a parameter."""
        if not self._model.__pydantic_custom_init__:
            named = {attribute_of(self._model, name): it for name, it in keywords.items()}
            keywords = as_keywords(self._model, named)
        return target(*args, **keywords)

    def _may_be_missing(self, name: str) -> bool:
        parameter = self._parameters[name]
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        return variadic or parameter.default is not parameter.empty


def _if_flat(payload: dict[Any, Any], limit: int) -> bytes | None:
    """The JSON of a small payload that has only text and integers, which need no checks."""
    size = 0
    for key, value in payload.items():
        if type(key) is not str or (kind := type(value)) not in known_types.ALWAYS_PLAIN:
            return None
        size += len(key) + (len(value) if kind is str else _LONGEST_NUMBER)
    try:
        return stored if size <= limit and len(stored := _write(payload)) <= limit else None
    except known_types.CODEC_ERRORS:
        return None


def _decoder_of_all(fields: Mapping[str, HintedValue]) -> Decode | None:
    """For a payload that needs no notes and has exactly these fields, as nearly all do."""
    if not all(field.is_all_in_json for field in fields.values()):
        return None
    shape = msgspec.defstruct(
        "Payload",
        [*((name, it.hint) for name, it in fields.items()), (_NOTES_ATTRIBUTE, Note, None)],
        rename={_NOTES_ATTRIBUTE: NOTES_KEY},
        forbid_unknown_fields=True,
    )
    try:
        return decoder_at_once(shape)
    except TypeError:  # a hint that can be decoded only by parts
        return None


@lru_cache(maxsize=1024)
def _ending_with_defaults(names: tuple[str, ...]) -> bytes:
    """In place of a payload's closing brace."""
    return b"," + _write({NOTES_KEY: Note(defaults=names)})[1:]


def plain_value(handler: str, name: str, value: object, limit: int) -> bytes:
    return bytes(encode_field(handler, name, _UNHINTED, value, limit)[0])


def encode_field(
    handler: str, name: str, field: HintedValue, value: object, limit: int
) -> tuple[msgspec.Raw, Note]:
    try:
        return field.encode(value, limit)
    except TooBig as error:
        raise PayloadError(f"{handler}: field {name:.80} {error.explained(_LIMIT)}") from None
    except Mismatch as mismatch:
        raise PayloadError(f"{handler}: field {name:.80}{mismatch.path:.80} {mismatch}") from None


def _joined(handler: str, fields: dict[str, msgspec.Raw], limit: int) -> bytes:
    stored = _write(fields)
    if len(stored) > limit:
        raise _too_big(handler, fields, len(stored), limit)
    return stored


def _too_big(
    handler: str, fields: dict[str, msgspec.Raw], size: int | None, limit: int
) -> PayloadError:
    sizes = {name: len(it) for name, it in fields.items() if name != NOTES_KEY}
    error = TooBig(size, limit, max(sizes, key=sizes.__getitem__, default=None))
    return PayloadError(f"{handler}: the payload {error.explained(_LIMIT)}")


def _unreadable(handler: str, error: Exception) -> PayloadError:
    return PayloadError(f"{handler}: the stored payload is not a JSON object: {error}")


_UNHINTED = HintedValue(Any)
