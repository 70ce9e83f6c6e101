"""Steps and signals, as users read them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Signal:
    """What `wait_for_signal` returns."""

    name: str
    data: Any
    sent_at: datetime


@dataclass(frozen=True, slots=True)
class StepRecord:
    """A step or a wait of a job. `result` is plain JSON, and times are in UTC."""

    name: str
    kind: Literal["step", "sleep", "signal", "spawn", "gather"]
    status: Literal["completed", "failed", "waiting"]
    started_at: datetime
    finished_at: datetime | None
    result: Any
    error: str | None
    until: datetime | None = None
    wait_id: str | None = None
    job_ids: list[int] = field(default_factory=list)
