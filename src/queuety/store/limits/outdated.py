"""Taking from blocked jobs the limits that the code no longer declares."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, json
from sqlalchemy import select, update

from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.jobs.claim_tokens import UNCLAIMED
from queuety.model.jobs.owners import INTERNAL, Owner
from queuety.model.jobs.state_machine import why_unstartable
from queuety.model.jobs.states import Resolution, State
from queuety.model.limits.blocked_kind import BlockedKind, kind_of
from queuety.model.stored_json import decode_or
from queuety.model.times import SECOND
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import candidates, ready
from queuety.store.limits import wait_lists
from queuety.store.queues import is_stale
from queuety.store.reports.index_ranges import IndexRange, in_range
from queuety.store.sql.expressions import Blob, OneOf, Param, now
from queuety.store.sql.row_structs import as_structs
from queuety.store.sql.tables import force_index, in_state, job_columns, jobs, workers

PAGE = 2000


class _Blocked(Struct, array_like=True, gc=False):
    id: int
    queue: str
    handler: str
    owner_kind: Owner | None
    options: bytes | None
    limits: bytes | None
    age: int


class Page(NamedTuple):
    ids: dict[BlockedKind, list[int]]  # of the jobs that have limits from the code
    last_id: int | None  # if there may be more
    ages: dict[int, float]  # of the jobs in seconds, by their ids


_columns = job_columns(_Blocked.__struct_fields__, age=now - jobs.c.created_at)
_PAGE = in_range(State.BLOCKED, *_columns).where(jobs.c.id > Param("after")).limit(PAGE)
_LOCK = force_index(
    "PRIMARY",
    select(*_columns)
    .where(OneOf(jobs.c.id, "ids"), in_state(State.BLOCKED))
    .with_for_update(skip_locked=True),
)
_STRIP = (
    update(jobs)
    .where(OneOf(jobs.c.id, "ids"))
    .values(limits=Blob("limits"), resolved=Resolution.DECLARED.value)
)
_PUBLISH = (
    update(workers).where(workers.c.id == Param("id")).values(outdated_limits=Blob("digests"))
)
_OTHERS = select(workers.c.queues, workers.c.outdated_limits).where(
    ~is_stale, workers.c.id != Param("id")
)


def read_page(tx: Transaction, blocked: IndexRange, after: int) -> Page:
    found = as_structs(_Blocked, blocked.rows(tx, _PAGE, after=after))
    ids, ages = _by_kind(found), {job.id: job.age / SECOND for job in found}
    return Page(ids, found[-1].id if len(found) == PAGE else None, ages)


def dry_runs(tx: Transaction, ids: Sequence[int]) -> list[ClaimedJob]:
    """These jobs without their limits, for a runner to say which ones the code gives them."""
    found = candidates.by_id(tx, ids)
    payloads = candidates.payloads_of(tx, found)
    made = [job.claimed(UNCLAIMED, payload) for job, payload in zip(found, payloads, strict=True)]
    for job in made:
        job.is_dry_run, job.limits, job.resolved = True, None, Resolution.DECLARED
    return made


def publish(tx: Transaction, worker_id: int, kinds: Collection[BlockedKind]) -> set[BlockedKind]:
    """Say that this worker does not declare their limits. Return those that no live worker does.

    A worker that serves the queue, and has not said so, is taken to declare them.
    """
    by_digest = {kind.digest: kind for kind in kinds}
    tx.execute(_PUBLISH, id=worker_id, digests=json.encode(list(by_digest)) if kinds else None)
    for queues, digests in tx.rows(_OTHERS, id=worker_id):
        served, outdated = decode_or(queues, set[str], set()), decode_or(digests, set[str], set())
        by_digest = {
            digest: kind
            for digest, kind in by_digest.items()
            if kind.queue not in served or digest in outdated
        }
    return set(by_digest.values())


def strip(tx: Transaction, ids: list[int], kinds: Collection[BlockedKind]) -> int:
    """Make the jobs of those kinds ready, with only the limits of their dispatches. Say how many.

    None gets past a limit that way: a runner hands back a job that lacks any of its code's limits.
    """
    found = tx.structs(_Blocked, _LOCK, ids=ids)
    locked = {kind: its_ids for kind, its_ids in _by_kind(found).items() if kind in kinds}
    limits = {kind: kind.dispatched_limits for kind in locked}
    tx.execute_many(_STRIP, ({"ids": it, "limits": limits[kind]} for kind, it in locked.items()))
    options = {job.id: job.options for job in found}
    due = (
        ready.DueJob(job_id, kind.queue, limits[kind], options[job_id])
        for kind, its_ids in locked.items()
        for job_id in its_ids
    )
    ready.make_ready(tx, due, keeps_turns=True)
    wait_lists.recheck_limits_of(tx, ((kind.limits, kind.queue) for kind in locked))
    return sum(map(len, locked.values()))


def _by_kind(found: list[_Blocked]) -> dict[BlockedKind, list[int]]:
    ids: dict[BlockedKind, list[int]] = defaultdict(list)
    for job in found:
        if kind := _kind(job.queue, job.handler, job.owner_kind, job.options, job.limits):
            ids[kind].append(job.id)
    return dict(ids)


@lru_cache(maxsize=16_384)  # tenants take turns, so a small cache would never be hit
def _kind(
    queue: str, handler: str, owner: Owner | None, options: bytes | None, limits: bytes | None
) -> BlockedKind | None:
    """None unless the job has limits from the code."""
    if not limits or owner in INTERNAL or why_unstartable(owner, options, limits):
        return None
    kind = kind_of(queue, handler, options, limits)
    return None if kind.has_limits(kind.dispatched_limits) else kind
