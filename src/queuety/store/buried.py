"""Buried jobs, grouped by their cause."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import func, select

from queuety.model.causes import Cause, cause_with_key, causes_of
from queuety.model.owners import Owner
from queuety.model.statuses import State
from queuety.store import locks, owned
from queuety.store.lanes import in_lane, lanes
from queuety.store.sql import OneOf, Param
from queuety.store.tables import LAST_ID, failures, in_state, jobs, through
from queuety.store.transaction import Transaction

_MOST_READ = 1000
_FEWEST_OF_A_LANE = 100
_LATEST_FAILURES = 300

_columns = (jobs.c.id, jobs.c.finished_at, jobs.c.handler, func.substr(jobs.c.error, 1, 600))
_NEWEST = in_lane(State.BURIED, *_columns, newest_first=True).limit(Param("limit"))
# A job that was delayed, or long retried, is old when it is buried.
_LATELY_FAILED = (
    select(failures.c.job_id).order_by(failures.c.failed_at.desc()).limit(_LATEST_FAILURES)
)
_BY_ID = select(jobs.c.state, *_columns).where(OneOf(jobs.c.id, "ids"))
_OF_A_BATCH = through(
    "open",
    select(*_columns).where(
        owned.is_open_job_of([Owner.BATCH], Param("batch_id")), in_state(State.BURIED)
    ),
)


class Burial(NamedTuple):
    """A job that is retried and buried again has another."""

    buried_at: int
    job_id: int


class Groups(NamedTuple):
    by_cause: dict[Cause, list[Burial]]  # the largest group first, and in each the latest burial
    is_whole: bool


def groups(
    tx: Transaction, *, is_bounded: bool, key: str = "", batch_id: int | None = None
) -> Groups:
    """With a key, only the group of that cause. A batch's jobs are always read whole."""
    rows, is_whole = (
        (tx.rows(_OF_A_BATCH, batch_id=batch_id), True) if batch_id else _newest(tx, is_bounded)
    )
    errors = [(handler, error) for _, _, handler, error in rows]
    causes = [cause_with_key(key, *each) for each in errors] if key else causes_of(errors)
    by_cause: dict[Cause, list[Burial]] = defaultdict(list)
    for (job_id, buried_at, *_), cause in zip(rows, causes, strict=True):
        if cause:
            by_cause[cause].append(Burial(buried_at, job_id))
    ranked = sorted(by_cause, key=lambda cause: (-len(by_cause[cause]), cause))
    return Groups({cause: sorted(by_cause[cause], reverse=True) for cause in ranked}, is_whole)


def lock_unchanged(tx: Transaction, burials: Sequence[Burial]) -> list[int]:
    """The ids of those jobs that have stayed buried since."""
    locks.lock_jobs(tx, ids := [it.job_id for it in burials])
    now = {Burial(buried_at, job_id) for job_id, buried_at, *_ in _buried_among(tx, ids)}
    return [it.job_id for it in burials if it in now]


def _newest(tx: Transaction, is_bounded: bool) -> tuple[list[Any], bool]:
    """With whether that is all of them."""
    every = lanes(tx, [State.BURIED])
    each = max(_MOST_READ // max(len(every), 1), _FEWEST_OF_A_LANE) if is_bounded else LAST_ID - 1
    found = [lane.rows(tx, _NEWEST, limit=each + 1) for lane in every]
    is_whole = all(len(rows) <= each for rows in found)
    newest = [row for rows in found for row in rows[:each]]
    if not is_whole and (others := set(tx.column(_LATELY_FAILED)) - {row[0] for row in newest}):
        newest += _buried_among(tx, list(others))
    return newest, is_whole


def _buried_among(tx: Transaction, ids: list[int]) -> list[Any]:
    return [row[1:] for row in tx.rows(_BY_ID, ids=ids) if row[0] == State.BURIED]
