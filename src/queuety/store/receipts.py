"""Storing a job exactly once, however many tries that takes and whichever commits were in doubt."""

from functools import cache

from sqlalchemy import Insert, delete, select

from queuety.model.statuses import State
from queuety.model.submission import Receipt, Submission
from queuety.store import insertion
from queuety.store.sql import Blob, Param, hot
from queuety.store.tables import jobs
from queuety.store.transaction import Transaction

_is_it = jobs.c.id == Param("id")

_CREATED_AT = hot(select(jobs.c.created_at).where(_is_it))
_REMOVE = delete(jobs).where(_is_it)
_NUMBERS = "niceness max_attempts resolved waiting_on unique_until_start created_at available_at"


def store_once(tx: Transaction, submission: Submission, receipt: Receipt) -> list[int]:
    if receipt.job_id and _was_committed(tx, receipt):
        return [receipt.job_id]
    (job_id,) = insertion.insert(tx, submission)
    receipt.job_id, receipt.created_at = job_id, creation_time(tx, job_id)
    return [job_id]


def creation_time(tx: Transaction, job_id: int) -> int | None:
    created_at: int | None = tx.scalar(_CREATED_AT, id=job_id)
    return created_at


def _was_committed(tx: Transaction, receipt: Receipt) -> bool:
    # The earlier commit may still be on its way. An insert of the same id waits for its outcome.
    insert = _placeholder(tx.engine.insert_if_absent(jobs, "id"))
    tx.execute(insert, id=receipt.job_id, name="", payload=b"{}")
    if (created_at := tx.scalar(_CREATED_AT, id=receipt.job_id)) == 0:
        tx.execute(_REMOVE, id=receipt.job_id)
    return bool(created_at == receipt.created_at)


@cache
def _placeholder(insert: Insert) -> Insert:
    names = {"queue": Param("name"), "handler": Param("name"), "payload": Blob("payload")}
    return insert.values(
        dict.fromkeys(_NUMBERS.split(), 0) | {"state": State.CANCELLED.value} | names
    )
