"""Calling a job's code to its end, and knowing where that code is in the meantime."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from types import CoroutineType
from typing import Any, Protocol, TypeVar

from queuety.model.framework import Framework

T = TypeVar("T")

# In a runner, the installed framework. A test or a script that runs jobs keeps its connections.
caretakers: list[Framework] = []


class Cancellable(Protocol):
    def cancel(self, heard: Callable[[], object] | None = None) -> None:
        """From any thread. `heard` is called if the event loop gets round to it."""


Place = int | Cancellable  # a thread, or a task


class Whereabouts:
    """Middleware can pass a job between threads and the event loop. It is stopped where it is."""

    def __init__(self) -> None:
        self.places: list[Place] = []  # the innermost is last
        self.lock = threading.RLock()  # while it is held, the job goes nowhere else

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        with self.lock:
            self.places.append(place)
        try:
            yield
        finally:
            with self.lock:
                del self.places[~self.places[::-1].index(place)]  # a thread may be there twice


def finish(returned: object, whereabouts: Whereabouts | None = None) -> object:
    """See a coroutine through, which would otherwise count as done without having started."""
    if isinstance(returned, CoroutineType):
        from queuety.defining import loops  # only here: asyncio is slow to import

        return loops.see_through(returned, whereabouts)
    return returned


def finish_in_this_context(returned: object) -> None:
    """The same, but the context variables that the coroutine sets are set for the caller too."""
    if not isinstance(returned, CoroutineType):
        return
    contexts = []

    async def noting_its_context() -> None:
        contexts.append(copy_context())
        await returned
        contexts.append(copy_context())

    finish(noting_its_context())
    set_variables(changes_between(*contexts))


def changes_between(before: Context, after: Context) -> dict[ContextVar[Any], Any]:
    return {it: new for it, new in after.items() if it not in before or before[it] is not new}


def set_variables(values: Mapping[ContextVar[Any], Any]) -> None:
    for variable, value in values.items():
        variable.set(value)


def cared_for(call: Callable[[], T]) -> T:
    for each in caretakers:
        each.between_jobs()
    try:
        return call()
    finally:
        for each in caretakers:
            each.between_jobs()
