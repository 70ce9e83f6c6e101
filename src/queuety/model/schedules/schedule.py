"""A schedule, as it is declared and as it stands."""

import hashlib
from collections.abc import Sequence
from typing import Literal

from msgspec import Raw, Struct

from queuety.model.jobs.owners import Owner
from queuety.model.jobs.submission import JobSpec
from queuety.model.options import JobTemplate, ScheduleNote
from queuety.model.schedules.ticks import Every, Timing

Overlap = Literal["allow", "skip", "buffer"]


class Schedule(Struct, frozen=True, omit_defaults=True):
    name: str
    timing: Timing
    overlap: Overlap
    job: JobTemplate
    payload: Raw
    delay: float = 0.0
    unique_key: str | None = None
    unique_until_start: bool = False
    module: str | None = None  # that declares it, unless it was added at run time
    is_unnamed: bool = False  # declared with no name, so it takes one as it is stored
    hashes_payload: bool = False  # this and the next only until it is stored: see `JobSpec`
    alias_keys: tuple[str, ...] = ()

    def job_for(self, tick: int) -> JobSpec:
        spec = JobSpec(self.job, bytes(self.payload), Owner.SCHEDULE, schedule_id(self.name))
        spec.delay, spec.unique_key = self.delay, self.unique_key
        spec.unique_until_start = self.unique_until_start
        return spec.with_stored_options(tick=tick, schedule=self._note())

    def _note(self) -> ScheduleNote:
        if isinstance(timing := self.timing, Every):
            return ScheduleNote(self.name, every=timing.seconds)
        return ScheduleNote(self.name, cron=timing.expression, zone=timing.zone)

    def admits(self, live_jobs: int) -> bool:
        return self.overlap == "allow" or live_jobs < (2 if self.overlap == "buffer" else 1)


class ScheduleState(Struct, omit_defaults=True):
    is_paused: bool = False
    next_tick: int | None = None
    last_tick: int | None = None  # that gave a job
    jobs: Sequence[int] = ()  # the latest, and before it the one that it waits for
    app: tuple[str, ...] = ()  # of the worker that last synced it
    workers: tuple[int, ...] = ()  # that declare it; the last one's definition is stored


def schedule_id(name: str) -> int:
    """From the name, so that workers which add it together add one row."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=6).digest()) + 1


def belongs_to_app(app: Sequence[str], schedule: Schedule, state: ScheduleState) -> bool:
    """Whether a worker of this app would have this schedule, if it were still declared."""
    if schedule.module is None or not app:
        return False
    is_inside = f"{schedule.module}.".startswith(tuple(f"{each}." for each in app))
    return is_inside or set(app) == set(state.app)
