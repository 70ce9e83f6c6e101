"""A chain's catch handler: a class with `handle`, or a function, of up to (job, exception)."""

import inspect
from typing import Any

from queuety.defining.definition import accepts
from queuety.model.records import JobRecord

# Those that this process has itself given to `catch()`, which its `drain()` then need not look for.
given: dict[str, object] = {}


def is_catch_handler(target: Any) -> bool:
    if inspect.isclass(target):
        handle = getattr(target, "handle", None)
        return callable(handle) and accepts(target, 0) and any(accepts(handle, n) for n in range(4))
    return inspect.isfunction(inspect.unwrap(target)) and any(accepts(target, n) for n in range(3))


def call_catch_handler(target: Any, job: JobRecord, exception: BaseException) -> object:
    handle = target if inspect.isroutine(inspect.unwrap(target)) else target().handle
    taken = next((n for n in (2, 1) if accepts(handle, n)), 0)
    return handle(*(job, exception)[:taken])
