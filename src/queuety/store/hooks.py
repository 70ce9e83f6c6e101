"""Queueing a burial's hooks in the burial's own transaction, so that no crash can lose them."""

from collections.abc import Sequence

from queuety.model.changes import Change
from queuety.model.hooks import CATCH_HOOK, FAILED_HOOK, Burial, hook_job
from queuety.model.options import dispatched_options
from queuety.model.owners import INTERNAL
from queuety.model.statuses import State
from queuety.store.records import with_notes
from queuety.store.rows import insert_rows
from queuety.store.transaction import Transaction


def queue_hooks(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    for change in changes:
        job, fault = change.job, change.fault
        if fault is None or change.state is not State.BURIED or job.owner_kind in INTERNAL:
            continue
        options = dispatched_options(job.options)
        wanted = {FAILED_HOOK: change.has_hook, CATCH_HOOK: options.catch is not None}
        if handlers := [handler for handler in wanted if wanted[handler]]:
            burial = Burial(with_notes(tx, job.id), fault, options.catch, job.owner_kind)
            hooks = [hook_job(each, burial, options.trace) for each in handlers]
            change.hook_ids = insert_rows(tx, hooks)
    return ()
