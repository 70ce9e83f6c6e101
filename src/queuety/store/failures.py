"""The history of failed attempts. A job that succeeds at once has none."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import asdict
from sqlalchemy import insert, select

from queuety.model.changes import Change
from queuety.model.records import Failure
from queuety.model.times import from_stored
from queuety.store.sql import OneOf, Param, now
from queuety.store.tables import failures
from queuety.store.transaction import Transaction

_TEXTS = ("type_name", "message", "traceback", "type_path")

_RECORD = insert(failures).values(
    {"failed_at": now} | {name: Param(name) for name in ("job_id", "attempt", *_TEXTS)}
)
_OF_JOBS = (
    select(*(failures.c[name] for name in ("job_id", "attempt", "failed_at", *_TEXTS)))
    .where(OneOf(failures.c.job_id, "ids"))
    .order_by(failures.c.job_id, failures.c.id)
)


def record_failures(tx: Transaction, changes: Sequence[Change]) -> Sequence[Change]:
    failed = (
        {"job_id": change.job.id, "attempt": change.job.attempts, **asdict(change.fault)}
        for change in changes
        if change.fault
    )
    tx.execute_many(_RECORD, failed)
    return ()


def failures_of(tx: Transaction, ids: list[int]) -> dict[int, list[Failure]]:
    found: dict[int, list[Failure]] = defaultdict(list)
    for job_id, attempt, failed_at, *texts in tx.rows(_OF_JOBS, ids=ids):
        found[job_id].append(Failure(attempt, from_stored(failed_at), *texts))
    return found
