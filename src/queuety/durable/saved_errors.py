"""Saving an exception that a job has caught, and making one like it for a replay.

No module is imported for that, and no constructor of the app's is called.
"""

import sys
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from inspect import isfunction
from pathlib import Path, PurePath
from typing import Any, NoReturn, cast
from uuid import UUID

from msgspec import MsgspecError, convert, json, to_builtins

from queuety.model.errors import JobError, ReplayError
from queuety.model.jobs.faults import Fault
from queuety.model.secret_values import Secrets
from queuety.model.steps.entries import SavedError, SavedValue
from queuety.model.text import storable

_MOST_BYTES = 16_000  # of one argument or attribute
_MOST_PARTS = 50  # of an error
_MOST_DEPTH = 8
_SCALARS = (Enum, bool, int, float, bytes, Decimal, UUID, date, time, timedelta, type(None))
_COLLECTIONS = (list, tuple, set, frozenset)
_TEXT, _PATH, _ERROR, _ITSELF, _UNSAVED = "text", "path", "error", "itself", "unsaved"


class _TooLargeError(Exception):
    pass


class Unsaved:
    """Replaces an object that could not be saved. It keeps only its int and bool attributes."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{name} {_WAS_NOT_SAVED}")

    def __eq__(self, other: object) -> NoReturn:
        raise ReplayError(f"the object that is being compared {_WAS_NOT_SAVED}")

    __hash__ = object.__hash__


_WAS_NOT_SAVED = (
    "was not saved with the step's error; catch that inside the step, and return a value"
)


def saved_error(error: Exception, secrets: Secrets) -> SavedError:
    return _Saver(secrets).error(error, depth=0)


class _Saver:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._room = _MOST_BYTES * 10  # in all, since errors may refer to each other

    def error(self, error: Exception, depth: int) -> SavedError:
        fault, classes = Fault.of(error, self._secrets), [*map(_path_of, type(error).__mro__)]
        saved = SavedError(classes[: classes.index("builtins:Exception") + 1], str(fault))
        self._room -= len(saved.text) + 100
        if isinstance(error, ExceptionGroup):
            saved.members = [self.error(it, depth + 1) for it in error.exceptions[:_MOST_PARTS]]
        arguments, attributes = [*error.args[:_MOST_PARTS]], vars(error)
        if isinstance(error, OSError) and error.filename and len(arguments) == 2:
            arguments.append(str(error.filename))
        if _is_pydantics(type(error)):
            invalid = cast(Any, error)  # its input is left out, since that may be a secret
            problems = [[it["type"], it["loc"], it["msg"]] for it in invalid.errors()[:_MOST_PARTS]]
            arguments = [invalid.title, problems]
        saved.arguments = [self._part(it, error, depth) for it in arguments]
        if not arguments or any(it.kind == _UNSAVED for it in saved.arguments):
            saved.arguments = [SavedValue(_TEXT, fault.message)]
        for name, value in [*attributes.items()][:_MOST_PARTS]:
            saved.attributes[name] = self._part(value, error, depth)
        if isinstance(error.__cause__, Exception) and depth < 2:
            saved.cause = self.error(error.__cause__, depth + 1)
        return saved

    def _part(self, value: object, error: Exception, depth: int) -> SavedValue:
        room = self._room
        try:
            return self._value(value, error, depth + 1, floor=max(room - _MOST_BYTES, 0))
        except _TooLargeError:
            self._room = max(self._room, room - _MOST_BYTES)
            return SavedValue(_UNSAVED, {})

    def _value(self, value: Any, error: Exception, depth: int, floor: int) -> SavedValue:
        self._room -= 10 + (len(value) if isinstance(value, str | bytes) else 0)
        if self._room < floor or depth > _MOST_DEPTH:
            raise _TooLargeError
        if value is error:
            return SavedValue(_ITSELF)
        if isinstance(value, Exception):
            return SavedValue(_ERROR, to_builtins(self.error(value, depth)))
        if isinstance(value, _SCALARS):
            with suppress(MsgspecError, TypeError, ValueError):
                data = json.decode(json.encode(value))
                if convert(data, type(value)) == value:
                    return SavedValue(_path_of(type(value)), data)
        elif isinstance(value, PurePath) or hasattr(type(value), "casefold"):  # or lazy text
            kind = _PATH if isinstance(value, PurePath) else _TEXT
            return SavedValue(kind, storable(str(value), _MOST_BYTES))
        for collection in (dict, *_COLLECTIONS):
            if isinstance(value, collection):
                items = value.items() if isinstance(value, dict) else value
                parts = [self._value(it, error, depth + 1, floor) for it in items]
                return SavedValue(_path_of(collection), None, parts)
        # Jobs branch on `response.status_code`. Any text there may be a credential.
        own = [*getattr(value, "__dict__", {}).items()][:_MOST_PARTS]
        return SavedValue(_UNSAVED, {name: it for name, it in own if type(it) in (int, bool)})


def rebuilt_error(saved: SavedError) -> Exception:
    """Make one of its own class or, if that cannot be made, of the nearest base that can."""
    for path in saved.classes:
        kind = _loaded_class(path)
        with suppress(Exception):
            if issubclass(kind, Exception) and (kind is not Exception or len(saved.classes) == 1):
                error = _made(kind, saved)
                error.__cause__ = rebuilt_error(saved.cause) if saved.cause else None
                return error
    type_name, _, message = saved.text.partition(": ")
    return JobError(message, type_name)


def _made(kind: Any, saved: SavedError) -> Exception:
    if issubclass(kind, ExceptionGroup):
        return ExceptionGroup(saved.text, [rebuilt_error(it) for it in saved.members])
    arguments = [_rebuilt(it, None) for it in saved.arguments]
    if _is_pydantics(kind):  # whose errors can be made in no other way
        custom, (title, problems) = sys.modules["pydantic_core"].PydanticCustomError, arguments
        lines = [{"type": custom(it, text), "loc": at, "input": None} for it, at, text in problems]
        return cast(Exception, kind.from_exception_data(title, lines, hide_input=True))
    error: Exception = kind.__new__(kind, *arguments)
    error.args = error.args or tuple(arguments)
    if not isfunction(kind.__init__):  # a built-in one, which may set attributes
        with suppress(TypeError):
            kind.__init__(error, *arguments)
    vars(error).update({name: _rebuilt(it, error) for name, it in saved.attributes.items()})
    return error


def _rebuilt(saved: SavedValue, error: Exception | None) -> Any:
    if saved.kind in (_TEXT, _ITSELF):
        return saved.data if saved.kind == _TEXT else error
    if saved.kind == _PATH:
        return Path(saved.data)
    if saved.kind == _ERROR:
        return rebuilt_error(convert(saved.data, SavedError))
    kind = type(None) if saved.kind == "builtins:NoneType" else _loaded_class(saved.kind)
    with suppress(MsgspecError, TypeError):  # a deploy may have removed the class, or the member
        if kind in (dict, *_COLLECTIONS):
            return kind(_rebuilt(it, error) for it in saved.parts)
        if issubclass(kind, _SCALARS):
            return convert(saved.data, kind)
    unsaved = Unsaved()
    vars(unsaved).update(saved.data if saved.kind == _UNSAVED else {})
    return unsaved


def _is_pydantics(kind: type) -> bool:
    return kind.__module__.startswith("pydantic_core") and kind.__name__ == "ValidationError"


def _path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _loaded_class(path: str) -> Any:
    module, _, name = path.partition(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found
