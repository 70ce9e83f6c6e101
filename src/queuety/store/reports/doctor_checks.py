"""Looking for what is wrong. Unlike the dashboard's, these queries may read many jobs."""

from collections.abc import Iterator
from shlex import quote
from typing import NamedTuple

from sqlalchemy import func, or_, select

from queuety.model.errors import (
    DatabaseError,
    MissingKey,
    UnknownField,
    UnknownHandler,
    UnreadableRow,
)
from queuety.model.jobs.old_workers import SUFFIX
from queuety.model.jobs.owners import Owner
from queuety.model.jobs.states import State
from queuety.model.schedules.ticks import Cron
from queuety.model.text import plural, span
from queuety.model.times import MINUTE, SECOND, to_stored
from queuety.store import queues, repairs
from queuety.store.db.transaction import Transaction
from queuety.store.flow import fair_queues
from queuety.store.owners import batches, owned_jobs, schedule_rows, webhooks
from queuety.store.reports import flow_reports, metrics, queue_stats, worker_records
from queuety.store.reports.worker_records import FIRST_VERSION
from queuety.store.sql.expressions import Param
from queuety.store.sql.tables import (
    dependencies,
    has_known_state,
    in_state,
    job_handler,
    jobs,
    still_runs,
)
from queuety.store.workflows import run_records

_OLD_TRANSACTION_SECONDS = 60
_MOST_NAMED = 10
_UNKNOWN = f"{UnknownHandler.__name__}: "

_LEFT_FOR_ANOTHER_WORKER = (UnknownHandler, UnknownField, UnreadableRow, MissingKey)
_MOST_UNREADABLE = 50
_UPGRADE = "upgrade Queuety if a newer one wrote this, or repair the cause"
_IF_UNREADABLE = {
    UnreadableRow.__name__: f"{_UPGRADE}, or cancel them",
    DatabaseError.__name__: f"{_UPGRADE}, or cancel them",
    MissingKey.__name__: "add that key to the workers' encryption_keys",
}

_is_unknown = or_(
    *(
        func.substr(jobs.c.error, 1, len(it)) == it
        for it in (f"{kind.__name__}: " for kind in _LEFT_FOR_ANOTHER_WORKER)
    )
)
_IN_UNKNOWN_STATES = select(jobs.c.id).where(~has_known_state).limit(_MOST_NAMED)
_UNSETTLED = (
    select(jobs.c.id, jobs.c.error).where(in_state(State.RUNNING), ~still_runs).limit(_MOST_NAMED)
)
_by_handler = select(job_handler, func.count(), func.max(jobs.c.error)).group_by(jobs.c.handler)
_OFFERED_AGAIN = _by_handler.where(in_state(State.SCHEDULED), jobs.c.unknown_since.is_not(None))
_GIVEN_UP = _by_handler.where(in_state(State.BURIED), _is_unknown)


_dependents = jobs.alias("dependents")
_BLOCKING = (
    select(jobs.c.id, job_handler, func.count())
    .join_from(jobs, dependencies, dependencies.c.parent_id == jobs.c.id)
    .join(_dependents, _dependents.c.id == dependencies.c.job_id)
    .where(in_state(State.BURIED), in_state(State.WAITING, of=_dependents))
    .group_by(jobs.c.id, jobs.c.handler)
)
_UNDELIVERED = select(func.count(), func.max(jobs.c.error)).where(
    owned_jobs.is_open_job_of([Owner.WEBHOOK], Param("id"))
)


class Problem(NamedTuple):
    kind: str
    problem: str
    remedy: str


def problems(tx: Transaction) -> list[Problem]:
    checks = (
        _of_workers,
        _of_queues,
        _of_handlers,
        _of_unreadable_rows,
        _of_dependents,
        _of_sequences,
        _of_fair_keys,
        _of_missing_jobs,
        _of_cron_steps,
        _of_overdue_schedules,
        _of_webhooks,
        _of_vacuum,
    )
    return [problem for check in checks for problem in check(tx)]


def _of_workers(tx: Transaction) -> Iterator[Problem]:
    for worker in worker_records.every(tx):
        who, job_count = f"process {worker.pid} on {worker.host}", plural(len(worker.jobs), "job")
        for it in worker.problems:
            remedy = "remove what refuses it, such as a trigger, or else cancel it"
            yield Problem("refused_write", f"in {who}, {it.description}", remedy)
        if worker.is_stale:
            problem = f"the worker in {who} has stopped sending heartbeats, and holds {job_count}"
            yield Problem("silent_worker", problem, "start a worker, or run `queuety recover`")
        elif not worker.is_alive:
            silence = span(worker.silence)
            problem = (
                f"the worker in {who} has sent no heartbeat for {silence}, and holds {job_count}"
            )
            yield Problem("worker_in_doubt", problem, "see whether that process is still running")


def _of_queues(tx: Transaction) -> Iterator[Problem]:
    for name, queue in queue_stats.by_queue(tx).items():
        pending = queue.of("pending")
        jobs_there = "1 pending job" if pending.number == 1 else f"{pending} pending jobs"
        if pending.number and not queue.is_served:
            problem = f"no worker serves the queue {name}, which has {jobs_there}"
            yield Problem("unserved_queue", problem, f"run `queuety work --queue {quote(name)}`")
        if pending.number and queue.is_paused:
            problem = f"the queue {name} is paused, with {jobs_there}"
            yield Problem("paused_queue", problem, f"run `queuety resume {quote(name)}`")


def _of_handlers(tx: Transaction) -> Iterator[Problem]:
    remedy = "deploy its code, or add its module to the workers' --app"
    for statement, status in ((_OFFERED_AGAIN, "pending"), (_GIVEN_UP, "buried")):
        for handler, count, error in sorted(tx.rows(statement)):
            job_count, (kind, _, reason) = (
                plural(count, f"{status} job"),
                (error or "").partition(": "),
            )
            if kind in _IF_UNREADABLE:
                problem = f"no worker can start {job_count} of {handler}: {reason}"
                yield Problem("unreadable_job", problem, _IF_UNREADABLE[kind])
            elif SUFFIX in reason:
                problem = f"the workers are too old for {job_count} of {handler}"
                yield Problem("old_workers", problem, "upgrade Queuety on the workers")
            else:
                problem = f"no worker knows {handler}, which has {job_count}"
                yield Problem(
                    "unknown_handler", f"{problem}: {(error or '').removeprefix(_UNKNOWN)}", remedy
                )


def _of_unreadable_rows(tx: Transaction) -> Iterator[Problem]:
    found = [
        *(
            (f"job {it} is in a state that this version does not know", f"cancel {it}")
            for it in tx.column(_IN_UNKNOWN_STATES)
        ),
        *(
            (
                f"job {it} has ended, but a change to it or to a job after it is refused: {error}",
                f"cancel {it}",
            )
            for it, error in tx.rows(_UNSETTLED)
        ),
        *((f"batch {it}: {why}", f"batch cancel {it}") for it, why in batches.unreadable(tx)),
        *((why, f"workflow cancel {it}") for it, why in run_records.unreadable(tx)),
        *(
            (f"the schedule {it.name}: {it.problem}", f"schedule remove {quote(it.name)}")
            for it in schedule_rows.unreadable(tx)
        ),
        *((f"webhook {it}: {why}", f"webhook remove {it}") for it, why in webhooks.unreadable(tx)),
    ]
    for problem, command in found[:_MOST_UNREADABLE]:
        yield Problem("unreadable_row", problem, f"{_UPGRADE}, or run `queuety {command}`")


def _of_dependents(tx: Transaction) -> Iterator[Problem]:
    blocking = sorted(tx.rows(_BLOCKING))
    for job_id, handler, count in blocking[:_MOST_NAMED]:
        problem = f"the buried job {job_id} ({handler}) holds up {plural(count, 'job')}"
        remedy = f"run `queuety retry {job_id}`, or `queuety cancel {job_id}`"
        yield Problem("waiting_on_buried", problem, remedy)
    if others := blocking[_MOST_NAMED:]:
        job_count = plural(sum(count for _, _, count in others), "job")
        problem = f"{job_count} more wait on {plural(len(others), 'other buried job')}"
        yield Problem("waiting_on_buried", problem, "run `queuety retry-buried`")


def _of_sequences(tx: Transaction) -> Iterator[Problem]:
    blocked = flow_reports.blocked_sequences(tx, exact=True)
    for it in blocked[:_MOST_NAMED]:
        yield Problem("blocked_sequence", str(it), it.remedy)
    if others := blocked[_MOST_NAMED:]:
        problem = f"buried jobs block {plural(len(others), 'more sequence')}"
        yield Problem("blocked_sequence", problem, "run `queuety retry-buried`")


def _of_fair_keys(tx: Transaction) -> Iterator[Problem]:
    """A 0.1 worker never claims a job that has one."""
    workers = worker_records.alive(tx)
    old = {name for it in workers if it.version == FIRST_VERSION for name in it.queues}
    stranded = [
        name
        for name in sorted(old)
        if not any(it.serves(name) and it.version != FIRST_VERSION for it in workers)
    ]
    for name in sorted(fair_queues.with_jobs(tx, stranded)):
        problem = f"the workers of the queue {name} are too old for its jobs with fair keys"
        yield Problem("old_workers", problem, "upgrade Queuety on the workers")


def notes(tx: Transaction) -> list[str]:
    """What is worth knowing, but may be just as it should be."""
    found = []
    expired = {name: it.expired for name, it in metrics.metrics(tx, 3600).items() if it.expired}
    if expired:
        most = max(expired, key=expired.__getitem__)
        count = plural(sum(expired.values()), "job")
        found.append(f"{count} expired in the last hour, {expired[most]:,} of them of {most}")
    for it in flow_reports.longest_waits(tx, queues.with_jobs_to_run(tx))[:1]:
        found.append(f"the fair key {it.fair_key} has the longest wait, {span(it.seconds)}")
    return found


def _of_missing_jobs(tx: Transaction) -> Iterator[Problem]:
    for repair in repairs.REPAIRS:
        if found := repair.find(tx):
            remedy = f"run `queuety recover`, which {repair.remedy}"
            yield Problem(repair.kind, repair.describe(found), remedy)


def _of_cron_steps(tx: Transaction) -> Iterator[Problem]:
    for it in (row.schedule for row in schedule_rows.read_all(tx)):
        if isinstance(it.timing, Cron) and (mistake := it.timing.step_mistake()):
            problem = f"the cron {it.timing.expression!r} of the schedule {it.name} {mistake[0]}"
            how = f"edit {it.module}" if it.module else "remove it and add it again"
            yield Problem("cron_step", problem, f"{how}: {mistake[1]}")


def _of_overdue_schedules(tx: Transaction) -> Iterator[Problem]:
    """Those that a running worker has left alone for a minute."""
    clock = tx.now()
    starts = [to_stored(worker.started_at) for worker in worker_records.alive(tx)]
    for row in schedule_rows.read_all(tx) if starts else ():
        it, due = row.schedule, row.state.next_tick
        if due and not row.state.is_paused and max(due, min(starts)) < clock - MINUTE:
            problem = f"the schedule {it.name} has been due for {span((clock - due) / SECOND)}"
            if it.module:
                remedy = f"start a worker whose app has {it.module}"
            else:
                remedy = "see the workers' log"
            remedy += f", or run `queuety schedule remove {quote(it.name)}`"
            yield Problem("overdue_schedule", problem, remedy)


def _of_webhooks(tx: Transaction) -> Iterator[Problem]:
    for it in webhooks.every(tx):
        count, error = tx.rows(_UNDELIVERED, id=it.id)[0]
        if it.is_disabled:
            problem = f"webhook {it.id} is disabled, since its receiver answered 410"
            remedy = f"run `queuety webhook enable {it.id}`, or `queuety webhook remove {it.id}`"
            yield Problem("disabled_webhook", problem, remedy)
        elif error:
            problem = f"webhook {it.id} has {plural(count, 'undelivered message')}: {error}"
            remedy = f"fix its receiver and retry them, or run `queuety webhook remove {it.id}`"
            yield Problem("failing_webhook", problem, remedy)


def _of_vacuum(tx: Transaction) -> Iterator[Problem]:
    for pid, name, seconds in tx.engine.open_snapshots(tx):
        if seconds > _OLD_TRANSACTION_SECONDS:
            who = f"server process {pid}" + (f" ({name})" if name else "")
            problem = f"a transaction of {who} has held back vacuum for {span(seconds)}"
            yield Problem(
                "old_transaction", problem, f"end it, or SELECT pg_terminate_backend({pid})"
            )
