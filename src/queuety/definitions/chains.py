"""Chains: the builder that `chain` and `with_chain` return, and their catch handlers."""

import inspect
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from queuety.definitions.definition import Definition
from queuety.definitions.dispatch import (
    JobInstance,
    JobWithOptions,
    prepare_all,
    prepare_item,
    require_reachable,
)
from queuety.definitions.names import dotted_name, why_unreachable
from queuety.introspection.signatures import (
    Form,
    bind_callback,
    method_signature,
    needs_arguments,
    signature_of,
)
from queuety.model.errors import DefinitionError, DispatchError, OptionError, warn
from queuety.model.jobs.states import Priority
from queuety.model.jobs.submission import Submission
from queuety.model.options import NO_OPTIONS, Options
from queuety.submit.async_dispatch import send_earlier_jobs, submit
from queuety.submit.job_specs import check_dispatch_options, specify
from queuety.submit.sinks import Sink, current_sink, submit_to
from queuety.submit.unsent_jobs import send_unsent_jobs

if TYPE_CHECKING:
    from queuety.model.jobs.records import JobRecord

# The job that `with_chain` was called on, and how to build one from the arguments of `dispatch()`.
Leader = tuple[Definition, Callable[..., JobInstance]]

_FORMS: list[Form] = [("job", "exception"), ("job",), ()]

# Those that this process has itself given to `catch()`, which its `drain()` then need not look for.
known_catch_handlers: dict[str, object] = {}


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


def call_catch_handler(target: Any, job: "JobRecord", exception: BaseException) -> object:
    handle = target if inspect.isroutine(inspect.unwrap(target)) else target().handle
    binding = bind_callback("a catch handler", signature_of(handle), _FORMS)
    return binding.call(handle, {"job": job, "exception": exception})


class ChainBuilder:
    """Jobs that run one after another. Nothing is stored until it is dispatched or awaited."""

    def __init__(
        self, jobs: list[JobWithOptions], leader: Leader | None, sink: Sink, connection: object
    ) -> None:
        self._jobs = jobs
        self._leader = leader
        self._sink = sink
        self._connection = connection
        self._options = NO_OPTIONS
        self._sent = False
        self._forgotten = True

    def on_queue(self, name: str) -> Self:
        """Put every job on this queue, except one whose dispatch options name another."""
        return self._set(lambda: check_dispatch_options({"queue": name}))

    def with_priority(self, priority: Priority | int | str) -> Self:
        """Give every job this priority, except one whose dispatch options name another."""
        return self._set(lambda: check_dispatch_options({"priority": priority}))

    def catch(self, handler: Callable[..., object]) -> Self:
        """Run this class or function whenever a job of the chain fails and is buried."""
        return self._set(lambda: Options(catch=self._catch_name(handler)))

    def dispatch(self, /, *args: object, **kwargs: object) -> int:
        """Store the chain and return its first id. Arguments are for the job of `with_chain`."""
        return self._send(self._connection, args, kwargs)

    def using(self, connection: object, /, *args: object, **kwargs: object) -> int:
        """Like `dispatch`, inside the transaction that is open on `connection`."""
        if connection is None:
            self._forgotten = False
            raise OptionError("using() takes a database connection, not None")
        return self._send(connection, args, kwargs)

    def __await__(self) -> Generator[Any, None, int]:
        """`dispatch()`, without blocking the event loop."""
        self._begin_call()
        self._sent = True
        return self._send_soon().__await__()

    async def _send_soon(self) -> int:
        return (await submit(self._sink, lambda: self._submission((), {}), self._connection))[0]

    def _set(self, checked_options: Callable[[], Options]) -> Self:
        self._begin_call()
        self._options = checked_options().over(self._options)
        self._forgotten = True
        return self

    def _send(self, connection: object, args: Sequence[object], kwargs: Mapping[str, Any]) -> int:
        self._begin_call()
        send_unsent_jobs()
        ids = submit_to(self._sink, replace(self._submission(args, kwargs), connection=connection))
        self._sent = True
        return ids[0]

    def _submission(self, args: Sequence[object], kwargs: Mapping[str, Any]) -> Submission:
        given = self._with_leader(args, kwargs)
        jobs = [specify(job, options.over(self._options)) for job, options in given]
        if not jobs:
            raise OptionError("a chain needs at least one job")
        if any(job.unique_key for job in jobs):
            raise OptionError(
                "a job in a chain cannot be unique or debounced, since it may not be stored"
            )
        return Submission(jobs, list(pairwise(range(len(jobs)))))

    def _with_leader(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> list[JobWithOptions]:
        if self._leader is None:
            if args or kwargs:
                raise OptionError("only a chain made by with_chain takes arguments at dispatch")
            return self._jobs
        definition, build = self._leader
        is_listed_first = self._jobs and self._jobs[0][0].handler == definition.name
        if is_listed_first and not args and not kwargs:
            return self._jobs
        return [prepare_item(build(*args, **kwargs), self._sink), *self._jobs]

    def _catch_name(self, handler: Callable[..., object]) -> str:
        if not is_catch_handler(handler):
            raise DefinitionError(
                f"{handler!r:.80} cannot catch: give a class with handle(), handle(job) or "
                "handle(job, exception), or a function of one of those shapes"
            )
        name = dotted_name(handler)
        require_reachable(name, why_unreachable(name), self._sink)
        known_catch_handlers[name] = handler
        return name

    def _begin_call(self) -> None:
        self._forgotten = False  # if the call raises, its error says enough
        if self._sent:
            raise DispatchError("this chain was already dispatched")

    def __del__(self) -> None:
        if self._forgotten:
            warn("a chain was dropped without dispatch(), so none of its jobs will run")


def start_chain(
    jobs: Iterable[object],
    leader: Leader | None = None,
    own: Sink | None = None,
    connection: object = None,
) -> ChainBuilder:
    send_earlier_jobs()
    sink = current_sink(own)
    return ChainBuilder(list(prepare_all(jobs, sink)), leader, sink, connection)
