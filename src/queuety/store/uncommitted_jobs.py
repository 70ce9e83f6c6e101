"""Dispatches that wait for a transaction in another database, which ours cannot be part of.

Their jobs are stored at once, but `WAITING`, with a token in `wait_list`. The process that
dispatched them confirms or removes them when that transaction ends. Meanwhile it renews a lease,
a row of `rate_events` with that token, and a worker buries the jobs if the lease runs out.

They take no unique key until they are confirmed, or a rollback would take with it the duplicates
that they had absorbed. For a workflow's run, or a signal, one placeholder job waits the same way.
"""

import secrets
from collections.abc import Collection, Sequence

from msgspec import Raw, Struct, field, json
from msgspec.structs import asdict, replace
from sqlalchemy import case, insert, null, select, update

from queuety.model.errors import JobStateError, NotFound
from queuety.model.jobs.owners import OF_A_BATCH
from queuety.model.jobs.state_machine import Change, StoredJob
from queuety.model.jobs.states import State
from queuety.model.jobs.submission import JobSignal, JobSpec, NewRun, NewSignal, Submission
from queuety.model.options import JobTemplate
from queuety.model.times import micros
from queuety.model.workflows import signals
from queuety.store.db.transaction import Transaction
from queuety.store.flow import debounce
from queuety.store.jobs import locks, ready, stored_keys, submissions, unique_keys
from queuety.store.jobs.insert_and_delete import insert_rows
from queuety.store.jobs.transitions import transition
from queuety.store.owners import retention
from queuety.store.sql.expressions import OneOf, Param, now
from queuety.store.sql.tables import dependencies, force_index, jobs, rate_events, runs
from queuety.store.steps import signals as job_signals
from queuety.store.workflows import run_actions, run_parts, run_records
from queuety.store.workflows.run_records import RunReader

# How a token starts, while its jobs wait and once they are buried. No limit's name starts so.
WAITS, _BURIED = "tx", "tb"

_RUN, _SIGNAL = "queuety.uncommitted_run", "queuety.uncommitted_signal"
_UNKNOWN = "it was dispatched inside a transaction, and nobody reported whether that committed"
_REMEDIES = {
    _RUN: "if so, resume the run that this job names, or else cancel it; then delete this job",
    _SIGNAL: "if so, send the signal that this job holds; then delete this job",
}

_listed = update(jobs).where(OneOf(jobs.c.id, "ids"))
_waits_on = jobs.c.waiting_on
_without_the_transaction = case((_waits_on > 0, _waits_on - 1), else_=0)

_OF_TOKENS = force_index(
    "held",
    select(jobs.c.id).where(OneOf(jobs.c.wait_list, "tokens"), jobs.c.wait_list.is_not(None)),
)
_RELEASE_DUE = ready.MAKE_READY.values(waiting_on=0)
_RELEASE_OTHERS = _listed.ordered_values(
    ("state", case((_waits_on > 1, State.WAITING.value), else_=State.SCHEDULED.value)),
    ("waiting_on", _without_the_transaction),
    ("wait_list", null()),
)
_NOTE_BURIAL = _listed.values(wait_list=Param("token"), waiting_on=_without_the_transaction)
_SET_KEY = (
    update(jobs)
    .where(jobs.c.id == Param("id"))
    .values(unique_key=Param("key"), unique_until_start=Param("until_start"))
)
_SET_RUN_KEY = update(runs).where(runs.c.id == Param("id")).values(unique_key=Param("key"))
_PARENTS = select(dependencies.c.parent_id).where(OneOf(dependencies.c.parent_id, "ids"))
_RENEW = insert(rate_events).values(
    limit_id=Param("token"), job_id=0, claim=0, happened_at=now, expires_at=now + Param("lease")
)
_has_lease = select(rate_events.c.id).where(
    rate_events.c.limit_id == jobs.c.wait_list, rate_events.c.expires_at > now
)
_ABANDONED = force_index(
    "held",
    select(jobs.c.wait_list)
    .where(jobs.c.wait_list > Param("start"), jobs.c.wait_list < Param("end"), ~_has_lease.exists())
    .distinct()
    .limit(100),
)


class Uncommitted(Struct):
    """What the dispatching process remembers of one submission."""

    token: str = field(default_factory=lambda: WAITS + secrets.token_hex(15))
    confirmed: Sequence[int] = ()  # its jobs, once they are
    keyed: dict[int, JobSpec] = {}  # the unique ones among them
    has_duplicate: set[int] = set()  # those for which the caller was given a live duplicate's id
    run_id: int | None = None
    run_key: str | None = None
    signal: NewSignal | JobSignal | None = None


def store(
    tx: Transaction, it: Uncommitted, submission: Submission, earlier: dict[str, int], lease: float
) -> list[int]:
    """`earlier` has the id that each unique key has been given in the same transaction."""
    renew(tx, [it.token], lease)
    tx.uncommitted = it.token
    match new := submission.target:
        case NewRun():
            ids = [earlier.get(new.unique_key or "") or _store_run(tx, it, new)]
        case NewSignal():
            ids = [new.run_id] if _store_signal(tx, it, new) else []
        case JobSignal():
            ids = [new.job_id] if _store_job_signal(tx, it, new) else []
        case _ if submission.unique_keys:
            keys = stored_keys.choose(tx, submission.jobs)
            given = {keys.get(key, key): job_id for key, job_id in earlier.items()}
            ids = _store_unique(tx, it, stored_keys.with_keys(submission.jobs, keys), given)
        case _:
            ids = submissions.store(tx, submission)
    tx.uncommitted = None
    return ids


def renew(tx: Transaction, tokens: Collection[str], lease: float) -> None:
    tx.execute_many(_RENEW, ({"token": it, "lease": micros(lease)} for it in tokens))


def confirm(tx: Transaction, it: Uncommitted) -> None:
    """The transaction has committed. This also revives what was buried when its lease ran out."""
    found = _lock(tx, it.token)
    if found and (it.run_id or it.signal):
        _confirm_run_or_signal(tx, it, found[0])
        return
    duplicates = _take_keys(tx, it, found)
    rest = [job for job in found if job.id not in duplicates]
    it.confirmed = [job.id for job in rest]
    if waiting := [job.id for job in rest if job.state is State.WAITING]:
        _release(tx, waiting)
    buried = [job for job in rest if job.state is State.BURIED]
    transition(tx, [Change(job, _state_once_revived(job)) for job in buried])


def remove(tx: Transaction, it: Uncommitted) -> None:
    """The transaction has rolled back."""
    found = _lock(tx, it.token)
    if found and it.run_id:
        retention.remove_runs(tx, [it.run_id])
    _remove_jobs(tx, found)


def remove_confirmed(tx: Transaction, it: Uncommitted) -> None:
    """For the end of a test, whose own transaction rolls back."""
    _remove_jobs(tx, locks.lock_jobs(tx, it.confirmed))
    if it.run_id and locks.existing_rows(tx, runs, {it.run_id}):
        run_actions.cancel(tx, it.run_id)


def abandoned(tx: Transaction) -> set[str]:
    """Some of the tokens whose jobs wait with no lease."""
    return set(tx.column(_ABANDONED, start=WAITS, end=f"{WAITS}g"))  # the rest is hexadecimal


def bury(tx: Transaction, token: str) -> list[Change]:
    """Nobody knows whether the transaction committed."""
    waiting = [job for job in _lock(tx, token) if job.state is State.WAITING]
    changes = [Change(job, State.BURIED, error=_why_buried(job)) for job in waiting]
    transition(tx, changes)
    if waiting:
        tx.execute(_NOTE_BURIAL, ids=[job.id for job in waiting], token=_once_buried(token))
    return changes


def _release(tx: Transaction, ids: list[int]) -> None:
    due = [job for job, waiting_on in ready.waiting_and_due(tx, ids) if waiting_on <= 1]
    ready.make_ready(tx, due, _RELEASE_DUE)
    if others := set(ids).difference(job.id for job in due):
        tx.send(_RELEASE_OTHERS, ids=list(others))
    tx.wakes_workers = True


def _why_buried(job: StoredJob) -> str:
    return f"{_UNKNOWN}; {_REMEDIES.get(job.handler, 'if so, retry it')}"


def _once_buried(token: str) -> str:
    return _BURIED + token.removeprefix(WAITS)


def _lock(tx: Transaction, token: str) -> list[StoredJob]:
    """A job that someone has cancelled, buried or retried by hand has lost the token."""
    locked = locks.lock_jobs(tx, tx.column(_OF_TOKENS, tokens=[token, _once_buried(token)]))
    return [job for job in locked if job.state in (State.WAITING, State.BURIED)]


def _state_once_revived(job: StoredJob) -> State:
    return State.WAITING if job.waiting_on else State.SCHEDULED


def _store_unique(
    tx: Transaction, it: Uncommitted, specs: Sequence[JobSpec], given: dict[str, int]
) -> list[int]:
    """Even a job with a live duplicate is stored, since that one may run before the commit.

    So is a debounced job that this transaction has dispatched before, for the sake of its payload.
    """
    specs = debounce.with_last_payloads(tx, specs)
    debounced = {spec.unique_key for spec in specs if spec.is_debounced}
    repeated = {key: given.pop(key) for key in given.keys() & debounced if key}
    fresh = submissions.without_duplicates(specs, given)
    keyless = [replace(specs[at], unique_key=None, unique_until_start=False) for at in fresh]
    id_at = dict(
        zip(fresh, submissions.insert(tx, Submission(keyless)) if fresh else (), strict=True)
    )
    it.keyed = {job_id: specs[at] for at, job_id in id_at.items() if specs[at].unique_key}
    own = {spec.unique_key or "": job_id for job_id, spec in it.keyed.items()}
    duplicates = unique_keys.holders_of(tx, jobs, own) | repeated
    it.has_duplicate = {own[key] for key in duplicates}
    given |= own | duplicates
    return [
        given[spec.unique_key] if spec.unique_key else id_at[at] for at, spec in enumerate(specs)
    ]


def _take_keys(tx: Transaction, it: Uncommitted, found: Sequence[StoredJob]) -> set[int]:
    """Return the jobs that a duplicate has replaced."""
    keyed = [job for job in found if job.id in it.keyed]
    if again := [job for job in keyed if job.id in it.has_duplicate]:  # nobody has their own ids
        transition(tx, [Change(job, State.DELETED) for job in again])
        submissions.insert(tx, Submission([it.keyed[job.id] for job in again]))
    own = {
        it.keyed[job.id].unique_key or "": job for job in keyed if job.id not in it.has_duplicate
    }
    debounced = {key: it.keyed[job.id] for key, job in own.items() if it.keyed[job.id].is_debounced}
    holders = unique_keys.reserve(tx, own.keys() - debounced.keys())
    holders |= debounce.replace_twins(tx, debounced)
    free = {key: job.id for key, job in own.items() if key not in holders}
    unique_keys.assign(tx, free)
    submissions.keep_keys(tx, (it.keyed[job_id] for job_id in free.values()))
    tx.execute_many(
        _SET_KEY,
        (
            {"id": job_id, "key": key, "until_start": int(it.keyed[job_id].unique_until_start)}
            for key, job_id in free.items()
        ),
    )
    # A duplicate has come since. One that other jobs wait for must run all the same.
    needed = set(tx.column(_PARENTS, ids=[own[key].id for key in holders]) if holders else ())
    late = [
        Change(
            own[key], State.CANCELLED, error=f"its duplicate, job {duplicate}, was committed first"
        )
        for key, duplicate in holders.items()
        if own[key].id not in needed
    ]
    transition(tx, late)
    return {job.id for job in again} | {change.job.id for change in late}


def _store_run(tx: Transaction, it: Uncommitted, new: NewRun) -> int:
    if (key := new.unique_key) and (duplicates := unique_keys.holders_of(tx, runs, [key])):
        return duplicates[key]
    it.run_id, it.run_key = run_actions.start_paused(tx, new), new.unique_key
    _add_placeholder(tx, _RUN, new.plan.first_queue, json.encode({"run_id": it.run_id}))
    return it.run_id


def _store_signal(tx: Transaction, it: Uncommitted, new: NewSignal) -> bool:
    """Refuse now what is sure to be refused. The rest is decided when it is confirmed."""
    run = run_records.get_bare_run(tx, new.run_id)
    signals.require_known_name(run.plan, new.name)
    if new.key and run_parts.has_signal_key(tx, run.id, new.name, new.key):
        return False
    signals.require_it_can_read(RunReader(tx), run, new)
    if new.wait_id and new.wait_id != run_records.get_run(tx, run.id).wait_id:
        raise signals.not_waiting(new)
    _keep_signal(tx, it, new, run.plan.first_queue)
    return True


def _store_job_signal(tx: Transaction, it: Uncommitted, new: JobSignal) -> bool:
    if job := job_signals.receiver(tx, new):
        _keep_signal(tx, it, new, job.queue)
    return job is not None


def _keep_signal(tx: Transaction, it: Uncommitted, new: NewSignal | JobSignal, queue: str) -> None:
    _add_placeholder(tx, _SIGNAL, queue, json.encode(asdict(new) | {"data": Raw(new.data)}))
    it.signal = new


def _add_placeholder(tx: Transaction, handler: str, queue: str, payload: bytes) -> None:
    template = JobTemplate(handler, queue, priority=0, max_attempts=1, resolved=True)
    insert_rows(tx, [JobSpec(template, payload)])


def _confirm_run_or_signal(tx: Transaction, it: Uncommitted, placeholder: StoredJob) -> None:
    ending = Change(placeholder, State.DELETED)
    if it.signal:
        try:
            submissions.store(tx, Submission((), target=it.signal))
        except (NotFound, JobStateError) as error:  # its receiver, or the wait, has ended since
            ending = Change(placeholder, State.BURIED, error=f"the signal came too late: {error}")
    elif it.run_id:
        _start_run(tx, it.run_id, it.run_key)
    transition(tx, [ending])


def _start_run(tx: Transaction, run_id: int, key: str | None) -> None:
    if key and (duplicates := unique_keys.take(tx, [key])):
        run_actions.cancel_unstarted(
            tx, run_id, f"its duplicate, run {duplicates[key]}, was committed first"
        )
        return
    if key:
        unique_keys.assign(tx, {key: run_id})
        tx.execute(_SET_RUN_KEY, id=run_id, key=key)
    run_actions.resume(tx, run_id)


def _remove_jobs(tx: Transaction, found: Sequence[StoredJob]) -> None:
    # First, so that no batch takes this for the end of its jobs and dispatches its callbacks.
    batch_ids = {job.owner_id or 0 for job in found if job.owner_kind in OF_A_BATCH}
    retention.remove_batches(tx, list(batch_ids))
    transition(tx, [Change(job, State.DELETED) for job in found])
