"""`sleep` and `wait_for_signal`."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from msgspec import json
from msgspec.structs import replace

from queuety.durable import matching
from queuety.durable.attempt import Attempt, attempt_to_wait_in
from queuety.durable.history import Saved
from queuety.durable.modes import run_sync
from queuety.durable.running import Operation
from queuety.durable.saved_errors import rebuilt_error, saved_error
from queuety.model import validators
from queuety.model.errors import OptionError, WaitTimeout
from queuety.model.steps.entries import Entry, Kind, Stage, wait_id_of
from queuety.model.steps.records import Signal
from queuety.model.steps.store_calls import RowsOf, StoredSignal
from queuety.model.steps.waits import NEVER, AwaitedSignal, JobWait
from queuety.model.stored_json import decode
from queuety.model.times import from_stored, micros, to_stored
from queuety.model.validators import Duration, checked, optional
from queuety.payloads.encoding import Mismatch, encode


def sleep(duration: Duration | datetime, *, name: str | None = None) -> None:
    """Wait that long, or until that time, without holding a runner."""
    run_sync(sleep_in(duration, name, is_async=False))


def wait_for_signal(
    *names: str,
    timeout: Duration | datetime | None = None,
    match: object = None,
    name: str | None = None,
) -> Signal:
    """Return the oldest unread signal that has one of these names, and whose data contains `match`.

    The job holds no runner meanwhile. Raises `WaitTimeout` if none is sent within `timeout`, which
    may also be a time.
    """
    return run_sync(signal_in(names, timeout, match, name, is_async=False))


async def sleep_in(duration: Duration | datetime, name: str | None, *, is_async: bool) -> None:
    context, attempt = attempt_to_wait_in("sleep")
    length = checked("sleep's duration", seconds_or_instant, duration)
    base = optional("name", validators.name, name) or "sleep"
    operation = await attempt.begin(context, base, is_async)
    with attempt.running_as(operation):
        suffix = attempt.next_suffix(base)
        if saved := matching.reach(attempt, Kind.SLEEP, [base], suffix):
            until = saved.entry.until or 0
            if await attempt.has_come(until, is_async):
                return
        else:
            entry = matching.begin_new(attempt, Entry(Kind.SLEEP, base, suffix))
            now = (await attempt.call(is_async)).now
            until = now if attempt.skips_sleeps else end_of(length, now)
            entry.stage, entry.until = Stage.WAITING, until
            if until == now:
                await attempt.save(operation, entry)
                return
            attempt.save_with_the_next(operation, entry)
    await attempt.wait(operation, JobWait(until))


async def signal_in(
    given: Collection[str],
    timeout: Duration | datetime | None,
    match: object,
    name: str | None,
    *,
    is_async: bool,
) -> Signal:
    context, attempt = attempt_to_wait_in("wait_for_signal")
    if any(isinstance(it, int | float | timedelta) for it in given):
        raise OptionError("wait_for_signal takes the names of signals; pass a duration as timeout=")
    if not (names := [checked("a signal's name", validators.name, it) for it in given]):
        raise OptionError("wait_for_signal needs the name of a signal")
    limit, wanted = optional("timeout", seconds_or_instant, timeout), _as_json(match)
    base = optional("name", validators.name, name) or f"signal:{','.join(sorted(set(names)))}"
    operation = await attempt.begin(context, base, is_async)
    with attempt.running_as(operation):
        new = Entry(Kind.SIGNAL, base, attempt.next_suffix(base), subjects=[] if name else names)
        saved = matching.reach(attempt, Kind.SIGNAL, [base], new.suffix)
        if not saved and attempt.is_the_jobs_own(operation.caller):
            saved = _with_other_names(attempt, new)
        if saved and saved.entry.stage is Stage.DONE:
            return _answer(attempt, saved.entry, saved.result)
        entry = saved.entry if saved else matching.begin_new(attempt, new)
        awaited = AwaitedSignal(
            wait_id_of(entry.name, attempt.history.restarts), names, match is not None
        )
        found, last_seen = await _take_signal(attempt, awaited, wanted, entry.until, is_async)
        if not saved and limit is not None:
            entry.until = end_of(limit, attempt.now)
        if found or (entry.until or NEVER) <= attempt.now:
            return await _end_wait(attempt, operation, entry, found)
        if not saved:
            attempt.save_with_the_next(operation, replace(entry, stage=Stage.WAITING))
    return await attempt.wait(
        operation, JobWait(entry.until or NEVER, [awaited]), last_signal=last_seen
    )


def end_of(limit: float | datetime, now: int) -> int:
    """As it is stored."""
    end = to_stored(limit) if isinstance(limit, datetime) else now + micros(limit)
    return min(max(end, now), NEVER - 1)


def seconds_or_instant(value: object) -> float | datetime:
    """A deadline that has passed gives a negative length, which is no mistake."""
    if isinstance(value, datetime):
        return validators.instant(value)
    length = value.total_seconds() if isinstance(value, timedelta) else value
    return 0.0 if isinstance(length, int | float) and length < 0 else validators.seconds(length)


def _with_other_names(attempt: Attempt, new: Entry) -> Saved | None:
    """The saved wait that this one is, if a deploy has added or removed one of its names."""
    history = attempt.history
    old = history.overlapping(Kind.SIGNAL, new.subjects)
    if not old or (old.signal and old.signal[0] not in new.subjects):
        return None
    with attempt.lock:
        history.count_as(old.base, in_place_of=new.base)
        return history.reach([old.base], old.suffix)


async def _take_signal(
    attempt: Attempt, awaited: AwaitedSignal, wanted: Any, until: int | None, is_async: bool
) -> tuple[StoredSignal | None, int]:
    """With the id of the last that it looked at. It has seen all up to `attempt.now`."""

    def answers(it: StoredSignal) -> bool:
        is_for_it = it.name in awaited.names and it.wait_id in (None, awaited.wait_id)
        if not is_for_it or it.sent_at > (until or NEVER):
            return False
        return not awaited.has_match or _contains(
            _data(attempt, attempt.decrypted(it.data)), wanted
        )

    has_more = True
    while True:
        with attempt.lock:
            if found := next(filter(answers, attempt.signals.values()), None):
                del attempt.signals[found.id]
            if found or not has_more:
                return found, attempt.last_signal
        answer = await attempt.call(is_async, read=(RowsOf.SIGNALS, attempt.last_signal))
        with attempt.lock:  # another task may have read the same ones meanwhile
            attempt.signals |= {it.id: it for it in answer.signals if it.id > attempt.last_signal}
            attempt.last_signal = max([attempt.last_signal, *(it.id for it in answer.signals)])
        has_more = answer.has_more


async def _end_wait(
    attempt: Attempt, operation: Operation, entry: Entry, found: StoredSignal | None
) -> Signal:
    entry, data = replace(entry, stage=Stage.DONE), attempt.decrypted(found.data) if found else None
    if found:
        entry.signal = found.name, found.sent_at
    else:
        entry.error = saved_error(WaitTimeout(f"nothing answered {entry.name} in time"), ())
    await attempt.save(operation, entry, data, used_signal=found and found.id)
    return _answer(attempt, entry, data)


def _answer(attempt: Attempt, entry: Entry, data: bytes | None) -> Signal:
    if entry.error:
        raise rebuilt_error(entry.error)
    name, sent_at = entry.signal or ("", 0)
    return Signal(name, _data(attempt, data), from_stored(sent_at))


def _data(attempt: Attempt, stored: bytes | None) -> Any:
    with attempt.ending_if_unreadable():
        return decode(stored, object, "a signal's data")


def _contains(data: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict) and isinstance(data, dict):
        return all(key in data and _contains(data[key], part) for key, part in wanted.items())
    return bool(data == wanted) and isinstance(data, bool) is isinstance(wanted, bool)


def _as_json(match: object) -> Any:
    try:
        return json.decode(encode(match))
    except Mismatch as mismatch:
        raise OptionError(f"match{mismatch.path} {mismatch}") from None
