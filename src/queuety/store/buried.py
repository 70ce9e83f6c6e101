"""Buried jobs, grouped by their cause."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import func, select

from queuety.model.causes import Cause, cause_of
from queuety.model.statuses import State
from queuety.store.lanes import in_lane, lanes
from queuety.store.sql import OneOf, Param
from queuety.store.tables import LAST_ID, failures, jobs
from queuety.store.transaction import Transaction

_MOST_READ = 1000
_FEWEST_OF_A_LANE = 100
_LATEST_FAILURES = 300

_columns = (jobs.c.id, jobs.c.finished_at, jobs.c.handler, func.substr(jobs.c.error, 1, 300))
_NEWEST = in_lane(State.BURIED, *_columns, newest_first=True).limit(Param("limit"))
# A job that was delayed, or long retried, is old when it is buried.
_LATELY_FAILED = (
    select(failures.c.job_id).order_by(failures.c.failed_at.desc()).limit(_LATEST_FAILURES)
)
_BY_ID = select(jobs.c.state, *_columns).where(OneOf(jobs.c.id, "ids"))


class Grave(NamedTuple):
    buried_at: int
    job_id: int


class Groups(NamedTuple):
    by_cause: dict[Cause, list[Grave]]  # the largest group first, and in each the latest burial
    is_whole: bool


def groups(tx: Transaction, *, is_bounded: bool) -> Groups:
    every = lanes(tx, [State.BURIED])
    each = max(_MOST_READ // max(len(every), 1), _FEWEST_OF_A_LANE) if is_bounded else LAST_ID - 1
    found = [lane.rows(tx, _NEWEST, limit=each + 1) for lane in every]
    is_whole = all(len(rows) <= each for rows in found)
    by_id = {row[0]: row for rows in found for row in rows[:each]}
    if not is_whole and (others := set(tx.column(_LATELY_FAILED)) - by_id.keys()):
        lately = tx.rows(_BY_ID, ids=list(others))
        by_id |= {row[1]: row[1:] for row in lately if row[0] == State.BURIED}
    return Groups(_grouped(by_id.values()), is_whole)


def members(tx: Transaction, key: str, buried_by: int) -> list[int]:
    """All of a group, but none that was buried after someone looked at it."""
    return sorted(
        grave.job_id
        for cause, graves in groups(tx, is_bounded=False).by_cause.items()
        if cause.key == key
        for grave in graves
        if grave.buried_at <= buried_by
    )


def _grouped(rows: Iterable[tuple[int, int, str, str | None]]) -> dict[Cause, list[Grave]]:
    by_cause: dict[Cause, list[Grave]] = defaultdict(list)
    for job_id, buried_at, handler, error in rows:
        by_cause[cause_of(handler, error)].append(Grave(buried_at, job_id))
    ranked = sorted(by_cause, key=lambda cause: (-len(by_cause[cause]), cause))
    return {cause: sorted(by_cause[cause], reverse=True) for cause in ranked}
