"""Context that travels with a job: it is captured at dispatch, and restored around the job."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar, overload

from msgspec import Raw, Struct, json

from queuety.introspection.known_types import CODEC_ERRORS
from queuety.model import framework, validators
from queuety.model.errors import DefinitionError, PayloadError, UnknownHandler
from queuety.model.jobs.payload_notes import NO_NOTE, Note
from queuety.model.options import Trace
from queuety.model.stored_json import decode
from queuety.model.validators import MAX_METADATA_BYTES
from queuety.payloads.encoding import Mismatch, TooBig
from queuety.payloads.hinted_value import HintedValue
from queuety.submit import open_telemetry

T = TypeVar("T")


class Carrier(NamedTuple):
    capture: Callable[[], Any]
    restore: Callable[[Any], AbstractContextManager[object]]
    value: HintedValue | None = None  # None for a trace, whose value is a dict of headers
    in_unique_keys: bool = False
    variable: ContextVar[Any] | None = None
    call_site: object = None  # of `carry`
    flush: Callable[[], object] = lambda: None  # for a process that is about to be killed


class Captured(NamedTuple):
    trace: Trace = ()
    context: str | None = None
    for_unique_keys: bytes = b""


class _Stored(Struct, array_like=True, omit_defaults=True):
    value: Raw
    note: Note | None = None


NOTHING = Captured()
_SET_TO_NONE = object()  # of a variable whose default is not None

carriers: dict[str, Carrier] = {}  # a job must not run without what these have captured
tracers: dict[str, Carrier] = {}  # a job can do without these, and they share its headers

_OPEN_TELEMETRY = Carrier(
    open_telemetry.capture, open_telemetry.restore, flush=open_telemetry.flush
)


@overload
def carry(
    variable: ContextVar[Any], /, *, hint: Any = Any, in_unique_keys: bool = False
) -> None: ...
@overload
def carry(
    name: str,
    /,
    capture: Callable[[], T | None],
    restore: Callable[[T | None], AbstractContextManager[object]],
    *,
    hint: Any = Any,
    in_unique_keys: bool = False,
) -> None: ...
def carry(
    what: Any,
    /,
    capture: Any = None,
    restore: Any = None,
    *,
    hint: Any = Any,
    in_unique_keys: bool = False,
) -> None:
    """Have a context variable, or what `capture()` returns, travel with every job.

    Each job and its hooks run inside `with restore(value)`. The value is None if nothing was
    captured. `hint` is its type, unless it is plain JSON. With `in_unique_keys`, jobs are
    duplicates only if they have the same value.
    """
    variable = what if isinstance(what, ContextVar) else None
    if variable and capture is None and restore is None:
        what, capture, restore = variable.name, partial(_get, variable), partial(_holding, variable)
    if not (callable(capture) and callable(restore)):
        raise DefinitionError("carry takes a ContextVar, or a name with capture and restore")
    name = validators.checked("the name of a carried value", validators.name, what)
    caller = sys._getframe(1)
    call_site = os.path.realpath(caller.f_code.co_filename), caller.f_lineno
    new = Carrier(capture, restore, HintedValue(hint), in_unique_keys, variable, call_site)
    known = carriers.get(name, new)
    # The same call may run again, as a script's does when a worker imports it.
    if known.call_site != call_site and (known.variable or known.capture) != (variable or capture):
        raise DefinitionError(f"two carried values have the name {name!r}; rename one of them")
    carriers[name] = new


def without_carried_variables(context: Context) -> Context:
    """A job that carries no value must not get that of whoever runs it."""
    if not (carried := {it.variable for it in carriers.values()}.intersection(context)):
        return context
    rest = Context()
    for variable in set(context).difference(carried):
        rest.run(variable.set, context[variable])
    return rest


def may_be_kept_by_the_thread() -> bool:
    """Whether a carried value may be on the connection of a framework, which each thread has."""
    return bool(framework.installed) and not all(it.variable for it in carriers.values())


def is_tracing() -> bool:
    return bool(tracers) or open_telemetry.is_in_use()


def capture_context() -> Captured:
    if not (carriers or is_tracing()):
        return NOTHING
    trace = tuple(header for each in _tracers() for header in each.capture().items())
    values = {
        name: _encoded(name, carrier.value, value)
        for name, carrier in carriers.items()
        if carrier.value and (value := carrier.capture()) is not None
    }
    if len(context := json.encode(values)) > MAX_METADATA_BYTES:
        raise PayloadError(
            f"the carried values ({', '.join(values)}) take {len(context):,} bytes, and the limit "
            f"is {MAX_METADATA_BYTES:,}"
        )
    unique = {name: values[name].value for name in sorted(values) if carriers[name].in_unique_keys}
    return Captured(
        trace, context.decode() if values else None, json.encode(unique) if unique else b""
    )


def restored(context: bytes) -> AbstractContextManager[None]:
    """Raises `UnknownHandler` now, if this code does not carry one of the values."""
    stored = decode(context, dict[str, _Stored], "its context")
    if unknown := sorted(stored.keys() - carriers.keys()):
        raise UnknownHandler(f"the job carries {unknown[0]!r}, which this app does not carry")
    values = {name: _decoded(name, it) for name, it in stored.items()}
    return _entered(partial(it.restore, values.get(name)) for name, it in [*carriers.items()])


def traced(trace: Trace) -> AbstractContextManager[None]:
    headers: Mapping[str, str] = dict(trace)
    return _entered(partial(each.restore, headers) for each in _tracers())


def flush_traces() -> None:
    for each in _tracers():
        each.flush()


def _tracers() -> list[Carrier]:
    return [*tracers.values(), *[_OPEN_TELEMETRY] * open_telemetry.is_in_use()]


@contextmanager
def _entered(managers: Iterable[Callable[[], AbstractContextManager[object]]]) -> Iterator[None]:
    """None of them can swallow the job's exception, or a failed job would count as done."""
    failure = None
    with ExitStack() as stack:
        for make in managers:
            stack.enter_context(make())
        try:
            yield
        except BaseException as error:
            failure = error
            raise
    if failure is not None:
        raise failure


def _encoded(name: str, hinted: HintedValue, value: object) -> _Stored:
    if value is _SET_TO_NONE:
        return _Stored(Raw(b"null"))
    try:
        stored, note = hinted.encode(value, MAX_METADATA_BYTES)
    except TooBig as error:
        raise PayloadError(f"the carried value {name} {error.explained('the limit')}") from None
    except Mismatch as error:
        advice = "; give its type to carry() as hint=" if hinted.hint is Any else ""
        raise PayloadError(f"the carried value {name}{error.path} {error}{advice}") from None
    return _Stored(stored, None if note is NO_NOTE else note)


def _decoded(name: str, stored: _Stored) -> object:
    hinted = carriers[name].value
    if carriers[name].variable and bytes(stored.value) == b"null":
        return _SET_TO_NONE
    try:
        return hinted and hinted.decode(name, stored.value, stored.note or NO_NOTE, ())
    except CODEC_ERRORS as error:
        raise PayloadError(f"the carried value {name} does not fit its hint: {error}") from None


def _get(variable: ContextVar[Any]) -> object:
    try:
        value = variable.get()
    except LookupError:
        return None
    with suppress(LookupError):
        if value is None and Context().run(variable.get) is None:
            return None
    return _SET_TO_NONE if value is None else value


@contextmanager
def _holding(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = None if value is None else variable.set(None if value is _SET_TO_NONE else value)
    try:
        yield
    finally:
        if token:
            variable.reset(token)
