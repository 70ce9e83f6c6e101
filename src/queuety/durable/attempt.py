"""One attempt's steps and waits: saving them, and ending the attempt from inside one."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from secrets import token_hex
from typing import Any, NoReturn, cast

from msgspec import json
from msgspec.structs import replace

from queuety.durable.dispatch_log import DispatchLog, dispatch_of
from queuety.durable.endings import Burial, Ending, GivenBack, Unwinding, Waiting
from queuety.durable.history import History
from queuety.durable.host import Host
from queuety.durable.modes import blocking, let_tasks_run, wait_for
from queuety.durable.output.write_log import WriteLog
from queuety.durable.output.writer import OutputWriter
from queuety.durable.running import Operation, Running, new_future
from queuety.durable.saved_errors import saved_error
from queuety.durable.step_errors import StepError
from queuety.model import framework
from queuety.model.control_flow import Unwind
from queuety.model.current_job import CurrentJob, StepContext, step_context
from queuety.model.errors import (
    ClaimLost,
    DatabaseError,
    DispatchError,
    UnreadableRow,
)
from queuety.model.jobs.owners import INTERNAL, OF_A_RUN
from queuety.model.jobs.submission import Submission
from queuety.model.steps.entries import Entry, Kind, Stage
from queuety.model.steps.flags import HAS_CHECKPOINTS, HAS_OUTPUT, HAS_SPENT
from queuety.model.steps.store_calls import (
    Checkpoint,
    ChildEnding,
    RowsOf,
    StoreAnswer,
    StoreCall,
    StoredSignal,
)
from queuety.model.steps.waits import JobWait, first_of
from queuety.model.stored_json import decode
from queuety.submit.async_dispatch import send_unsent_jobs_async
from queuety.submit.unsent_jobs import finish_dispatches, has_unstored_jobs, running_task

_FRESH_SECONDS = 0.1  # a step that starts this soon after an answer need not confirm its claim


class Attempt:
    def __init__(self, current: CurrentJob, host: Host) -> None:
        self.job = current._job
        self.host = host
        self.history = History()
        self.ending: Ending | None = None
        self.is_closed = self.is_eager = False
        self.now = 0  # by the database's clock, at its last answer
        self.lock = threading.RLock()
        self.running = Running()
        self.unwinding = Unwinding()
        self.output = OutputWriter(host.send_write, self.lock)
        self.errors: list[StepError] = []
        self.refused: Entry | None = None  # the step that did not match what was saved
        self.first_unknowns: dict[str, list[tuple[str, object]]] = {}  # arguments, by step
        self.signals: dict[int, StoredSignal] = {}  # that are unread, the oldest first
        self.last_signal = 0
        self.child_endings: dict[int, ChildEnding] = {}
        self._current = current
        self._dispatches = DispatchLog()
        self._logs: dict[Kind, DispatchLog | WriteLog] = {
            Kind.DISPATCHES: self._dispatches,
            Kind.WRITES: self.output.log,
        }
        self._unsaved: list[Checkpoint] = []  # the beginnings of waits
        self._unkept: list[int] = []  # the sources of chunks that those checkpoints will keep
        self._waits: dict[Operation, StoreCall] = {}
        self._thread = threading.get_ident()
        self._is_replaying = False
        self._held_progress: Callable[[], object] | None = None
        self._began = self._answered_at = time.monotonic()
        self._good_until, self._must_stop = math.inf, False

    # What the rest of Queuety asks

    @property
    def running_step(self) -> StepContext | None:
        return next(reversed(self.running.step_contexts), None)

    def go_on_unwinding(self) -> None:
        if self.ending is not None:
            self._unwind()

    def dispatch_once(self, submission: Submission, send: Callable[[], list[int]]) -> list[int]:
        if self.is_closed:
            return send()
        dispatch = dispatch_of(submission, self.history.place)
        with self.lock:
            if isinstance(self.ending, Waiting):  # it is too late to save its id with that wait
                raise Unwind
            can_be_held = submission.connection is None
            ids, unsent = self._dispatches.match(dispatch, send, can_be_held)
            release = self.hold_waits()
        try:
            for it, send_it in unsent:
                it.ids = send_it()
                with self.lock:
                    self._dispatches.add(it)
        finally:
            release()
        return dispatch.ids if ids is None else ids

    def hold_waits(self) -> Callable[[], None]:
        """Keep another task's wait from ending the attempt, until you call what it returns."""
        running, future = self.running, new_future()
        running.dispatches.add(future)

        def release() -> None:
            running.ended_count += 1
            running.dispatches.remove(future)
            future.set_result(None)

        return release

    def report_progress(self, report: Callable[[], object]) -> None:
        """A replay must not show progress that the job has left behind."""
        self._held_progress = report
        if not (self._is_replaying and self.history.has_more):
            self.end_replay()

    def end_replay(self) -> None:
        report, self._held_progress, self._is_replaying = self._held_progress, None, False
        if report:
            report()

    async def load(self, is_async: bool) -> None:
        """Read what earlier attempts have left."""
        if self.job.step_flags & HAS_CHECKPOINTS:
            await self._load_checkpoints(is_async)
        if self.job.step_flags & (HAS_OUTPUT | HAS_SPENT):
            await self.call(is_async, begins_attempt=True)

    async def finish_running_steps(self, is_async: bool) -> None:
        """Steps that are running beside a failed one are saved, so that they do not run again."""
        self.is_closed = True
        self.running.remove_those_of(threading.get_ident())
        while (ended := self.running.end_of_any_operation()) and not self.host.is_interrupted:
            await wait_for(ended, is_async)

    def close(self) -> None:
        if not self.host.is_interrupted:
            self.end_replay()
        self.is_closed = self.host.has_ended = True

    # What steps and waits do

    async def begin(self, context: StepContext, base: str, is_async: bool) -> Operation:
        self._require_going_on()
        if is_async:
            await send_unsent_jobs_async()
        await self.store_dispatches(is_async)
        self.require_no_transaction(base)
        return Operation(context, base, is_async)

    @contextmanager
    def running_as(self, operation: Operation, has_transaction: bool = False) -> Iterator[None]:
        running = self.running
        with self.lock:
            self._require_going_on()
            running.operations[operation] = None
            if has_transaction:
                running.transaction = operation
        try:
            yield
        finally:
            running.remove(operation)
            if not self.history.has_more:
                self.end_replay()

    async def store_dispatches(self, is_async: bool) -> None:
        if has_unstored_jobs():
            unstored = await blocking(
                lambda: finish_dispatches(self._current, self._began), is_async
            )
            if unstored and unstored.is_from_this_job:
                raise unstored.error

    def require_no_transaction(self, name: str, apart_from: Operation | None = None) -> None:
        """While other steps run, a lock on the queue's file may be theirs."""
        is_alone = {*self.running.operations} <= {apart_from}
        if _is_in_a_block() or (is_alone and self.host.has_write_lock):
            raise DispatchError(
                f"{name} cannot be saved inside a transaction that the job has open, whose "
                "rollback would undo work that is saved as done; call it outside that "
                "transaction. A step with transaction=True opens its own"
            )

    @property
    def is_in_a_transaction(self) -> bool:
        return _is_in_a_block() or self.host.has_write_lock

    @property
    def must_confirm_claim(self) -> bool:
        return time.monotonic() > min(self._good_until, self._answered_at + _FRESH_SECONDS)

    @property
    def skips_sleeps(self) -> bool:
        """An eager job does, until it restarts. Otherwise an endless loop would never return."""
        return self.is_eager and not self.history.restarts

    def is_the_jobs_own(self, caller: object) -> bool:
        """Whether this task or thread runs the job's function, rather than beside it."""
        return caller in (self.host.jobs_task, self._thread)

    def next_suffix(self, base: str) -> str:
        with self.lock:
            return self.history.next_suffix(base)

    async def has_come(self, stored_time: int, is_async: bool) -> bool:
        return stored_time <= self.now or stored_time <= (await self.call(is_async)).now

    async def confirm_claim(self, operation: Operation) -> None:
        """Make sure, before a step runs, that the job has not moved on elsewhere."""
        while self.must_confirm_claim:
            await self.call(operation.is_async)
        if self._must_stop:
            await self.save_pending_checkpoints(operation)
            self.end(GivenBack())
        self._require_going_on()

    async def save_pending_checkpoints(self, operation: Operation) -> None:
        """So that the next attempt does not repeat what this one has passed."""
        if (unsaved := self.call_to_save(operation, [])).checkpoints:
            await self.send(unsaved, operation.is_async)

    async def store_output(self, is_async: bool) -> None:
        """Call this before a checkpoint is saved on the runner's own connection."""
        if self.output.unconfirmed:
            await self.call(is_async)

    async def save(
        self, operation: Operation, entry: Entry, result: bytes | None = None, **more: Any
    ) -> None:
        more.setdefault("renews", True)
        new = [self.checkpoint(entry, result, operation.began)]
        call = self.call_to_save(operation, new, is_done=entry.stage is Stage.DONE, **more)
        await self.send(call, operation.is_async)
        self.note_saved(entry, result)

    def note_saved(self, entry: Entry, result: bytes | None = None) -> None:
        with self.lock:  # only a key can lead to the same step again
            self.history.add(entry, result if entry.suffix.startswith("[") else None)

    def save_with_the_next(self, operation: Operation, entry: Entry) -> None:
        with self.lock:
            self._unsaved.append(self.checkpoint(entry, None, operation.began))
            self.history.add(entry)

    def put_back(self, unsent: StoreCall) -> None:
        with self.lock:
            self._unsaved[:0] = unsent.checkpoints
            self._unkept += unsent.kept_sources

    def call_to_save(
        self, operation: Operation, new: list[Checkpoint], is_done: bool = False, **more: Any
    ) -> StoreCall:
        """The call includes all that has been waiting for the next checkpoint."""
        self.end_replay()
        with self.lock:
            is_wait = "wait" in more
            caught = [it for it in self.errors if is_wait or it.was_caught_before(operation)]
            self.errors = [it for it in self.errors if it not in caught] if caught else self.errors
            waits, self._unsaved = self._unsaved, []
            earlier = [
                *(
                    self.checkpoint(Entry(kind, suffix=token_hex(8)), it)
                    for kind, log in self._logs.items()
                    for it in log.take_unsaved()
                ),
                *(self.checkpoint(it.entry, None, it.failed.began, it.at) for it in caught),
            ]
            done = [operation.step_id] if is_done else []
            closed = self.output.close_sources([None, *done, *(it.failed.step_id for it in caught)])
            more["kept_sources"], self._unkept = self._unkept + closed, []
            more["output"] = [*self.output.withheld]
        more["renews"] = more.get("renews") or bool(waits)
        return StoreCall(self.job.id, self.job.claim, [*earlier, *waits, *new], **more)

    def checkpoint(
        self, entry: Entry, result: bytes | None, began: float = 0.0, ended: float = 0.0
    ) -> Checkpoint:
        encrypt, now = self.host.keyring.encrypt, time.monotonic()
        stored = encrypt(json.encode(entry))
        return Checkpoint(stored, result and encrypt(result), began or now, ended or now)

    def note_error(self, operation: Operation, entry: Entry, error: Exception) -> None:
        failed = replace(entry, stage=Stage.DONE, error=saved_error(error, self.host.secrets()))
        with self.lock:
            beside = [*self.running.operations]
            self.errors.append(StepError(failed, operation, beside, self.host.jobs_task))

    async def call(self, is_async: bool, **fields: Any) -> StoreAnswer:
        call = StoreCall(self.job.id, self.job.claim, output=[*self.output.withheld], **fields)
        return await self.send(call, is_async)

    async def send(self, call: StoreCall, is_async: bool) -> StoreAnswer:
        self.require_uninterrupted()
        written = self.output.written
        with self.ending_if_unsaved():
            answer = await self.host.call_store(call, is_async)
            if answer.is_lost:
                raise ClaimLost(f"job {self.job.id} is being stopped, or another worker has it")
            if answer.is_refused:
                raise DatabaseError("the database refuses to save this job's step or output")
        self.output.note_answer(answer, written)
        self.now, self._answered_at = answer.now, time.monotonic()
        self._good_until = math.inf if answer.good_until is None else answer.good_until
        self._must_stop |= answer.must_stop
        return answer

    async def wait(self, operation: Operation, wait: JobWait, **more: Any) -> NoReturn:
        """End the attempt, once the job's other tasks have nothing left to save."""
        self._waits[operation] = StoreCall(0, 0, wait=wait, **more)
        may_block = operation.is_async or not running_task()  # or it would block the others' loop
        try:
            if may_block:
                await self._let_others_finish(operation.is_async)
            if running_task():
                from queuety.definitions.invoke.event_loop import has_outlived_its_job

                if has_outlived_its_job():
                    raise Unwind
            with self.running_as(operation):
                with self.lock:
                    self.ending, asked = Waiting(), [*self._waits.values()]
                for dispatch in [*self.running.dispatches] if may_block else ():
                    await wait_for(dispatch, operation.is_async)
                call = self.call_to_save(
                    operation,
                    [],
                    wait=first_of([it.wait for it in asked if it.wait]),
                    children=[*{job: None for it in asked for job in it.children}],
                    buried_children=[job for it in asked for job in it.buried_children],
                    last_signal=min(
                        (it.last_signal for it in asked if it.wait and it.wait.signals), default=0
                    ),
                )
                await self.send(call, operation.is_async)
        finally:
            del self._waits[operation]
        self._unwind()

    def decrypted(self, stored: bytes) -> bytes:
        with self.ending_if_unreadable():
            return self.host.keyring.decrypt(stored)

    # Ending

    def end(self, ending: Ending) -> NoReturn:
        """The first ending is kept, except that a failure replaces a wait."""
        if self.ending is None or isinstance(self.ending, Waiting):
            self.ending = ending
        self._unwind()

    def bury(self, error: Exception) -> NoReturn:
        self.end(Burial(error))

    def require_uninterrupted(self) -> None:
        if self.host.is_interrupted:
            raise Unwind

    @contextmanager
    def ending_if_unsaved(self) -> Iterator[None]:
        """The job must not catch such an error, or it would take a path that a replay does not."""
        try:
            yield
        except (DatabaseError, ClaimLost) as error:
            self.end(error)

    @contextmanager
    def ending_if_unreadable(self) -> Iterator[None]:
        try:
            yield
        except UnreadableRow as error:
            self.end(error)

    async def _load_checkpoints(self, is_async: bool) -> None:
        self._is_replaying, after = True, 0
        while True:
            answer = await self.call(is_async, read=(RowsOf.CHECKPOINTS, after))
            for row in answer.checkpoints:
                with self.ending_if_unreadable():
                    self._load(self.decrypted(row.entry), row.result and self.decrypted(row.result))
                after = row.id
            if not answer.has_more:
                return

    def _load(self, stored: bytes, result: bytes | None) -> None:
        entry = decode(stored, Entry, "a saved step")
        if log := self._logs.get(entry.kind):
            log.load(entry.suffix, result or b"")
        else:
            self.history.load(entry, result)

    async def _let_others_finish(self, is_async: bool) -> None:
        while True:
            ended_before = self.running.ended_count
            if is_async:
                await let_tasks_run()
            await self.store_dispatches(is_async)
            dispatch = next(iter([*self.running.dispatches]), None)
            if ended := self.running.end_of_any_operation() or dispatch:
                await wait_for(ended, is_async)
            elif self.running.ended_count == ended_before:  # or its task may be about to go on
                return

    def _require_going_on(self) -> None:
        self.require_uninterrupted()
        self.go_on_unwinding()
        if self.is_closed:
            raise Unwind

    def _unwind(self) -> NoReturn:
        caller = running_task() or threading.get_ident()
        self.unwinding.unwind(caller, self.is_the_jobs_own(caller))


def _is_in_a_block() -> bool:
    """Such as an `atomic()` that the job has opened."""
    return any(each.is_in_a_jobs_block() for each in framework.installed)


def attempt_to_wait_in(what: str) -> tuple[StepContext, Attempt]:
    context = step_context()
    if context is None:
        raise DispatchError(f"{what} works only in a job that a worker or drain() is running")
    kind = context.job._job.owner_kind
    inside = (
        "a hook" if kind in INTERNAL else "a builder workflow's job" if kind in OF_A_RUN else None
    )
    if inside := context.plain_in or inside:
        raise DispatchError(f"{what} cannot be used inside {inside}; call it from a job's own code")
    return context, cast(Attempt, context.steps)
