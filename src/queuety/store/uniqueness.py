"""Unique keys. Each is a row that names the live job which holds it."""

from collections.abc import Iterable, Sequence

from sqlalchemy import delete, select, update

from queuety.model.changes import Change
from queuety.model.statuses import LIVE
from queuety.store.sql import OneOf, Param
from queuety.store.tables import jobs, unique_keys
from queuety.store.transaction import Transaction

_key = unique_keys.c.unique_key

_HOLDERS = select(_key, unique_keys.c.job_id).where(OneOf(_key, "keys"))
_ASSIGN = update(unique_keys).where(_key == Param("key")).values(job_id=Param("job_id"))
_RELEASE = delete(unique_keys).where(OneOf(_key, "keys"))
_FORGET = update(jobs).where(OneOf(jobs.c.id, "ids")).values(unique_key=None)


def reserve(tx: Transaction, keys: Iterable[str]) -> dict[str, int]:
    """Take the keys that are free, to be `assign`ed, and return who holds the others."""
    wanted = sorted(set(keys))
    if not wanted:
        return {}
    insert = tx.engine.insert_if_absent(unique_keys, "unique_key")
    tx.execute_many(insert, ({"unique_key": key} for key in wanted))
    return {key: job_id for key, job_id in tx.rows(_HOLDERS, keys=wanted) if job_id is not None}


def assign(tx: Transaction, holders: dict[str, int]) -> None:
    tx.execute_many(_ASSIGN, ({"key": key, "job_id": job_id} for key, job_id in holders.items()))


def end_at_start(tx: Transaction, holders: dict[str, int]) -> None:
    """For jobs that are unique only until they first start."""
    if holders:
        tx.execute(_RELEASE, keys=list(holders))
        tx.execute(_FORGET, ids=list(holders.values()))


def release_keys(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    keys = [
        change.job.unique_key
        for change in changes
        if change.job.unique_key and change.job.state in LIVE and change.state not in LIVE
    ]
    if keys:
        tx.execute(_RELEASE, keys=keys)
    return ()
