"""Cancelling batches and deliveries, and waking the batches, runs and parents that are due."""

from queuety.model.batches import BatchRecord
from queuety.model.jobs.state_machine import Change
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import cancellations
from queuety.store.jobs.transitions import transition
from queuety.store.owners import batches, owned_jobs, webhooks
from queuety.store.sql import tables
from queuety.store.steps import child_cancellations, children
from queuety.store.workflows import run_actions


def cancel_batch(tx: Transaction, batch_id: int) -> BatchRecord:
    if batches.mark_cancelled(tx, batch_id):
        transition(tx, batches.cancel_jobs(tx, batch_id))
    return batches.get_batch(tx, batch_id)


def cancel_deliveries(tx: Transaction, webhook_id: int) -> bool:
    """Cancel some of a webhook's undelivered messages. Return whether that was all."""
    changes, is_complete = webhooks.cancellations(tx, webhook_id)
    transition(tx, changes)
    return is_complete


def end_undeliverable(tx: Transaction) -> list[Change]:
    """Some of those whose webhook is disabled, or whose receiver has been failing for too long."""
    changes = [
        change
        for it in webhooks.every(tx)
        for change in (
            webhooks.undelivered_of_disabled(tx, it.id)
            if it.is_disabled
            else webhooks.overdue(tx, it.id)
        )
    ]
    transition(tx, changes)
    return changes


def wake_due(tx: Transaction) -> bool:
    """Go on with some owners, parents and cancellations that are due. False if none is free."""
    woken = _wake_batches(tx) + run_actions.wake_due(tx) + children.count_endings(tx)
    for resume in (cancellations.resume, child_cancellations.resume):
        while tx.quota.dependents > 0 and (changes := resume(tx)) is not None:
            transition(tx, changes)
            woken += 1
    return woken > 0 or tx.quota.dependents <= 0


def _wake_batches(tx: Transaction) -> int:
    due = owned_jobs.due(tx, tables.batches)
    busy = batches.lock(tx, due)
    for batch_id in due:
        if batch_id not in busy and tx.quota.owned_jobs > 0:
            transition(tx, batches.wake(tx, batch_id))
    return len(due) - len(busy)
