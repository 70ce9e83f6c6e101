"""Saving an exception that a job has caught, and making one like it for a replay.

No module is imported for that, and no constructor of the app's is called.
"""

import sys
from contextlib import suppress
from inspect import isfunction
from types import SimpleNamespace
from typing import Any, cast

from msgspec import json

from queuety.model.errors import JobError
from queuety.model.jobs.faults import Fault
from queuety.model.secret_values import Secrets
from queuety.model.steps.entries import SavedError
from queuety.payloads.encoding import Mismatch, encode

_MOST_BYTES = 16_000  # of one argument or attribute
_MOST_PARTS = 50
_NOT_PLAIN = object()


def saved_error(error: Exception, secrets: Secrets) -> SavedError:
    fault = Fault.of(error, secrets)
    classes = [f"{it.__module__}:{it.__qualname__}" for it in type(error).__mro__]
    saved = SavedError(classes[: classes.index("builtins:Exception") + 1], str(fault))
    if isinstance(error, ExceptionGroup):
        saved.members = [saved_error(it, secrets) for it in error.exceptions[:_MOST_PARTS]]
    arguments = [_plain(it) for it in error.args[:_MOST_PARTS]]
    saved.arguments = [fault.message] if _NOT_PLAIN in arguments or not arguments else arguments
    if isinstance(error, OSError) and error.filename and len(error.args) == 2:
        saved.arguments.append(str(error.filename))
    for name, value in [*vars(error).items()][:_MOST_PARTS]:
        if (plain := _plain(value)) is not _NOT_PLAIN:
            saved.attributes[name] = plain
        else:  # jobs branch on `response.status_code`. Any text there may be a credential
            parts = [*getattr(value, "__dict__", {}).items()][:_MOST_PARTS]
            saved.objects[name] = {key: it for key, it in parts if type(it) in (int, bool)}
    return saved


def rebuilt_error(saved: SavedError) -> Exception:
    """Of its own class or, if that cannot be made, of the nearest base that can."""
    for path in saved.classes:
        kind = _loaded_class(path)
        with suppress(Exception):
            if kind and (kind is not Exception or len(saved.classes) == 1):
                return _made(kind, saved)
    type_name, _, message = saved.text.partition(": ")
    return JobError(message, type_name)


def _made(kind: Any, saved: SavedError) -> Exception:
    if issubclass(kind, ExceptionGroup):
        return ExceptionGroup(saved.text, [rebuilt_error(it) for it in saved.members])
    if kind.__module__.startswith("pydantic_core"):  # whose errors can be made in no other way
        return cast(Exception, kind.from_exception_data(saved.text, []))
    error: Exception = kind.__new__(kind, *saved.arguments)
    error.args = error.args or tuple(saved.arguments)
    if not isfunction(kind.__init__):  # a built-in one, which may set attributes
        with suppress(TypeError):
            kind.__init__(error, *saved.arguments)
    vars(error).update({name: SimpleNamespace(**it) for name, it in saved.objects.items()})
    vars(error).update(saved.attributes)
    return error


def _loaded_class(path: str) -> type[Exception] | None:
    module, _, name = path.partition(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) and issubclass(found, Exception) else None


def _plain(value: object) -> object:
    """Only what comes back from JSON as it is."""
    try:
        back = json.decode(encode(value, _MOST_BYTES)) if _is_builtin(value) else _NOT_PLAIN
    except Mismatch:
        return _NOT_PLAIN
    return back if back == value else _NOT_PLAIN


def _is_builtin(value: object) -> bool:
    return value is None or isinstance(value, str | int | float | list | dict)
