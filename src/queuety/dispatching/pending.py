"""The builder that `dispatch` returns."""

import sys
from collections.abc import Generator
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn, Self

from queuety.dispatching.awaiting import send, send_apart
from queuety.dispatching.drafts import Draft, running_task
from queuety.dispatching.exits import delay_sigterm, stop_delaying_sigterm, watch_process
from queuety.dispatching.finalizers import is_collecting, raise_in
from queuety.dispatching.sinks import Sink
from queuety.dispatching.specs import JobId, PreparedJob, check_dispatch_options
from queuety.dispatching.statements import is_in_a_call
from queuety.model.backoff import BackoffLike
from queuety.model.errors import OptionError
from queuety.model.statuses import Priority
from queuety.model.values import Duration, Key


class PendingJob:
    """A job that is about to be dispatched.

    It is sent once: by `id()`, `await` or `using()`, or as a bare statement ends, all of which
    raise if it cannot be stored. Otherwise it is sent when its last reference goes or at the next
    queuety call, and if that fails it is kept and tried again.
    """

    __slots__ = ("__weakref__", "_calls_left", "_draft")

    def __init__(
        self,
        job: PreparedJob,
        sink: Sink,
        options: dict[str, Any],
        chained_calls: int | None = None,
    ) -> None:
        """`chained_calls` is how many options a bare statement sets, if this is made by one."""
        self._draft = draft = Draft(job, sink)
        draft.options = options
        self._calls_left = chained_calls
        if watch_process(draft.process) and chained_calls is None:
            delay_sigterm()  # a pool may end this process while it still holds the job

    def on_queue(self, name: str) -> Self:
        return self._set(queue=name)

    def with_priority(self, priority: Priority | int | str) -> Self:
        return self._set(priority=priority)

    def delay(self, duration: Duration) -> Self:
        """Do not start until this long from now."""
        return self._set(delay=duration, replacing="at")

    def at(self, when: datetime) -> Self:
        """Do not start before this time, which must have a time zone."""
        return self._set(at=when, replacing="delay")

    def max_attempts(self, attempts: int) -> Self:
        """Run at most this many times, the first included."""
        return self._set(max_attempts=attempts)

    def backoff(self, strategy: BackoffLike) -> Self:
        return self._set(backoff=strategy)

    def timeout(self, duration: Duration) -> Self:
        """Stop an attempt that takes longer than this. 0 means no limit."""
        return self._set(timeout=duration)

    def rate_limit(self, max: int, window: Duration, key: Key | None = None) -> Self:
        """At most `max` starts in any `window`, counted by handler, or by `key` across handlers."""
        return self._set(rate_limit=(max, window, key))

    def concurrency_group(self, name: Key, limit: int | None = None) -> Self:
        """Start only while fewer than `limit` jobs of this group are processing."""
        return self._set(concurrency_group=name, concurrency_limit=limit)

    def cost_units(self, units: int) -> Self:
        """Count as this much against the budgets of its queue and its group."""
        return self._set(cost_units=units)

    def unique(self, key: str | None = None, while_processing: bool = True) -> Self:
        """Add nothing while a unique job with this handler and payload, or key, is live."""
        unique = True if key is None else key
        return self._set(unique=unique, unique_while_processing=while_processing)

    def after(self, *ids: JobId) -> Self:
        """Start only when all of these have completed."""
        self._draft.require_open()
        # In a coroutine, asking another for its id would block the loop.
        unsent = [it for it in ids if isinstance(it, PendingJob) and it is not self]
        unsent = unsent if running_task() else []
        for each in unsent:
            send_apart([each._draft])
        self._draft.parents += [each._draft for each in unsent]
        known = [each for each in ids if each not in unsent]
        return self._set(after=[*self._draft.options.get("after", ()), *known])

    def using(self, connection: object) -> int:
        """Send now, inside the transaction that is open on `connection`, and return the id."""
        self._draft.require_open()
        if connection is None:
            raise OptionError("using() takes a database connection, not None")
        return self._draft.send(connection)

    def id(self) -> int:
        """Send now, unless already sent, and return the job's id."""
        return self._draft.send()

    def __await__(self) -> Generator[Any, None, int]:
        """`id()`, without blocking the event loop."""
        return send(self._draft).__await__()

    def discard(self) -> None:
        """Never send this job."""
        self._draft.discard()

    def _set(self, replacing: str = "", **options: object) -> Self:
        draft = self._draft
        draft.require_open()
        checked = check_dispatch_options(options, draft.sink)
        draft.require_open()  # a job given as its own `after` has just been sent
        draft.options.pop(replacing, None)
        draft.options |= checked
        draft.armed = True
        if calls_left := self._calls_left:
            self._calls_left = calls_left - 1
            if calls_left == 1 and not is_collecting():  # or Python would ignore the error
                draft.send()
        return self

    if not TYPE_CHECKING:  # or type checkers would accept any misspelt method

        def __getattribute__(self, name: str) -> Any:
            # From here until the option is set, anything may raise: the name, an argument or the
            # value. If it does, the job stays disarmed and is not sent half configured.
            is_option = name[:1] != "_" and name not in ("id", "discard")
            if is_option and (hasattr(PendingJob, name) or not is_in_a_call(sys._getframe(1))):
                object.__getattribute__(self, "_draft").armed = False
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        draft = self._draft
        if hasattr(sys, "ps1") and draft.armed:
            draft.send_or_keep()  # the prompt keeps what it shows as `_`, perhaps for hours
        state = "not sent" if draft.id is None else f"job {draft.id}"
        return f"<PendingJob {draft.job.handler}: {state}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a PendingJob cannot be copied; pass its .id() instead")

    def __del__(self) -> None:
        try:
            if draft := getattr(self, "_draft", None):  # or making it was interrupted
                draft.abandon()
                stop_delaying_sigterm()
        except BaseException as interrupt:
            if (dropped_in := sys._getframe().f_back) is None:
                raise
            raise_in(dropped_in, interrupt)
