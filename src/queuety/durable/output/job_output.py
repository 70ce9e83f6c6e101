"""`emit`, `spend` and `save_artifact`, in a running job."""

import mimetypes
import threading
from collections.abc import Callable
from functools import partial

from queuety.durable.attempt import Attempt
from queuety.durable.modes import blocking, run_sync
from queuety.durable.output import budget
from queuety.durable.output.artifact_data import parts_of
from queuety.durable.output.write_log import WriteKind, digest_of
from queuety.durable.running import Operation
from queuety.durable.transactions import jobs_database
from queuety.model import validators
from queuety.model.current_job import ArtifactData, CurrentJob, Output, StepContext, step_context
from queuety.model.errors import ClaimLost, DispatchError, PayloadError
from queuety.model.output.new_artifacts import NewArtifact
from queuety.model.output.spending import amount
from queuety.model.output.writes import MOST_CHUNK_BYTES, MOST_CHUNKS, MOST_STREAM_BYTES
from queuety.model.validators import checked, optional
from queuety.payloads.results import encode_chunk
from queuety.submit.sinks import interceptor
from queuety.submit.unsent_jobs import running_task

# The bytes after which a job waits for the store, by whether that would block an event loop.
_MOST_UNCONFIRMED = {False: 1 << 20, True: 32 << 20}


class JobOutput(Output):
    def __init__(self, current: CurrentJob, attempt: Attempt) -> None:
        self._current, self._attempt = current, attempt

    def emit(self, value: object) -> None:
        attempt, step = self._attempt, self._step()
        plain = encode_chunk(value, MOST_CHUNK_BYTES)
        stored, writer = attempt.host.keyring.encrypt(plain), attempt.output

        def write() -> None:
            if writer.chunks >= MOST_CHUNKS or writer.size + len(stored) > MOST_STREAM_BYTES:
                raise PayloadError(
                    f"the value was refused, since a job may emit {MOST_CHUNKS:,} values and "
                    f"{MOST_STREAM_BYTES:,} bytes; save so much as an artifact"
                )
            writer.emit(step.step_id if step else None, stored)

        with attempt.lock:  # or a checkpoint could keep the chunk, but not the note of it
            self._unless_replayed(step, WriteKind.EMIT, plain, write)
        self._wait_if_far_ahead()

    def spend(self, units: object) -> None:
        attempt, step = self._attempt, self._step()
        exact = checked("spend's units", amount, units)
        was_over = not step and budget.overspending(attempt)
        with attempt.lock:
            write = partial(attempt.output.spend, exact)
            is_new = self._unless_replayed(step, WriteKind.SPEND, str(exact).encode(), write)
        # A loop that spends outside any step would never come to one at which to be stopped.
        if was_over and is_new and not attempt.is_closed:
            if attempt.history.has_any and not attempt.is_in_a_transaction:
                operation = Operation(StepContext(self._current), "spend", is_async=False)
                run_sync(attempt.save_pending_checkpoints(operation))
            budget.require_budget(attempt)
        self._wait_if_far_ahead()

    def save_artifact(self, name: str, data: ArtifactData, content_type: str | None) -> None:
        attempt, step = self._attempt, self._step()
        name = checked("an artifact's name", validators.name, name)
        kind = optional("content_type", validators.content_type, content_type)
        new = NewArtifact(attempt.job.id, attempt.job.claim, name, kind or _guessed_type(name))
        parts = parts_of(name, data, attempt.host.settings.max_artifact_bytes)
        # A test's jobs are in a file of their own.
        connection = step.connection if step and interceptor() is None else None

        def write() -> None:
            try:
                jobs_database().save_artifact(new, parts, connection, attempt.output.is_withholding)
            except ClaimLost as error:
                attempt.end(error)

        if attempt.host.has_ended:
            raise DispatchError(f"the artifact {name} was not saved, as its job has ended")
        self._unless_replayed(step, WriteKind.ARTIFACT, name.encode(), write)

    async def asave_artifact(self, name: str, data: ArtifactData, content_type: str | None) -> None:
        release = self._attempt.hold_waits()
        try:
            await blocking(lambda: self.save_artifact(name, data, content_type), is_async=True)
        finally:
            release()

    def _step(self) -> StepContext | None:
        """The one that this code is in. A thread that a library has started may not know."""
        context = step_context()
        if context is None or context.job is not self._current:
            return self._attempt.running_step
        return context if context.step_id else None

    def _unless_replayed(
        self, step: StepContext | None, kind: WriteKind, data: bytes, write: Callable[[], None]
    ) -> bool:
        """Return whether it was new. On a thread that has outlived its job, this does nothing."""
        attempt, log = self._attempt, self._attempt.output.log
        if attempt.host.has_ended:
            return False
        if step:
            write()
            return True
        attempt.go_on_unwinding()
        with attempt.lock:
            place, digest = attempt.history.place, digest_of(kind, data)
            if log.has_unpassed and self._is_past_replay(kind):
                log.forget_before(place)
            if log.passes_over(kind, place, digest):
                return False
        write()
        with attempt.lock:
            log.add(kind, place, digest)
        return True

    def _is_past_replay(self, kind: WriteKind) -> bool:
        """Another task may still be catching up, until the job has come to a new step."""
        attempt, caller = self._attempt, running_task() or threading.get_ident()
        is_in_order = kind is WriteKind.ARTIFACT or attempt.is_the_jobs_own(caller)
        return not attempt.history.has_more and (is_in_order or attempt.history.has_new)

    def _wait_if_far_ahead(self) -> None:
        """Unless the job itself may be what keeps the database from storing its writes."""
        attempt, writer = self._attempt, self._attempt.output
        if writer.unconfirmed > _MOST_UNCONFIRMED[bool(running_task())] and not (
            writer.is_copying or attempt.is_in_a_transaction or attempt.host.is_interrupted
        ):
            run_sync(attempt.call(is_async=False))


def _guessed_type(name: str) -> str:
    kind, compression = mimetypes.guess_type(name)
    return kind if kind and not compression else "application/octet-stream"
