"""Starting, cancelling and waking what is composed of jobs."""

from queuety.model.batches import BatchRecord
from queuety.model.owners import Owner
from queuety.model.submission import NewBatch, NewRun, NewSignal, Submission
from queuety.store import batches, insertion, owned, tables, webhooks
from queuety.store.transaction import Transaction
from queuety.store.transitions import transition
from queuety.store.workflows import acting


def store(tx: Transaction, submission: Submission) -> list[int]:
    match new := submission.composition:
        case NewRun():
            return [acting.start(tx, new)]
        case NewSignal():
            return [new.run_id] if acting.signal(tx, new) else []
        case NewBatch():
            batch_id = batches.add(tx, new.terms, len(submission.jobs))
            for job in submission.jobs:
                job.owner_kind, job.owner_id = Owner.BATCH, batch_id
            insertion.insert(tx, submission)
            return [batch_id]
    return insertion.insert(tx, submission)


def cancel_batch(tx: Transaction, batch_id: int) -> BatchRecord:
    if batches.mark_cancelled(tx, batch_id):
        transition(tx, batches.sweep(tx, batch_id))
    return batches.get_batch(tx, batch_id)


def cancel_deliveries(tx: Transaction, webhook_id: int) -> bool:
    """Cancel some of a webhook's undelivered messages. Return whether that was all."""
    changes, is_whole = webhooks.cancellations(tx, webhook_id)
    transition(tx, changes)
    return is_whole


def wake_due(tx: Transaction) -> int:
    """Go on with some of the runs and batches whose time has come, and return how many."""
    due = set(owned.due(tx, tables.batches))
    for batch_id in (free := due - batches.lock(tx, due)):
        transition(tx, batches.sweep(tx, batch_id))
    return len(free) + acting.wake_due(tx)
