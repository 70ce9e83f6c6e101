"""Middleware: what wraps a job as it runs."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from queuety.defining.calling import finish
from queuety.model.errors import DefinitionError
from queuety.model.limits import Limit
from queuety.model.options import Options, shortest

Next = Callable[[Any], Any]


class Middleware(Protocol):
    """Wraps a job. To skip the job, do not call `next(job)`."""

    def handle(self, job: Any, next: Next, /) -> object: ...


class Declaration:
    """A middleware that stands for a limit or a timeout, and has nothing to do as the job runs."""

    _limit: Limit | None = None
    _timeout: float | None = None

    def handle(self, job: Any, next: Next, /) -> object:
        if type(self).handle is Declaration.handle:
            raise DefinitionError(f"{type(self).__name__} works only in a job's list of middleware")
        return next(job)  # a subclass has added something of its own


around_every_job: list[Middleware] = []


def add_middleware(middleware: Middleware) -> None:
    """Wrap every job that this process runs, outside the job's own middleware."""
    around_every_job.extend(checked_middleware("add_middleware", [middleware]))


def checked_middleware(owner: str, given: object) -> Sequence[Middleware]:
    if not isinstance(given, list | tuple):
        raise DefinitionError(f"{owner}: middleware must be a list, not {given!r:.80}")
    for each in given:
        if inspect.isclass(each) or not callable(getattr(each, "handle", None)):
            raise DefinitionError(
                f"{owner}: a middleware is an object with handle(job, next), not {each!r:.80}"
            )
        if inspect.iscoroutinefunction(each.handle):
            raise DefinitionError(f"{owner}: a middleware's handle() cannot be async")
    return given


def with_declarations(options: Options, middleware: Sequence[Middleware]) -> Options:
    declarations = [each for each in middleware if isinstance(each, Declaration)]
    if not declarations:
        return options
    limits = {*options.more_limits, *(each._limit for each in declarations if each._limit)}
    timeout = shortest(options.more_timeout, *(each._timeout for each in declarations))
    return replace(options, more_limits=tuple(sorted(limits)), more_timeout=timeout)


def run_through(middleware: Sequence[Middleware], run: Next, job: object) -> object:
    """The first is outermost. One that returns nothing passes on the result from inside it."""
    if not middleware:
        return finish(run(job))
    if getattr(middleware[0].handle, "__func__", None) is Declaration.handle:
        return run_through(middleware[1:], run, job)
    inner = None

    def next(job: object) -> object:
        nonlocal inner
        inner = run_through(middleware[1:], run, job)
        return inner

    returned = middleware[0].handle(job, next)
    return inner if returned is None else returned
