"""The builder that `dispatch` returns."""

import sys
from collections.abc import Generator, Mapping
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

from msgspec.structs import replace

from queuety.introspection.call_sites import is_in_a_call
from queuety.model.errors import OptionError
from queuety.model.jobs.backoff import BackoffLike
from queuety.model.jobs.states import Priority
from queuety.model.options import Options
from queuety.model.validators import Duration, Key
from queuety.submit.async_dispatch import send, send_in_background
from queuety.submit.finalizers import is_collecting, raise_in
from queuety.submit.job_handle import require_same_database
from queuety.submit.job_specs import JobId, PreparedJob, check_dispatch_options
from queuety.submit.process_exit import delay_sigterm, stop_delaying_sigterm, watch_process
from queuety.submit.sinks import Destination, Sink
from queuety.submit.unsent_jobs import UnsentJob, running_task


class PendingJob:
    """A job that is about to be dispatched.

    It is sent once: by `id()`, `await` or `using()`, or as a bare statement ends, all of which
    raise if it cannot be stored. Otherwise it is sent when its last reference goes or at the next
    queuety call, and if that fails it is kept and tried again.
    """

    __slots__ = ("__weakref__", "_calls_left", "_unsent_job")

    def __init__(
        self,
        job: PreparedJob,
        sink: Sink,
        options: Options,
        chained_calls: int | None = None,
    ) -> None:
        """`chained_calls` is how many options a bare statement sets, if this is made by one."""
        self._unsent_job = unsent = UnsentJob(job, sink)
        unsent.options = options
        self._calls_left = chained_calls
        if watch_process(unsent.process) and chained_calls is None:
            delay_sigterm()  # a pool may end this process while the job is still unsent

    def on_queue(self, name: str) -> Self:
        """Put the job on this queue."""
        return self._set(queue=name)

    def with_priority(self, priority: Priority | int | str) -> Self:
        """Within a queue, jobs of a higher priority start first."""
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
        """Wait between attempts by this strategy, duration or list of durations."""
        return self._set(backoff=strategy)

    def backoff_jitter(self, share: float) -> Self:
        """Make each wait between attempts longer or shorter by up to this share of it."""
        return self._set(backoff_jitter=share)

    def max_spend(self, units: float | Decimal) -> Self:
        """Start no further step or child once the job has spent more than this."""
        return self._set(max_spend=units)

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

    def unique_for(self, duration: Duration) -> Self:
        """Be unique, and keep the key for this long even if the job ends sooner."""
        return self._set(unique_for=duration)

    def fair_key(self, key: Key) -> Self:
        """Take turns with the jobs of other keys."""
        return self._set(fair_key=key)

    def fair_weight(self, weight: float) -> Self:
        """Get this many turns for each one of a key whose weight is 1."""
        return self._set(fair_weight=weight)

    def sequence(self, name: Key) -> Self:
        """Start only when every job that was dispatched earlier with this name has ended."""
        return self._set(sequence=name)

    def sequence_on_failure(self, action: Literal["block", "continue"]) -> Self:
        """Say whether the rest of the sequence waits if this job is buried."""
        return self._set(sequence_on_failure=action)

    def debounce(
        self, duration: Duration, key: Key | None = None, max_wait: Duration | None = None
    ) -> Self:
        """Start this long after the last dispatch with the same key, and with its payload."""
        return self._set(debounce=duration, debounce_key=key, debounce_max_wait=max_wait)

    def debounce_key(self, key: Key) -> Self:
        """Debounce by this key, and not by the payload."""
        return self._set(debounce_key=key)

    def debounce_max_wait(self, duration: Duration) -> Self:
        """Start this long after the first dispatch at the latest, however many follow it."""
        return self._set(debounce_max_wait=duration)

    def expires(self, when: Duration | datetime) -> Self:
        """Start no attempt after this time, or this long after the job is first due."""
        return self._set(expires=when)

    def metadata(self, values: Mapping[str, object]) -> Self:
        """Keep this small dict with the job, which reads it as `current_job().metadata`."""
        return self._set(metadata=values)

    def after(self, *ids: JobId) -> Self:
        """Start only when all of these have completed."""
        self._unsent_job.require_open()
        # In a coroutine, asking another for its id would block the loop.
        unsent = [it for it in ids if isinstance(it, PendingJob) and it is not self]
        unsent = unsent if running_task() else []
        for each in unsent:
            each._require_in(self._sink)
            send_in_background([each._unsent_job])
        self._unsent_job.parents += [each._unsent_job for each in unsent]
        known = [each for each in ids if each not in unsent]
        return self._set(after=[*self._unsent_job.options.after, *known])

    def using(self, connection: object) -> int:
        """Send now, inside the transaction that is open on `connection`, and return the id."""
        self._unsent_job.require_open()
        if connection is None:
            raise OptionError("using() takes a database connection, not None")
        return self._unsent_job.send(connection)

    def id(self) -> int:
        """Send now, unless already sent, and return the job's id."""
        return self._unsent_job.send()

    def __await__(self) -> Generator[Any, None, int]:
        """`id()`, without blocking the event loop."""
        return send(self._unsent_job).__await__()

    def discard(self) -> None:
        """Never send this job."""
        self._unsent_job.discard()

    @property
    def _sink(self) -> Sink:
        return self._unsent_job.sink

    def _require_in(self, destination: Destination) -> None:
        name = self._unsent_job.job.handler
        require_same_database(self._sink, destination, f"after: the job {name}", "its id()")

    def _set(self, replacing: str = "", **options: object) -> Self:
        unsent = self._unsent_job
        unsent.require_open()
        checked = check_dispatch_options(options, unsent.sink)
        unsent.require_open()  # a job given as its own `after` has just been sent
        earlier = replace(unsent.options, **{replacing: None}) if replacing else unsent.options
        unsent.options = checked.over(earlier)
        unsent.armed = True
        if calls_left := self._calls_left:
            self._calls_left = calls_left - 1
            if calls_left == 1 and not is_collecting():  # or Python would ignore the error
                unsent.send()
        return self

    if not TYPE_CHECKING:  # or type checkers would accept any misspelt method

        def __getattribute__(self, name: str) -> Any:
            # From here until the option is set, anything may raise: the name, an argument or the
            # value. If it does, the job stays disarmed and is not sent half configured.
            is_option = name[:1] != "_" and name not in ("id", "discard")
            if is_option and (hasattr(PendingJob, name) or not is_in_a_call(sys._getframe(1))):
                object.__getattribute__(self, "_unsent_job").armed = False
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        unsent = self._unsent_job
        if hasattr(sys, "ps1") and unsent.armed:
            unsent.send_or_keep()  # the prompt keeps what it shows as `_`, perhaps for hours
        state = "not sent" if unsent.id is None else f"job {unsent.id}"
        return f"<PendingJob {unsent.job.handler}: {state}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a PendingJob cannot be copied; pass its .id() instead")

    def __del__(self) -> None:
        try:
            if unsent := getattr(self, "_unsent_job", None):  # or making it was interrupted
                unsent.abandon()
                stop_delaying_sigterm()
        except BaseException as interrupt:
            if (dropped_in := sys._getframe().f_back) is None:
                raise
            raise_in(dropped_in, interrupt)
