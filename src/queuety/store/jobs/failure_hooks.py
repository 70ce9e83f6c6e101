"""Queueing a burial's hooks in the burial's own transaction, so that no crash can lose them."""

from collections.abc import Sequence

from queuety.model.jobs.failure_hooks import CATCH_HOOK, FAILED_HOOK, BuriedJob, hook_job
from queuety.model.jobs.owners import INTERNAL
from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import State
from queuety.model.options import dispatched_options
from queuety.store.db.transaction import Transaction
from queuety.store.jobs.insert_and_delete import insert_rows
from queuety.store.reports.job_records import for_hooks


def queue_hooks(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    wanted = [
        (change, change.fault, handlers)
        for change in changes
        if change.fault and change.state is State.BURIED and (handlers := _hooks_of(change))
    ]
    if not wanted:
        return ()
    records, hooks = for_hooks(tx, [change.job.id for change, _, _ in wanted]), []
    for change, fault, handlers in wanted:
        job, options = change.job, dispatched_options(change.job.options)
        burial = BuriedJob(records[job.id], fault, options.catch, job.owner_kind)
        hooks += [hook_job(handler, burial, options) for handler in handlers]
    ids = iter(insert_rows(tx, hooks))
    for change, _, handlers in wanted:
        change.hook_ids = [next(ids) for _ in handlers]
    return ()


def _hooks_of(burial: Change) -> list[str]:
    if burial.job.owner_kind in INTERNAL:
        return []
    has_catch = dispatched_options(burial.job.options).catch is not None
    return [FAILED_HOOK] * burial.has_hook + [CATCH_HOOK] * has_catch
