"""Unique keys. Each is a row that names the live job, or the workflow's run, which holds it."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import delete, select, update

from queuety.model.changes import Change
from queuety.model.statuses import LIVE
from queuety.store import locks
from queuety.store.sql import OneOf, Param
from queuety.store.tables import jobs, unique_keys
from queuety.store.transaction import Transaction

_key = unique_keys.c.unique_key

_HOLDERS = select(_key, unique_keys.c.job_id).where(OneOf(_key, "keys"))
_LOCKED_HOLDERS = _HOLDERS.order_by(_key).with_for_update(read=True)
_UNTAKEN = select(_key).where(unique_keys.c.job_id.is_(None)).limit(5000)
_ASSIGN = update(unique_keys).where(_key == Param("key")).values(job_id=Param("job_id"))
_RELEASE = delete(unique_keys).where(OneOf(_key, "keys"))
_FORGET = update(jobs).where(OneOf(jobs.c.id, "ids")).values(unique_key=None)


def prepare(tx: Transaction, keys: Collection[str]) -> None:
    """Give each key a row that names no job, for a caller's transaction to take."""
    missing = set(keys).difference(tx.column(_HOLDERS, keys=list(keys)))
    insert = tx.engine.insert_if_absent(unique_keys, "unique_key")
    tx.execute_many(insert, ({"unique_key": key} for key in sorted(missing)))


def purge_untaken(tx: Transaction) -> int:
    """Remove some of the rows that were prepared for transactions which then rolled back."""
    found = set(tx.column(_UNTAKEN))
    free = list(found - locks.busy_keys(tx, found))
    untaken = [key for key, job_id in (tx.rows(_HOLDERS, keys=free) if free else ()) if not job_id]
    return tx.execute(_RELEASE, keys=untaken) if untaken else 0


def reserve(tx: Transaction, keys: Iterable[str]) -> dict[str, int]:
    """`take`, for jobs."""
    holders = take(tx, keys)
    if tx.is_borrowed:  # so that a twin which has not started will see what the caller is writing
        locks.share_jobs(tx, holders.values())
    return holders


def take(tx: Transaction, keys: Iterable[str]) -> dict[str, int]:
    """Take the keys that are free, to be `assign`ed, and return who holds the others."""
    wanted = set(keys)
    found: dict[str, int | None] = {}
    if wanted and not tx.is_borrowed:  # then a plain read is up to date, and holds up no twin
        found.update(row for row in tx.rows(_HOLDERS, keys=list(wanted)) if row[1] is not None)
    insert = tx.engine.insert_if_absent(unique_keys, "unique_key")
    while missing := sorted(wanted - found.keys()):  # again if a twin ended between the two steps
        tx.execute_many(insert, ({"unique_key": key} for key in missing))
        found.update(_as_text(tx.rows(_LOCKED_HOLDERS, keys=missing)))
    return {key: job_id for key, job_id in found.items() if job_id is not None}


def assign(tx: Transaction, holders: dict[str, int]) -> None:
    tx.execute_many(_ASSIGN, ({"key": key, "job_id": job_id} for key, job_id in holders.items()))


def end_at_start(tx: Transaction, holders: dict[str, int]) -> None:
    """For jobs that are unique only until they first start. Their keys must be locked."""
    if holders:
        tx.execute(_RELEASE, keys=list(holders))
        tx.execute(_FORGET, ids=list(holders.values()))


def lock_keys(tx: Transaction, changes: Sequence[Change]) -> set[int]:
    freed = _freed_keys(changes)
    return {freed[key] for key in locks.busy_keys(tx, freed)}


def release_keys(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    if freed := _freed_keys(changes):
        tx.execute(_RELEASE, keys=list(freed))
    return ()


def _as_text(holders: list[Any]) -> list[Any]:
    """A borrowed connection may have been told to return text as bytes."""
    return [(os.fsdecode(key), job_id) for key, job_id in holders]


def _freed_keys(changes: Sequence[Change]) -> dict[str, int]:
    return {
        change.job.unique_key: change.job.id
        for change in changes
        if change.job.unique_key and change.job.state in LIVE and change.state not in LIVE
    }
