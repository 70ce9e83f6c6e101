"""`emit`, `spend` and `save_artifact`, in a running job."""

import mimetypes
from collections.abc import Callable

from queuety.durable.artifact_data import parts_of
from queuety.durable.attempt import Attempt
from queuety.durable.dispatch_log import Dispatch
from queuety.durable.modes import blocking, run_sync
from queuety.durable.transactions import jobs_database
from queuety.model import validators
from queuety.model.current_job import ArtifactData, CurrentJob, Output, StepContext, step_context
from queuety.model.errors import ClaimLost, DispatchError, PayloadError
from queuety.model.hashing import hex_digest
from queuety.model.output.new_artifacts import NewArtifact
from queuety.model.output.spending import amount, as_number
from queuety.model.output.writes import MOST_CHUNK_BYTES, MOST_CHUNKS, MOST_STREAM_BYTES
from queuety.model.validators import checked, optional
from queuety.payloads.results import encode_chunk
from queuety.submit.sinks import interceptor

_MOST_UNCONFIRMED = 1 << 20  # bytes, after which a job waits for the store


class JobOutput(Output):
    def __init__(self, current: CurrentJob, attempt: Attempt) -> None:
        self._current, self._attempt = current, attempt

    @property
    def spent(self) -> float:
        return as_number(self._attempt.output.spent)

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
            self._unless_replayed(step, "emit", plain, write)
        self._wait_if_far_ahead()

    def spend(self, units: object) -> None:
        attempt, step = self._attempt, self._step()
        exact, has_steps = checked("spend's units", amount, units), attempt.history.has_any
        # Such a job has no next step at which to be stopped.
        must_stop = not (step or has_steps) and attempt.is_over_budget

        def write() -> None:
            attempt.output.spend(exact, may_be_replayed=has_steps and not step)

        with attempt.lock:
            is_new = self._unless_replayed(step, "spend", str(exact).encode(), write)
        if is_new and must_stop and not attempt.is_closed:
            attempt.require_budget()
        self._wait_if_far_ahead()

    def save_artifact(self, name: str, data: ArtifactData, content_type: str | None) -> None:
        attempt, step = self._attempt, self._step()
        name = checked("an artifact's name", validators.name, name)
        kind = optional("content_type", validators.content_type, content_type)
        kind = kind or _guessed_type(name)
        parts = parts_of(name, data, attempt.host.settings.max_artifact_bytes)
        new = NewArtifact(attempt.job.id, attempt.job.claim, name, kind)
        # A test's jobs are in a file of their own.
        connection = step.connection if step and interceptor() is None else None

        def write() -> None:
            try:
                jobs_database().save_artifact(connection, new, parts)
            except ClaimLost as error:
                attempt.end(error)

        if attempt.host.has_ended:
            raise DispatchError(f"the artifact {name} was not saved, as its job has ended")
        # By its name alone, so that one with another name is never taken for it.
        self._unless_replayed(step, f"artifact {hex_digest(name.encode(), 8)}", b"", write)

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
        self, step: StepContext | None, kind: str, data: bytes, write: Callable[[], None]
    ) -> bool:
        """Return whether it was new. On a thread that has outlived its job, this does nothing."""
        attempt, written = self._attempt, []

        def send() -> list[int]:
            write()
            written.append(True)
            return []

        if attempt.host.has_ended:
            return False
        if step:
            send()
        else:
            attempt.go_on_unwinding()
            attempt.write_once(
                Dispatch(kind, "", 0, attempt.history.place, hex_digest(data, 6)), send
            )
        return bool(written)

    def _wait_if_far_ahead(self) -> None:
        """Unless the job itself may be what keeps the database from storing its writes."""
        attempt = self._attempt
        if attempt.output.unconfirmed > _MOST_UNCONFIRMED and not (
            attempt.output.is_holding or attempt.is_in_a_transaction or attempt.host.is_interrupted
        ):
            run_sync(attempt.call(is_async=False))


def _guessed_type(name: str) -> str:
    kind, compression = mimetypes.guess_type(name)
    return kind if kind and not compression else "application/octet-stream"
