"""`spawn` and `gather`."""

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NoReturn, Protocol, TypeVar, Unpack, overload

from msgspec.structs import replace

from queuety.definitions.dispatch import Dispatchable
from queuety.durable import matching
from queuety.durable.attempt import Attempt, attempt_to_wait_in
from queuety.durable.child_jobs import ChildJob, dispatch_children, is_defined, short_name
from queuety.durable.fingerprints import Fingerprints
from queuety.durable.modes import blocking, run_sync
from queuety.durable.output.budget import require_budget_for
from queuety.durable.running import Operation
from queuety.durable.saved_errors import rebuilt_error, saved_error
from queuety.durable.transactions import jobs_database
from queuety.durable.waits import end_of, seconds_or_instant
from queuety.model import validators
from queuety.model.errors import JobError, OptionError, ResultError, WaitTimeout
from queuety.model.jobs.state_machine import explains_cancellation
from queuety.model.jobs.states import State
from queuety.model.steps.entries import Entry, Kind, Stage
from queuety.model.steps.store_calls import ChildEnding, RowsOf
from queuety.model.steps.waits import NEVER, Countdown, JobWait
from queuety.model.stored_json import decode
from queuety.model.validators import Duration, checked, optional
from queuety.submit.job_handle import JobHandle
from queuety.submit.job_specs import DispatchKeywords
from queuety.submit.sinks import current_sink

T = TypeVar("T")
R = TypeVar("R", covariant=True)

MOST_GATHERED = 100_000

_ORDER = "the order of its jobs"


class Returning(Protocol[R]):
    def handle(self) -> R: ...


AsyncJob = Returning[Coroutine[Any, Any, T]]
Gathered = Dispatchable | JobHandle[Any]


@overload
def spawn(
    job: AsyncJob[T],
    detached: bool = False,
    *,
    name: str | None = None,
    **options: Unpack[DispatchKeywords],
) -> JobHandle[T]: ...
@overload
def spawn(
    job: Returning[T],
    detached: bool = False,
    *,
    name: str | None = None,
    **options: Unpack[DispatchKeywords],
) -> JobHandle[T]: ...
@overload
def spawn(
    job: Mapping[str, Any],
    detached: bool = False,
    *,
    name: str | None = None,
    **options: Unpack[DispatchKeywords],
) -> JobHandle[Any]: ...
def spawn(
    job: Dispatchable, detached: bool = False, *, name: str | None = None, **options: Any
) -> JobHandle[Any]:
    """Dispatch a child job once, however often this job runs again.

    It is cancelled with this job, unless it is `detached`. The options are those of `enqueue`.
    """
    return run_sync(spawn_in(job, detached, name, options, is_async=False))


@overload
def gather(
    items: Iterable[AsyncJob[T] | JobHandle[T]],
    need: int | None = None,
    return_exceptions: Literal[False] = False,
    timeout: Duration | datetime | None = None,
    *,
    name: str | None = None,
) -> list[T]: ...
@overload
def gather(
    items: Iterable[Returning[T] | JobHandle[T]],
    need: int | None = None,
    return_exceptions: Literal[False] = False,
    timeout: Duration | datetime | None = None,
    *,
    name: str | None = None,
) -> list[T]: ...
@overload
def gather(
    items: Iterable[Gathered],
    need: int | None = None,
    return_exceptions: bool = False,
    timeout: Duration | datetime | None = None,
    *,
    name: str | None = None,
) -> list[Any]: ...
def gather(
    items: Iterable[Gathered],
    need: int | None = None,
    return_exceptions: bool = False,
    timeout: Duration | datetime | None = None,
    *,
    name: str | None = None,
) -> list[Any]:
    """Spawn these jobs, wait for them and for these handles, and return their results in order.

    With `need`, only so many that complete first. A child with no result raises `JobError`, or with
    `return_exceptions` is returned as one. The job holds no runner meanwhile.
    """
    return run_sync(gather_in(items, need, return_exceptions, timeout, name, is_async=False))


async def spawn_in(
    job: Dispatchable,
    detached: bool,
    name: str | None,
    options: Mapping[str, object],
    *,
    is_async: bool,
) -> JobHandle[Any]:
    context, attempt = attempt_to_wait_in("spawn")
    child, is_detached = ChildJob(job), checked("detached", validators.flag, detached)
    bases = _bases(Kind.SPAWN, name, child)
    operation = await attempt.begin(context, bases[0], is_async)
    arguments = Fingerprints({"its job": child.arguments}).by_argument
    with attempt.running_as(operation):
        suffix = attempt.next_suffix(bases[0])
        if saved := matching.reach(attempt, Kind.SPAWN, bases, suffix):
            matching.require_same_arguments(attempt, entry := saved.entry, arguments)
        else:
            new = Entry(Kind.SPAWN, bases[0], suffix, arguments=arguments)
            new = matching.begin_new(attempt, new, is_defined)
            entry = await dispatch_children(
                attempt,
                operation,
                [child],
                lambda ids: replace(new, job_ids=ids),
                is_detached=is_detached,
                options=options,
            )
        return JobHandle(entry.job_ids[0], current_sink(), child.rebuild)


async def gather_in(
    given: Iterable[Gathered],
    need: int | None,
    return_exceptions: bool,
    timeout: Duration | datetime | None,
    name: str | None,
    *,
    is_async: bool,
) -> list[Any]:
    context, attempt = attempt_to_wait_in("gather")
    items = _checked_items(given, attempt.job.id)
    need = len(items) if need is None else checked("need", validators.count, need)
    if need > len(items):
        raise OptionError(f"need is {need:,}, but gather was given only {len(items):,}")
    accepts_failures = checked("return_exceptions", validators.flag, return_exceptions)
    limit = optional("timeout", seconds_or_instant, timeout)
    bases = _bases(Kind.GATHER, name, next((it for it in items if isinstance(it, ChildJob)), None))
    operation = await attempt.begin(context, bases[0], is_async)
    return await _Gather(attempt, operation, items, need, accepts_failures, limit).run(bases)


def _bases(kind: Kind, name: str | None, first: ChildJob | None) -> list[str]:
    """Its name, and then those that it may have been saved under."""
    if name is not None or first is None:
        return [optional("name", validators.name, name) or kind.value]
    return [f"{kind}:{short_name(it)}" for it in first.names]


def _checked_items(given: object, own_id: int) -> list[ChildJob | JobHandle[Any]]:
    if not isinstance(given, Iterable) or isinstance(given, str | Mapping):
        raise OptionError(
            f"gather takes a list of jobs or handles, not a {type(given).__qualname__}"
        )
    items: list[ChildJob | JobHandle[Any]] = []
    for item in given:
        if len(items) == MOST_GATHERED:
            raise OptionError(f"gather takes at most {MOST_GATHERED:,} jobs")
        if isinstance(item, JobHandle):
            item._require_in(current_sink(), "gather")
            if item.id == own_id:
                raise OptionError(f"job {own_id} cannot gather itself")
        items.append(item if isinstance(item, JobHandle) else ChildJob(item))
    return items


class _Gather:
    def __init__(
        self,
        attempt: Attempt,
        operation: Operation,
        items: Sequence[ChildJob | JobHandle[Any]],
        need: int,
        accepts_failures: bool,
        timeout: float | datetime | None,
    ) -> None:
        self._attempt, self._operation = attempt, operation
        self._items = items
        self._need, self._accepts_failures, self._timeout = need, accepts_failures, timeout
        self._own = [at for at, it in enumerate(items) if isinstance(it, ChildJob)]

    async def run(self, bases: list[str]) -> list[Any]:
        attempt, operation = self._attempt, self._operation
        jobs = {short_name(it.names[0]): it for it in self._items if isinstance(it, ChildJob)}
        names = [*jobs]
        number = {name: at for at, name in enumerate(names)}  # which a renamed job keeps
        order = [number[short_name(it.names[0])] for it in self._items if isinstance(it, ChildJob)]
        described = [it.arguments if isinstance(it, ChildJob) else it for it in self._items]
        arguments = Fingerprints({"its jobs": described, _ORDER: order}).by_argument
        with attempt.running_as(operation):
            suffix = attempt.next_suffix(bases[0])
            if saved := matching.reach(attempt, Kind.GATHER, bases, suffix):
                entry = saved.entry
                fits = (len(entry.job_ids), entry.subjects) == (len(self._items), names)
                fits &= entry.arguments.get(_ORDER) == arguments[_ORDER]
                matching.require_same_arguments(attempt, entry, arguments, can_be_used=fits)
                known_as = [[*map(short_name, it.names)] for it in jobs.values()]
                matching.require_same_jobs(attempt, entry, known_as)
                if entry.stage is Stage.DONE:
                    return await self._results(entry)
                entry = await self._retry_children(entry) if entry.has_buried else entry
            else:
                entry = Entry(Kind.GATHER, bases[0], suffix, arguments=arguments, subjects=names)
                entry = matching.begin_new(attempt, entry, is_defined, self._similar(entry))
                entry.job_ids = [it.id if isinstance(it, JobHandle) else 0 for it in self._items]
                entry = await self._begin(entry, self._own)
            ended = await self._endings(entry)
            if done := await self._decide(entry, ended):
                return await self._results(done)
        return await self._wait(entry, ended)

    def _similar(self, new: Entry) -> Entry | None:
        """It is named after its first job, which a deploy may change. Tasks have no fixed order."""
        attempt, is_unnamed = self._attempt, new.base.startswith(f"{Kind.GATHER}:")
        is_in_order = is_unnamed and attempt.is_the_jobs_own(self._operation.caller)
        return attempt.history.overlapping(Kind.GATHER, new.subjects) if is_in_order else None

    async def _wait(self, entry: Entry, ended: dict[int, ChildEnding]) -> NoReturn:
        unended = [*dict.fromkeys(it for at, it in enumerate(entry.job_ids) if at not in ended)]
        repeats = len(self._items) - len(ended) - len(unended)  # one ending may count for several
        good = sum(it.has_result for it in ended.values())
        bearable = len(self._items) - (0 if self._accepts_failures else self._need)
        left = Countdown(
            completions=max(self._need - good - repeats, 1),
            failures=max(bearable + 1 - (len(ended) - good) - repeats, 1),
            endings=len(unended),
        )
        await self._attempt.wait(
            self._operation,
            JobWait(entry.until or NEVER, children=left),
            children=unended,
            buried_children=[it.job_id for it in ended.values() if it.state == State.BURIED],
        )

    async def _begin(self, entry: Entry, to_spawn: list[int]) -> Entry:
        attempt, operation = self._attempt, self._operation
        entry = replace(entry, stage=Stage.WAITING, has_buried=False)
        if self._timeout is not None:
            entry.until = end_of(self._timeout, (await attempt.call(operation.is_async)).now)

        def with_ids(ids: list[int]) -> Entry:
            new = dict(zip(to_spawn, ids, strict=True))
            return replace(entry, job_ids=[new.get(at, it) for at, it in enumerate(entry.job_ids)])

        if jobs := [it for at in to_spawn if isinstance(it := self._items[at], ChildJob)]:
            return await dispatch_children(attempt, operation, jobs, with_ids)
        await attempt.save(operation, entry)
        return entry

    async def _retry_children(self, entry: Entry) -> Entry:
        """Someone has retried the job that they had buried. One that cannot be is spawned anew."""
        ended = await self._endings(entry)
        failed = {at: it for at, it in ended.items() if not it.has_result}
        buried = [it.job_id for it in failed.values() if it.state == State.BURIED]
        await require_budget_for(self._attempt, self._operation)
        with self._attempt.ending_if_unsaved():  # not by the supervisor: it may wait for a lock
            await blocking(lambda: jobs_database().retry_all(buried), self._operation.is_async)
        lost = [at for at in self._own if at in failed and failed[at].state != State.BURIED]
        return await self._begin(entry, lost)

    async def _decide(self, entry: Entry, every: dict[int, ChildEnding]) -> Entry | None:
        """The entry that ends the wait, once it is saved. None if the wait goes on."""
        attempt, operation, until = self._attempt, self._operation, entry.until or NEVER
        has_time = attempt.now < until  # then none is late, even if the clock has been set back
        ended = {at: it for at, it in every.items() if has_time or it.ended_at <= until}
        in_turn = sorted(ended, key=lambda at: (ended[at].ended_at, ended[at].id))
        good = [at for at in in_turn if ended[at].has_result]
        bad = [at for at in in_turn if not ended[at].has_result]
        done = replace(entry, stage=Stage.DONE)
        if len(good) >= self._need or (self._accepts_failures and len(ended) == len(self._items)):
            done.answers = [(at, ended[at].id) for at in sorted([*good, *bad][: self._need])]
        elif len(bad) > len(self._items) - self._need and not self._accepts_failures:
            attempt.note_error(operation, done, error := _error_of(ended[bad[0]]))
            raise error
        elif not has_time:
            done.error = saved_error(WaitTimeout(f"{entry.name} did not end in time"), ())
        else:
            return None
        unneeded = [entry.job_ids[at] for at in self._own if at not in ended]
        await attempt.save(operation, done, to_cancel=unneeded)
        return done

    async def _endings(self, entry: Entry) -> dict[int, ChildEnding]:
        """By position."""
        attempt, is_async = self._attempt, self._operation.is_async
        ids = (await attempt.call(is_async, children=entry.job_ids)).ending_ids
        looked_at = attempt.now
        await self._load(ids.values())
        attempt.now = looked_at  # a child may have ended since, and in time
        return {
            at: attempt.child_endings[ids[it]] for at, it in enumerate(entry.job_ids) if it in ids
        }

    async def _load(self, ids: Iterable[int]) -> None:
        attempt = self._attempt
        missing = set(ids) - attempt.child_endings.keys()
        while missing:
            after = min(missing) - 1
            answer = await attempt.call(self._operation.is_async, read=(RowsOf.ENDINGS, after))
            attempt.child_endings |= {it.id: it for it in answer.endings}
            missing -= attempt.child_endings.keys()
            if missing and not answer.has_more:
                attempt.bury(ResultError("the result of a child job has been deleted with SQL"))

    async def _results(self, entry: Entry) -> list[Any]:
        if entry.error:
            raise rebuilt_error(entry.error)
        await self._load(it for _, it in entry.answers)
        endings = self._attempt.child_endings
        return [self._result(self._items[at], endings[it]) for at, it in entry.answers]

    def _result(self, item: ChildJob | JobHandle[Any], ending: ChildEnding) -> Any:
        if not ending.has_result:
            return _error_of(ending)
        rebuild: Callable[[Any], Any] = (
            item.rebuild if isinstance(item, ChildJob) else item._rebuild
        )
        with self._attempt.ending_if_unreadable():
            stored = self._attempt.decrypted(ending.result or b"null")
            return rebuild(decode(stored, object, f"the result of job {ending.job_id}"))


def _error_of(ending: ChildEnding) -> JobError:
    job_id, error = ending.job_id, ending.error or ""
    type_name, _, message = error.partition(": ")
    if ending.state == State.COMPLETED:
        return ResultError(error, job_id=job_id)
    if ending.state == State.BURIED and type_name.isidentifier():
        return JobError(message, type_name, job_id=job_id)
    what = {State.BURIED.value: "buried", State.CANCELLED.value: "cancelled"}.get(
        ending.state, "deleted"
    )
    return JobError(
        f"job {job_id} was {error if explains_cancellation(error) else what}", job_id=job_id
    )
