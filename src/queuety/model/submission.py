"""What every way of dispatching boils down to."""

from collections.abc import Sequence
from datetime import datetime
from enum import IntEnum

from msgspec import Struct


class Owner(IntEnum):
    """The kinds of thing that a job can belong to. The numbers are stored."""

    BURIAL = 1  # the job is a hook, and its owner is the job that was buried


class JobSpec(Struct, gc=False):
    """One job, checked and encoded, as it will be stored."""

    handler: str
    payload: bytes
    queue: str
    priority: int
    max_attempts: int
    resolved: bool  # whether the definition's options were known, and so taken into account
    options: bytes | None = None  # those of the dispatch that the worker needs
    limits: bytes | None = None
    delay: float = 0.0
    at: datetime | None = None
    after: Sequence[int] = ()
    unique_key: str | None = None
    unique_until_start: bool = False
    owner_kind: Owner | None = None
    owner_id: int | None = None
    subject: object = None  # the job instance or payload as given, for sinks that only record

    @property
    def is_one_row(self) -> bool:
        """Whether storing it touches no table but that of the jobs."""
        return not (self.unique_key or self.after or self.limits)


class Submission(Struct):
    """Jobs to store together or not at all."""

    jobs: Sequence[JobSpec]
    # Positions in `jobs`: one that goes first, and one that waits for it. None for unrelated jobs.
    edges: Sequence[tuple[int, int]] | None = None
    connection: object = None
