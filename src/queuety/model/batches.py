"""Tracked batches: how their jobs are counted, and when each callback is due."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntFlag

from msgspec import Struct

from queuety.model.owners import Template
from queuety.model.statuses import LIVE, State

MOST_IDS_FOR_A_CALLBACK = 10_000


class Moment(IntFlag):
    """When callbacks are dispatched. The numbers are stored."""

    CATCH = 1
    THEN = 2
    FINALLY = 4


class BatchTerms(Struct, frozen=True, omit_defaults=True):
    name: str | None = None
    allows_failures: bool = False
    callbacks: tuple[tuple[int, Template], ...] = ()  # each with its moment


class Count(Struct, array_like=True):
    """The jobs that are in none of the three numbers after `total` have completed."""

    total: int
    pending: int
    failed: int = 0
    cancelled: int = 0
    is_cancelled: int = 0
    moments_past: int = 0

    def move(self, before: State, after: State) -> None:
        if before is not State.COMPLETED and before is not State.CANCELLED:  # or it is only deleted
            self._add(before, -1)
            self._add(after, 1)

    def pass_moments(self, terms: BatchTerms) -> list[Template]:
        """Return the callbacks that are due now and never were before."""
        reached = Moment.CATCH if self.failed else Moment(0)
        if not self.pending:
            reached |= Moment.FINALLY | (Moment.THEN if self._has_succeeded(terms) else 0)
        new, self.moments_past = reached & ~self.moments_past, int(self.moments_past | reached)
        return [job for moment, job in sorted(terms.callbacks, key=_moment) if moment & new]

    def status(self, terms: BatchTerms) -> str:
        if self.is_cancelled:
            return "cancelled"
        if self.pending:
            return "running"
        return "completed" if self._has_succeeded(terms) else "failed"

    def _has_succeeded(self, terms: BatchTerms) -> bool:
        is_whole = not (self.failed or self.cancelled)
        return not self.is_cancelled and (is_whole or terms.allows_failures)

    def _add(self, state: State, number: int) -> None:
        if state in LIVE:
            self.pending += number
        elif state is State.BURIED:
            self.failed += number
        elif state is not State.COMPLETED:
            self.cancelled += number


@dataclass(frozen=True, slots=True)
class BatchRecord:
    id: int
    name: str | None
    status: str
    total_jobs: int
    pending_jobs: int
    failed_jobs: int
    cancelled_jobs: int
    failed_job_ids: list[int]
    created_at: datetime | None = None  # unless it was never read from the database
    finished_at: datetime | None = None

    @property
    def completed_jobs(self) -> int:
        return self.total_jobs - self.pending_jobs - self.failed_jobs - self.cancelled_jobs

    @property
    def percent(self) -> int:
        ended = self.total_jobs - self.pending_jobs
        return 100 * ended // self.total_jobs if self.total_jobs else 100


def batch_record(
    batch_id: int,
    terms: BatchTerms,
    count: Count,
    failed_ids: Sequence[int] = (),
    times: tuple[datetime | None, datetime | None] = (None, None),
) -> BatchRecord:
    numbers = (count.total, count.pending, count.failed, count.cancelled)
    return BatchRecord(batch_id, terms.name, count.status(terms), *numbers, [*failed_ids], *times)


def _moment(callback: tuple[int, Template]) -> int:
    return callback[0]
