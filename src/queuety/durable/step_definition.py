"""`@step`: what a step is called, how it is retried, and how its result is stored."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypedDict

from msgspec import Raw

from queuety.definitions.definition import ignored_fields, refuse_generator
from queuety.definitions.names import checked_aliases
from queuety.introspection import known_types
from queuety.introspection.decorators import is_wrapper, outer_signature
from queuety.introspection.signatures import bind_arguments, signature_of
from queuety.introspection.type_hints import return_hint_of
from queuety.model import validators
from queuety.model.errors import DefinitionError, PayloadError, ReplayError, UnknownField
from queuety.model.jobs.backoff import BackoffLike, check_backoff
from queuety.model.jobs.payload_notes import NO_NOTE, Note
from queuety.model.validators import Key, checked, optional
from queuety.payloads.arguments import encode_field
from queuety.payloads.encoding import with_secrets
from queuety.payloads.hinted_value import HintedValue
from queuety.settings import Settings
from queuety.submit.unsent_jobs import running_task

defined_names: set[str] = set()  # with their aliases
defined_functions: set[tuple[str, str]] = set()  # the module and name of each with no `name=`


class StepKeywords(TypedDict, total=False):
    name: str | None
    aliases: Collection[str] | None
    key: Callable[..., Key | None] | None
    max_attempts: int
    backoff: BackoffLike | None
    ignore_fields: Collection[str]


_OPTIONS = (*StepKeywords.__annotations__, "transaction")


class StepDefinition:
    def __init__(self, function: Any, given: Mapping[str, Any]) -> None:
        if not callable(function) or not hasattr(function, "__qualname__"):
            raise DefinitionError(f"@step goes on a function, not {function!r}; a name is name=")
        for unknown in given.keys() - _OPTIONS:
            hint = validators.suggestion(unknown, _OPTIONS)
            raise DefinitionError(f"@step has no option {unknown!r}; {hint}")
        own_name = function.__qualname__.replace("<locals>.", "")
        self.function = function
        self.name = name = optional("name", validators.name, given.get("name")) or own_name
        self.names = (name, *checked_aliases(name, given.get("aliases")))
        self.module = "" if given.get("name") else getattr(function, "__module__", "")
        self.is_coroutine_function = inspect.iscoroutinefunction(function)
        inner = inspect.unwrap(function, stop=inspect.iscoroutinefunction)
        self._wraps_async = inspect.iscoroutinefunction(inner)
        self.max_attempts = checked("max_attempts", validators.count, given.get("max_attempts", 1))
        self.backoff = optional("backoff", check_backoff, given.get("backoff"))
        self.has_transaction = checked(
            "transaction", validators.flag, given.get("transaction", False)
        )
        self._ignore_fields = ignored_fields(name, given.get("ignore_fields"))
        self._whole = outer_signature(function).signature
        self.takes_connection = self.has_transaction and "connection" in self._whole.parameters
        others = (it for it in self._whole.parameters.values() if it.name != "connection")
        self._signature = (
            self._whole.replace(parameters=[*others]) if self.takes_connection else self._whole
        )
        self._result_hint: HintedValue | None = None
        self._key = key = given.get("key")
        if key is not None and not callable(key):
            raise DefinitionError(f"{name}: key must be a function of the step's arguments")
        self._key_binding = key and bind_arguments(
            f"{name}: key", signature_of(key), self._signature
        )
        refuse_generator(name, function)
        defined_names.update(self.names)
        defined_functions.add((self.module, name))

    @property
    def is_async(self) -> bool:
        """A sync decorator may return the coroutine, or run it. On a loop it cannot run it."""
        return self.is_coroutine_function or (self._wraps_async and bool(running_task()))

    def arguments_of(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
        """Those that were given, by name. Raises TypeError, as the call would."""
        try:
            return self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            if is_wrapper(self.function) and not (self._key or self.takes_connection):
                return {"args": args, **kwargs}  # a decorator may take what it likes
            raise TypeError(f"{self.name}: {error}") from None

    def needs_connection(self, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
        """False if its caller has given one."""
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError:
            return False
        return self.takes_connection and "connection" not in kwargs

    def call(self, args: Sequence[object], kwargs: Mapping[str, object], connection: object) -> Any:
        if connection is None:
            return self.function(*args, **kwargs)
        bound = self._whole.bind_partial()
        bound.arguments.update(self.arguments_of(args, kwargs), connection=connection)
        bound.apply_defaults()
        return self.function(*bound.args, **bound.kwargs)

    def key_of(self, arguments: dict[str, Any]) -> str | None:
        if not (self._key and self._key_binding):
            return None
        (bound := self._signature.bind_partial()).arguments.update(arguments)
        bound.apply_defaults()
        key = self._key_binding.call(self._key, bound.arguments)
        return optional(f"{self.name}: key", validators.key_or_blank, key)

    def result_hint(self) -> HintedValue:
        """It is read on first use, since it may name a class that is defined later."""
        if self._result_hint is None:
            hint = return_hint_of(self.function)
            self._result_hint = HintedValue(Any if hint in (None, type(None)) else hint)
        return self._result_hint

    def encode(self, value: object, settings: Settings) -> tuple[bytes, Note | None]:
        """Raises `PayloadError`."""
        hinted = self.result_hint()
        about = (f"the step {self.name}", "result", hinted, value, settings.max_payload_bytes)
        try:
            stored, note = (
                with_secrets(encode_field, *about)
                if settings.encryption_keys
                else encode_field(*about)
            )
        except PayloadError as error:
            is_unhinted = hinted.hint is Any and "max_payload_bytes" not in str(error)
            advice = "; without a return hint, a result must be plain JSON" * is_unhinted
            if "objects cannot be stored" in str(error):
                advice += "; in place of an ORM object or a query, return ids or a list of values"
            raise PayloadError(f"{error}{advice}") from None
        return bytes(stored), None if note == NO_NOTE else note

    def decode(self, stored: bytes | None, note: Note | None) -> Any:
        """Raises `UnknownField` if only other code can read it, and otherwise `ReplayError`."""
        try:
            raw = Raw(stored or b"null")
            return self.result_hint().decode("result", raw, note or NO_NOTE, self._ignore_fields)
        except UnknownField as error:
            raise UnknownField(f"the step {self.name}: {error}") from None
        except known_types.CODEC_ERRORS as error:
            problem = f"the saved result of {self.name} does not fit its return hint: {error}"
            raise ReplayError(problem) from None
