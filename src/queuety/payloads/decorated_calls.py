"""Storing a call of a task that is under decorators, so that a worker can repeat it as it was.

A wrapper can tell `f(7)` from `f(order=7)`, and a default from no argument at all. The payload
still has each value under its parameter's name, and its notes say how the values were given.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from inspect import Parameter, Signature
from itertools import takewhile
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from queuety.introspection import known_types
from queuety.introspection.class_fields import NO_DEFAULT, is_default
from queuety.introspection.decorators import outer_signature
from queuety.introspection.signatures import POSITIONAL, signature_of
from queuety.introspection.type_hints import default_of, hint_of
from queuety.model.errors import PayloadError
from queuety.model.jobs.payload_notes import NOTES_KEY
from queuety.model.stored_json import split_fields
from queuety.payloads.arguments import Arguments, TypedPayload

_NO_HINT = ""


class CallForm(Struct, frozen=True, omit_defaults=True):
    """Which of a job's values were given, and how."""

    positional: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    # For a value that its own parameter's hint does not describe: the parameter whose hint does.
    hints: dict[str, str] = {}


class _Notes(Struct):
    call: CallForm | None = None


class WrappedCalls:
    def __init__(
        self, handler: str, function: Callable[..., object], ignore_fields: Sequence[str]
    ) -> None:
        self._handler = handler
        self._function = function
        self._ignore_fields = ignore_fields
        self.signature, self._is_exact = outer_signature(function)
        self._parameters = parameters = self.signature.parameters
        self._with_inner = {**signature_of(function).parameters, **parameters}
        self._positional = [name for name, it in parameters.items() if it.kind in POSITIONAL]
        variadic = {it.kind: name for name, it in parameters.items()}
        self._args = variadic.get(Parameter.VAR_POSITIONAL)
        self._kwargs = variadic.get(Parameter.VAR_KEYWORD)
        self._defaults = {
            name: default
            for name, it in parameters.items()
            if (default := default_of(function, it)) is not it.empty
        }
        self._payload_of = lru_cache(maxsize=256)(self._new_payload)

    def bind(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[Arguments, CallForm]:
        """Raises TypeError, as far as it can tell that a call would."""
        if self._is_exact:
            self.signature.bind(*args, **kwargs)
        elif inspect.isfunction(self._function):
            signature_of(self._function, follow_wrapped=False).bind(*args, **kwargs)
        names = self._names_of_positional(kwargs)
        by_position = dict(zip(names, args, strict=False))
        if rest := tuple(args[len(names) :]):
            numbered = {f"argument_{at}": it for at, it in enumerate(rest, len(names) + 1)}
            by_position |= {self._args: rest} if self._args else numbered
        by_keyword = dict(kwargs)
        if self._kwargs and (others := [it for it in kwargs if not self._is_keyword(it)]):
            by_keyword[self._kwargs] = {name: by_keyword.pop(name) for name in others}
        given = self._defaults | by_position | by_keyword
        in_order = {name: given[name] for name in self._parameters if name in given} | given
        return in_order, CallForm(tuple(by_position), tuple(by_keyword))

    def encode(self, arguments: Arguments, form: CallForm, limit: int) -> bytes:
        if not self._is_exact:
            hints = {it: self._hint_that_fits(it, arguments[it], limit) for it in arguments}
            form = replace(form, hints={name: it for name, it in hints.items() if it != name})
        fields = split_fields(self._payload(arguments, form).encode(arguments, limit))
        notes = json.decode(fields.pop(NOTES_KEY, b"{}"))
        return json.encode({**fields, NOTES_KEY: notes | {"call": form}})

    def decode(self, stored: bytes) -> tuple[Arguments, CallForm]:
        payload, form = self._payload_for(stored)
        return self._defaults | payload.decode(stored), form

    def fingerprint(self, stored: bytes) -> bytes:
        """A wrapper's own parameter counts only where it differs from its default."""
        values, inner = self.decode(stored)[0], signature_of(self._function).parameters
        unused = [
            name
            for name, it in self._defaults.items()
            if name not in inner and is_default(values[name], it)
        ]
        return self._payload_for(stored)[0].fingerprint(stored, without=unused)

    def call(self, arguments: Arguments, form: CallForm) -> object:
        """Middleware may have changed the values, and a deploy the parameters."""
        left = dict(arguments)
        args = [left.pop(name) for name in self._still_positional(arguments, form)]
        args += left.pop(self._args, ()) if self._args else ()
        others = left.pop(self._kwargs, {}) if self._kwargs else {}
        kwargs = {
            name: value
            for name, value in left.items()
            if name in form.keywords or not is_default(value, self._defaults.get(name, NO_DEFAULT))
        }
        return self._function(*args, **kwargs, **others)

    def _still_positional(self, arguments: Arguments, form: CallForm) -> list[str]:
        """The names of the values to give by position. One whose parameter has moved is not."""
        names = self._names_of_positional(form.keywords)
        count = sum(self._parameters[it].kind is Parameter.POSITIONAL_ONLY for it in names)
        while names[count:] and names[count : count + 1] == [*form.positional[count : count + 1]]:
            count += 1
        if self._args and arguments.get(self._args):
            count = len(names)
        numbered = [it for it in form.positional if it not in self._parameters]
        return [it for it in names[:count] + numbered if it in arguments]

    def _names_of_positional(self, keywords: Iterable[str]) -> list[str]:
        taken = {it for it in keywords if self._is_keyword(it)}
        return [name for name in self._positional if name not in taken]

    def _is_keyword(self, name: str) -> bool:
        kind = self._parameters[name].kind if name in self._parameters else None
        return kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)

    def _hint_that_fits(self, name: str, value: object, limit: int) -> str:
        """The hints describe what the wrapper passes on, which may not be what it takes."""
        own, fitting = name if name in self._parameters else _NO_HINT, []
        for hint in dict.fromkeys([own, _NO_HINT, *self._with_inner]):
            with suppress(PayloadError):
                payload = self._payload_of(((name, hint),))
                returned = payload.decode(payload.encode({name: value}, limit))[name]
                if repr(returned) == repr(value):  # and not just equal, as 3.0 is to 3
                    return hint
                fitting.append(hint)
        return [*fitting, own][0]  # its own gives the plainest error

    def _payload_for(self, stored: bytes) -> tuple[TypedPayload, CallForm]:
        try:
            fields = split_fields(stored)
            form = json.decode(fields.get(NOTES_KEY, b"{}"), type=_Notes).call
        except known_types.CODEC_ERRORS:
            fields, form = {}, None  # the payload's own decoding will say what is wrong
        form = form or self._form_by_name(fields)
        return self._payload(fields, form), form

    def _form_by_name(self, names: Collection[str]) -> CallForm:
        """For a payload that does not say: by keyword, if every parameter can be given so."""
        is_by_keyword = all(map(self._is_keyword, self._parameters))
        positional = [] if is_by_keyword else [*takewhile(names.__contains__, self._positional)]
        return CallForm((*positional,), tuple(it for it in names if it not in positional))

    def _payload(self, names: Iterable[str], form: CallForm) -> TypedPayload:
        own = self._parameters if self._is_exact else [it for it in names if it in self._parameters]
        return self._payload_of(tuple(({it: it for it in own} | form.hints).items()))

    def _new_payload(self, fields: tuple[tuple[str, str], ...]) -> TypedPayload:
        """Each field is a name, and that of the parameter whose hint it has."""

        def stand_in() -> None: ...

        vars(stand_in)["__signature__"] = Signature([self._parameter(*it) for it in fields])
        return TypedPayload(self._handler, stand_in, self._ignore_fields)

    def _parameter(self, name: str, hint_from: str) -> Parameter:
        hinted = self._with_inner.get(hint_from)
        hint = hint_of(self._function, hinted) if hinted else Any
        default = self._defaults.get(name, Parameter.empty)
        return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)
