"""Calling a step: running it and saving its result, or returning the one that was saved."""

import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from msgspec.structs import replace

from queuety.durable import matching
from queuety.durable.attempt import Attempt
from queuety.durable.fingerprints import Fingerprints, argument_with_new_object
from queuety.durable.modes import as_raised, blocking, let_tasks_run, run_sync, wait_for
from queuety.durable.output.budget import require_budget_for
from queuety.durable.running import new_future
from queuety.durable.saved_errors import rebuilt_error, saved_error
from queuety.durable.step_definition import (
    StepDefinition,
    StepKeywords,
    defined_functions,
    defined_names,
)
from queuety.durable.transactions import queues_database, transaction
from queuety.model.control_flow import BuryJob, DeferJob, RetryJob
from queuety.model.current_job import (
    StepContext,
    in_step_context,
    is_on_unknown_thread,
    require_known_thread,
    step_context,
)
from queuety.model.errors import (
    DatabaseError,
    DispatchError,
    PayloadError,
    ReplayError,
    TimeoutException,
    UnknownField,
)
from queuety.model.hashing import hex_digest
from queuety.model.jobs.backoff import wait_after
from queuety.model.jobs.faults import Fault, errors_in
from queuety.model.steps.entries import Entry, Kind, Stage
from queuety.model.steps.store_calls import StoreCall
from queuety.model.steps.waits import JobWait
from queuety.model.times import micros
from queuety.submit.sinks import interceptor

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_NEVER_SAVED = (TimeoutException, RetryJob, DeferJob)


class TakesConnection(Protocol[P, R]):
    def __call__(self, connection: Any, *args: P.args, **kwargs: P.kwargs) -> R: ...


class MakesTransactionalStep(Protocol):
    @overload
    def __call__(self, function: TakesConnection[P, R], /) -> Callable[P, R]: ...
    @overload
    def __call__(self, function: F, /) -> F: ...


@overload
def step(function: F, /) -> F: ...
@overload
def step(
    *, transaction: Literal[True], **options: Unpack[StepKeywords]
) -> MakesTransactionalStep: ...
@overload
def step(*, transaction: bool = False, **options: Unpack[StepKeywords]) -> Callable[[F], F]: ...
def step(function: Any = None, /, **options: Any) -> Any:
    """Save this function's result when a job calls it, and return that when the job runs again.

    `key` is a function of its arguments, for steps that run concurrently. `max_attempts` and
    `backoff` retry it before the job sees its error. With `transaction`, its writes to the queue's
    database are committed together with its result.
    """
    if function is None:
        return functools.partial(step, **options)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(step(function.__func__, **options))
    definition = StepDefinition(function, options)

    def call(*args: Any, **kwargs: Any) -> Any:
        if definition.is_async:
            return call_async(*args, **kwargs)
        if _saves_steps(context := step_context(), definition):
            return run_sync(_StepCall(definition, cast(StepContext, context), args, kwargs).run())
        if definition.has_transaction:
            return run_sync(_plainly_in_a_transaction(definition, context, args, kwargs))
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if _saves_steps(context := step_context(), definition):
            return await _StepCall(definition, cast(StepContext, context), args, kwargs).run()
        if definition.has_transaction:
            return await _plainly_in_a_transaction(definition, context, args, kwargs)
        return await function(*args, **kwargs)

    return functools.wraps(function)(call_async if definition.is_coroutine_function else call)


def _saves_steps(context: StepContext | None, step: StepDefinition) -> bool:
    require_known_thread(f"the step {step.name}")
    return context is not None and context.plain_in is None


async def _plainly_in_a_transaction(
    step: StepDefinition,
    context: StepContext | None,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Any:
    async def call(connection: object) -> Any:
        returned = step.call(args, kwargs, connection)
        return await returned if step.is_async else returned

    if step.takes_connection and not step.needs_connection(args, kwargs):
        return await call(None)
    if step.takes_connection and context and context.connection is not None:
        return await call(context.connection)
    async with transaction(step.name, step.takes_connection, step.is_async) as connection:
        return await call(connection if step.takes_connection else None)


class _StepCall:
    def __init__(
        self,
        step: StepDefinition,
        context: StepContext,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> None:
        self._step = step
        self._context = context
        self._attempt = cast(Attempt, context.steps)
        self._args, self._kwargs = args, kwargs

    async def run(self) -> Any:
        step, attempt = self._step, self._attempt
        self._operation = await attempt.begin(self._context, step.name, step.is_async)
        arguments = step.arguments_of(self._args, self._kwargs)
        key, self._prints = step.key_of(arguments), Fingerprints(arguments)
        if key is None:
            self._require_same_objects()
            return await self._run_as(attempt.next_suffix(step.name))
        name = f"{step.name}[{key}]"
        while True:
            with attempt.lock:
                if not (same_step := attempt.running.keyed_steps.get(name)):
                    attempt.running.keyed_steps[name] = new_future()
                    break
            await wait_for(same_step, step.is_async)
        try:
            return await self._run_as(attempt.history.suffix_for_key(step.name, key))
        except Exception as error:
            if not isinstance(errors_in(error)[0], _NEVER_SAVED):
                attempt.history.note_failure_of_key(step.name, key)
            raise
        finally:
            attempt.running.keyed_steps.pop(name).set_result(None)

    def _require_same_objects(self) -> None:
        """Calls with different objects could have their results mixed up by a replay."""
        name, unknown = self._step.name, self._prints.unknown
        first = self._attempt.first_unknowns.setdefault(name, unknown) if unknown else unknown
        if first is not unknown and (argument := argument_with_new_object(first, unknown)):
            raise DispatchError(
                f"the step {name} was called again with another object for {argument}, which has "
                "no fingerprint; pass the same object each time, make it inside the step, or give "
                "the step a key="
            )

    async def _run_as(self, suffix: str) -> Any:
        step, attempt, operation = self._step, self._attempt, self._operation
        arguments = self._prints.by_argument
        if not (saved := matching.reach(attempt, Kind.STEP, step.names, suffix)):
            if step.is_async and attempt.output.log.has_unpassed and not attempt.history.has_new:
                await let_tasks_run()  # so that other tasks finish replaying their output first
            new = Entry(Kind.STEP, step.name, suffix, arguments=arguments, module=step.module)
            entry = matching.begin_new(attempt, new, defined_names.__contains__)
        elif saved.entry.stage is Stage.DONE:
            return self._replay(saved.entry, saved.result)
        else:
            entry = replace(saved.entry, arguments=arguments, stage=Stage.DONE, error=None)
        step.result_hint()  # one that cannot be used must fail before the work is done
        while True:
            if (
                entry.until
                and not attempt.skips_sleeps
                and not await attempt.has_come(entry.until, step.is_async)
            ):
                await attempt.wait(operation, JobWait(entry.until, step=step.name))
            while step.has_transaction and (other := self._transaction_in_the_way()):
                await wait_for(other, step.is_async)
            with attempt.running_as(operation, step.has_transaction):
                await require_budget_for(attempt, operation)
                await attempt.confirm_claim(operation)
                try:
                    return await self._try_once(replace(entry, until=None))
                except Exception as error:
                    entry = await self._after_failure(
                        entry, error if step.is_async else as_raised(error)
                    )

    def _replay(self, entry: Entry, result: bytes | None) -> Any:
        step, attempt = self._step, self._attempt
        is_elsewhere = step.module and entry.module not in ("", step.module)
        if (
            is_elsewhere
            and entry.base == step.name
            and (entry.module, step.name) in defined_functions
        ):
            attempt.bury(
                ReplayError(
                    f"{entry.name} was saved by the step in {entry.module}, and is now the one in "
                    f"{step.module}; give the one that was added a name=, and retry the job"
                )
            )
        matching.require_same_arguments(attempt, entry, self._prints.by_argument)
        if not attempt.history.has_more:
            attempt.end_replay()
        if entry.error:
            (error := rebuilt_error(entry.error)).add_note(
                f"{entry.name} did not run: this error was saved because the job went on after it. "
                f"To run it again, fork the job from {entry.name}."
            )
            raise error
        return self._rebuilt(result, entry)

    def _transaction_in_the_way(self) -> Future[None] | None:
        shares_connection = self._step.is_async and not self._step.takes_connection
        running = self._attempt.running
        return running.end_of(running.transaction) if shares_connection else None

    async def _try_once(self, entry: Entry) -> Any:
        step, attempt, job = self._step, self._attempt, self._attempt.job
        identity = f"{job.id} {job.created_at} {attempt.history.restarts} {entry.name}"
        self._operation.step_id = step_id = hex_digest(identity.encode(), 16)
        attempt.output.discard_earlier_try(step_id)
        if step.has_transaction:
            with attempt.output.copying():
                await attempt.store_output(step.is_async)
                return await self._try_in_a_transaction(entry)
        value, stored = await self._result(entry, None)
        attempt.require_no_transaction(step.name, apart_from=self._operation)
        await attempt.save(self._operation, entry, stored)
        return value

    async def _try_in_a_transaction(self, entry: Entry) -> Any:
        step, attempt, has_run = self._step, self._attempt, False
        try:
            async with transaction(step.name, step.takes_connection, step.is_async) as connection:
                if interceptor() is None:
                    ask = functools.partial(queues_database().refuses_newer_rows, connection)
                    attempt.output.is_withholding |= await blocking(ask, step.is_async)
                    await self._confirm_claim_on(connection)
                value, stored = await self._result(entry, connection)
                has_run = True
                if interceptor() is None:
                    await self._save_on(connection, entry, stored)
        except Exception as error:
            if not has_run:
                raise
            # It may have been committed all the same, which only a replay can tell.
            failure = DatabaseError(f"the commit of {entry.name} failed: {Fault.of(error).message}")
            failure.__cause__ = error
            attempt.end(failure)
        if interceptor() is None:
            attempt.note_saved(entry, stored)
            await attempt.call(step.is_async, renews=True)
        else:  # a test's jobs are in a file of their own
            await attempt.save(self._operation, entry, stored)
        return value

    async def _confirm_claim_on(self, connection: object) -> None:
        """Another worker may have taken the job while this step waited for SQLite's lock."""
        attempt = self._attempt
        if attempt.must_confirm_claim and attempt.host.has_write_lock:
            await self._call_on(connection, StoreCall(attempt.job.id, attempt.job.claim))

    async def _save_on(self, connection: object, entry: Entry, stored: bytes) -> None:
        attempt, operation = self._attempt, self._operation
        attempt.require_uninterrupted()
        new = [attempt.checkpoint(entry, stored, operation.began)]
        call = attempt.call_to_save(operation, new, is_done=True, renews=True)
        call.output = [*attempt.output.copies]
        await self._call_on(connection, call)

    async def _call_on(self, connection: object, call: StoreCall) -> None:
        with self._attempt.ending_if_unsaved():
            await blocking(lambda: queues_database().save_on(connection, call), self._step.is_async)

    async def _result(self, entry: Entry, connection: object) -> tuple[Any, bytes]:
        """Run the step's own code. This fills in the entry's note."""
        step, attempt = self._step, self._attempt
        given = connection if step.takes_connection else None
        inside = replace(self._context, plain_in="a step", connection=given)
        inside.step_id = self._operation.step_id
        known = [] if is_on_unknown_thread() else attempt.running.step_contexts
        known.append(inside)
        try:
            with in_step_context(inside):
                returned = step.call(self._args, self._kwargs, given)
                value = await returned if step.is_async else returned
                await attempt.store_dispatches(step.is_async)
        finally:
            known.remove(inside)
        attempt.require_uninterrupted()
        try:
            stored, entry.note = step.encode(value, attempt.host.settings)
        except PayloadError as error:  # another attempt would only repeat the work
            attempt.bury(error)
        return self._rebuilt(stored, entry), stored

    def _rebuilt(self, stored: bytes | None, entry: Entry) -> Any:
        try:
            return self._step.decode(stored, entry.note)
        except UnknownField as error:
            self._attempt.end(error)
        except ReplayError as error:
            self._attempt.bury(error)

    async def _after_failure(self, entry: Entry, error: Exception) -> Entry:
        """Return the entry for its next try, or raise."""
        step, attempt, operation = self._step, self._attempt, self._operation
        if attempt.host.is_interrupted or any(
            isinstance(it, _NEVER_SAVED) for it in errors_in(error)
        ):
            raise error
        entry = replace(entry, tries=entry.tries + 1, until=None)
        if entry.tries >= step.max_attempts or isinstance(errors_in(error)[0], BuryJob):
            attempt.note_error(operation, entry, error)
            raise error
        pause = wait_after(entry.tries, step.backoff or attempt.host.settings.retry_backoff)
        entry.until = (await attempt.call(step.is_async)).now + micros(pause)
        shown = saved_error(error, attempt.host.secrets())
        await attempt.save(
            operation, replace(entry, stage=Stage.WAITING, error=shown), renews=False
        )
        return entry
