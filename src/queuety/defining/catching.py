"""A chain's catch handler: a class with `handle`, or a function, of up to (job, exception)."""

import inspect
from typing import Any

from queuety.defining.signatures import (
    Form,
    bind_callback,
    method_signature,
    needs_arguments,
    signature_of,
)
from queuety.model.errors import DefinitionError
from queuety.model.records import JobRecord

_FORMS: list[Form] = [("job", "exception"), ("job",), ()]

# Those that this process has itself given to `catch()`, which its `drain()` then need not look for.
given: dict[str, object] = {}


def is_catch_handler(target: Any) -> bool:
    if inspect.isclass(target):
        if not callable(getattr(target, "handle", None)) or needs_arguments(target):
            return False
        signature = method_signature(target, "handle")
    elif inspect.isfunction(inspect.unwrap(target)):
        signature = signature_of(target)
    else:
        return False
    try:
        bind_callback("a catch handler", signature, _FORMS)
    except DefinitionError:
        return False
    return True


def call_catch_handler(target: Any, job: JobRecord, exception: BaseException) -> object:
    handle = target if inspect.isroutine(inspect.unwrap(target)) else target().handle
    binding = bind_callback("a catch handler", signature_of(handle), _FORMS)
    return binding.call(handle, {"job": job, "exception": exception})
