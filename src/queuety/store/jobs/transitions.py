"""The one way in which a job ends, goes back to wait, or is revived, and all that follows."""

import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from sqlalchemy import case, func, null, update

from queuety.model.jobs.old_workers import suffixed_for
from queuety.model.jobs.state_machine import Change
from queuety.model.jobs.states import COMPLETED, LIVE, Resolution, State
from queuety.model.steps.flags import HAS_SAVED
from queuety.model.times import micros
from queuety.store.db.transaction import Busy, Transaction
from queuety.store.flow import job_events as flow_events
from queuety.store.flow import throttles
from queuety.store.jobs import cancellations, dependencies, ready, unique_keys, unique_successors
from queuety.store.jobs.failure_history import record_failures
from queuety.store.jobs.failure_hooks import queue_hooks
from queuety.store.jobs.insert_and_delete import remove_jobs
from queuety.store.limits import rate_events, wait_lists
from queuety.store.output import job_events as output_events
from queuety.store.owners import job_events, webhooks
from queuety.store.reports import metrics
from queuety.store.sql.expressions import Blob, OneOf, Param, hot, now
from queuety.store.sql.tables import has_flag, jobs
from queuety.store.steps import job_events as step_events

# Each sees a batch of changes once they are written, and returns any changes that they call for.
Consequence = Callable[[Transaction, Sequence[Change]], Sequence[Change]]

CONSEQUENCES: tuple[Consequence, ...] = (
    record_failures,
    unique_keys.release_keys,
    unique_successors.return_keys,
    unique_successors.unlink_from_buried,
    dependencies.release_dependents,
    cancellations.cancel_dependents,
    rate_events.record_failures,
    wait_lists.free_limits,
    flow_events.on_changes,
    throttles.record,
    step_events.on_changes,
    output_events.on_changes,
    queue_hooks,
    webhooks.queue_deliveries,
    webhooks.disable_after_410,
    metrics.count_endings,
    job_events.notify_owners,
)

# Each locks the rows that a consequence will write, and returns the jobs for which it could not.
LOCKS: tuple[Callable[[Transaction, Sequence[Change]], set[int]], ...] = (
    unique_keys.lock_keys,
    unique_successors.lock_predecessors,
    unique_successors.lock_successors,
    dependencies.lock_dependents,
    job_events.lock_owners,
)

_random = random.SystemRandom()  # so as not to disturb a seed that a job has set, under `drain()`

_listed = update(jobs).where(OneOf(jobs.c.id, "ids"))
_NO_CLAIM = [(name, null()) for name in ("worker_id", "claim", "stop_as")]

_completion = update(jobs).ordered_values(
    *_NO_CLAIM,
    ("state", State.COMPLETED.value),
    ("wait_list", null()),
    ("finished_at", now),
    ("result", Blob("result")),
    ("error", null()),
    ("unknown_since", null()),
)
_COMPLETE = hot(_completion.where(OneOf(jobs.c.id, "ids")))
_COMPLETE_ONE = hot(_completion.where(jobs.c.id == Param("id")))
_SET_ERROR = update(jobs).where(jobs.c.id == Param("id")).values(error=Param("error"))
_SET_OPTIONS = _listed.values(
    options=Blob("options"), handler=func.coalesce(Param("handler"), jobs.c.handler)
)
# Jitter, for any number of jobs in one statement. The factor spreads neighbouring ids evenly.
_JITTER_BUCKETS, _FACTOR = 10_007, 6185
_jitter = (
    (jobs.c.id % _JITTER_BUCKETS * _FACTOR + Param("offset")) % _JITTER_BUCKETS * Param("step")
)
_after_its_wait = now + Param("wait") + _jitter
_has_started = (jobs.c.attempts > Param("refund")) | has_flag(HAS_SAVED)
_MOVE = _listed.ordered_values(
    *_NO_CLAIM,
    *((name, Param(name)) for name in ready.StateColumns._fields),
    ("started_at", case((_has_started, jobs.c.started_at))),
    ("attempts", jobs.c.attempts - Param("refund")),
    ("available_at", func.coalesce(Param("until"), _after_its_wait, jobs.c.available_at)),
    ("finished_at", case((Param("ends") == 1, now))),
    ("error", func.coalesce(Param("error"), jobs.c.error)),
    ("unknown_since", case((Param("unknown") == 1, func.coalesce(jobs.c.unknown_since, now)))),
    ("max_attempts", func.coalesce(Param("max_attempts"), jobs.c.max_attempts)),
    ("limits", func.coalesce(Blob("limits"), jobs.c.limits)),
    ("runs_alone", func.coalesce(Param("runs_alone"), jobs.c.runs_alone)),
    ("resolved", func.coalesce(Param("resolved"), jobs.c.resolved)),
)


def try_transition(tx: Transaction, changes: Sequence[Change]) -> set[int]:
    """Apply changes to jobs that this transaction has locked. Return the jobs that must wait."""
    busy = {job_id for lock in LOCKS for job_id in lock(tx, changes)}
    _apply(tx, [change for change in changes if change.job.id not in busy] if busy else changes)
    return busy


def transition(tx: Transaction, changes: Sequence[Change]) -> None:
    """Apply them all, or none."""
    if try_transition(tx, changes):
        raise Busy


def cancel_waiting(tx: Transaction, parents: Mapping[int, int]) -> None:
    """Each of these jobs has that parent, which is cancelled already."""
    transition(tx, cancellations.of_new_dependents(tx, parents))


def _apply(tx: Transaction, changes: Sequence[Change]) -> None:
    while changes:
        _complete(tx, [change for change in changes if change.state is COMPLETED])
        _move(tx, [change for change in changes if change.state is not COMPLETED])
        changes = [next for consequence in CONSEQUENCES for next in consequence(tx, changes)]


def _complete(tx: Transaction, changes: Sequence[Change]) -> None:
    by_result: dict[bytes | None, list[int]] = defaultdict(list)
    for change in changes:
        by_result[change.result].append(change.job.id)
    if len(by_result) * tx.engine.rows_for_a_statement <= len(changes):
        tx.execute_many(_COMPLETE, ({"ids": ids, "result": it} for it, ids in by_result.items()))
    else:
        each = [{"id": change.job.id, "result": change.result} for change in changes]
        tx.engine.update_each(tx, _COMPLETE_ONE, each)
    dropped = [{"id": it.job.id, "error": it.error} for it in changes if it.error]
    tx.execute_many(_SET_ERROR, dropped)  # in place of a result that could not be stored


def _move(tx: Transaction, changes: Sequence[Change]) -> None:
    alike: dict[tuple[tuple[str, object], ...], list[int]] = defaultdict(list)
    for change in changes:
        if change.state is not State.DELETED:
            values = _new_values(change)
            if change.state is State.READY:
                job = change.job
                limits, options = change.limits or job.limits, change.options or job.options
                values |= ready.ready_columns(job.queue, limits, options)._asdict()
            alike[tuple(values.items())].append(change.job.id)
    moves = (
        dict(it, ids=ids, offset=_random.randrange(_JITTER_BUCKETS)) for it, ids in alike.items()
    )
    tx.execute_many(_MOVE, moves)
    _set_options(tx, [change for change in changes if change.options])
    tx.wakes_workers |= any(change.state in LIVE for change in changes)
    remove_jobs(tx, [change.job.id for change in changes if change.state is State.DELETED])


def _set_options(tx: Transaction, changes: Sequence[Change]) -> None:
    alike: dict[tuple[str, bytes | None], list[int]] = defaultdict(list)
    for change in changes:
        alike[change.job.handler, change.options].append(change.job.id)
    tx.execute_many(
        _SET_OPTIONS,
        (
            {"ids": ids, "handler": suffixed_for(handler, options), "options": options}
            for (handler, options), ids in alike.items()
        ),
    )


def _new_values(change: Change) -> dict[str, object]:
    spread = micros((change.wait or 0.0) * change.jitter)
    return {
        **dict.fromkeys(ready.StateColumns._fields),
        "state": change.state.value,
        "refund": int(change.refund),
        "wait": None if change.wait is None else micros(change.wait) - spread,
        "until": change.until,
        "step": 2 * spread // _JITTER_BUCKETS,
        "ends": int(change.state not in LIVE),
        "error": change.error,
        "unknown": int(change.unknown),
        "max_attempts": change.max_attempts,
        "limits": change.limits,
        "runs_alone": 1 if change.must_run_alone else None,
        "resolved": change.max_attempts and Resolution.FINAL.value,
    }
