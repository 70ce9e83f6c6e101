"""The recent starts and failures that sliding windows count."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import delete, func, insert, select

from queuety.model.attempts import ClaimedJob
from queuety.model.changes import Change, StoredJob
from queuety.model.limits import Kind, Limit, stored_limits
from queuety.model.tally import Window
from queuety.model.times import SECOND, micros
from queuety.store.sql import OneOf, Param, now
from queuety.store.tables import marks
from queuety.store.transaction import Transaction

PAGE = 1000

_SHORTEST_KEEP = 86400.0  # another job may count the same key over a longer window
_LONGEST_CLAIM = 3600 * SECOND  # that is still refunded when its job turns out not to have started

_ADD = insert(marks).values(
    {name: Param(name) for name in ("gate", "job_id", "claim")}
    | {"marked_at": now, "expires_at": now + Param("keep")}
)
_is_recent = OneOf(marks.c.gate, "gates") & (marks.c.marked_at > now - Param("window"))
_frees_at = func.min(marks.c.marked_at) + Param("window")
_WINDOWS = (
    select(marks.c.gate, func.count(), _frees_at - now, _frees_at)
    .where(_is_recent)
    .group_by(marks.c.gate)
)
_OF_CLAIM = select(marks.c.id).where(
    _is_recent, marks.c.job_id == Param("job_id"), marks.c.claim == Param("claim")
)
_EXPIRED = (
    select(marks.c.id).where(marks.c.expires_at < now).order_by(marks.c.expires_at).limit(PAGE)
)
_REMOVE = delete(marks).where(OneOf(marks.c.id, "ids"))


def windows(tx: Transaction, limits: Iterable[Limit]) -> dict[tuple[str, float], Window]:
    by_length: dict[float, set[str]] = defaultdict(set)
    for limit in limits:
        if limit.window:
            by_length[limit.window].add(limit.gate)
    return {
        (gate, length): Window(count, int(frees_in) / SECOND, int(at))
        for length, gates in by_length.items()
        for gate, count, frees_in, at in tx.rows(_WINDOWS, gates=list(gates), window=micros(length))
    }


def mark_starts(tx: Transaction, claimed: Iterable[ClaimedJob]) -> None:
    tx.execute_many(_ADD, (mark for job in claimed for mark in _marks(job, Kind.RATE)))


def mark_endings(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    """Count the failures, and take back the start of a job that a runner only looked at."""
    limited = [change for change in changes if change.job.limits]
    failed = (change.job for change in limited if change.fault and not change.refund)
    tx.execute_many(_ADD, (mark for job in failed for mark in _marks(job, Kind.FAILURES)))
    for job in (change.job for change in limited if change.never_started):
        if gates := [mark["gate"] for mark in _marks(job, Kind.RATE)]:
            claim = {"job_id": job.id, "claim": job.claim}
            _remove(tx, tx.column(_OF_CLAIM, gates=gates, window=_LONGEST_CLAIM, **claim))
    return ()


def add_mark(tx: Transaction, gate: str, job: ClaimedJob) -> None:
    tx.execute(_ADD, gate=gate, job_id=job.id, claim=job.claim, keep=_LONGEST_CLAIM)


def purge_page(tx: Transaction) -> int:
    return _remove(tx, tx.column(_EXPIRED))


def _marks(job: ClaimedJob | StoredJob, kind: Kind) -> Iterator[dict[str, object]]:
    limits = [limit for limit in stored_limits(job.limits).each if limit.kind is kind]
    for gate in {limit.gate for limit in limits}:
        keep = micros(max(_SHORTEST_KEEP, *(limit.window for limit in limits)))
        yield {"gate": gate, "job_id": job.id, "claim": job.claim, "keep": keep}


def _remove(tx: Transaction, ids: list[int]) -> int:
    return tx.execute(_REMOVE, ids=ids) if ids else 0
