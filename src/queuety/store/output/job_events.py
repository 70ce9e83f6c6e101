"""What follows for a job's output when the job changes."""

from collections.abc import Sequence

from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import LIVE, State
from queuety.model.steps.flags import HAS_OUTPUT
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.output import output_rows, removal
from queuety.store.output.chunks import ChunkWriter


def on_changes(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    if theirs := [it for it in changes if it.job.step_flags and it.job.has(HAS_OUTPUT)]:
        _restart(tx, [it for it in theirs if it.steps and it.steps.new_payload])
        removal.remove(tx, [it.job.id for it in theirs if it.state is State.DELETED])
        tx.wakes_readers |= any(it.state not in LIVE for it in theirs)
    return ()


def _restart(tx: Transaction, changes: Sequence[Change]) -> None:
    """All that it has emitted holds, and its limits count afresh."""
    outputs = output_rows.lock(tx, [it.job for it in changes])
    if len(outputs) < len(changes):
        raise Busy
    for output in outputs.values():
        state = output.state
        state.open_sources, state.unsaved_spends, state.chunks, state.size = {}, {}, 0, 0
        ChunkWriter(tx).forget_old(output)
    output_rows.save(tx, outputs.values())
