"""What follows for a job's output when the job changes."""

from collections.abc import Sequence

from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import LIVE, State
from queuety.model.steps.flags import HAS_OUTPUT
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.output import output_rows, removal
from queuety.store.output.chunks import ChunkWriter
from queuety.store.output.output_rows import LockedOutput


def on_changes(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    if theirs := [it for it in changes if it.job.step_flags and it.job.has(HAS_OUTPUT)]:
        _prepare_to_run_again(tx, [it for it in theirs if _will_run_again(it)])
        removal.remove(tx, [it.job.id for it in theirs if it.state is State.DELETED])
        tx.wakes_readers |= any(it.state not in LIVE for it in theirs)
    return ()


def _will_run_again(change: Change) -> bool:
    return change.state in LIVE and change.job.state in (State.RUNNING, State.BURIED)


def _prepare_to_run_again(tx: Transaction, changes: Sequence[Change]) -> None:
    """Discard now, while few chunks of other jobs have come behind theirs.

    Any that another transaction is in the way of is left until its next attempt begins.
    """
    outputs, chunks = output_rows.lock(tx, [it.job for it in changes]), ChunkWriter(tx)
    restarting = {it.job.id for it in changes if it.steps and it.steps.new_payload}
    if restarting - outputs.keys():
        raise Busy
    changed = [it for it in outputs.values() if it.state.open_sources or it.job.id in restarting]
    for job_id in restarting:
        _restart(chunks, outputs[job_id])
    chunks.discard_sources((it, it.state.open_sources) for it in changed)
    chunks.flush()
    output_rows.save(tx, changed)


def _restart(chunks: ChunkWriter, output: LockedOutput) -> None:
    """All that it has emitted holds, and its limits count afresh."""
    output.state.open_sources, output.state.chunks, output.state.size = {}, 0, 0
    chunks.forget_old(output.stream)
