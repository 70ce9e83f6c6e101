"""Jobs and their figures, as users read them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from queuety.model.jobs.states import JobStatus, Priority


@dataclass(frozen=True, slots=True)
class Failure:
    """One failed attempt."""

    attempt: int
    failed_at: datetime
    type_name: str
    message: str
    traceback: str
    type_path: str  # module.QualifiedName


@dataclass(frozen=True, slots=True)
class JobRecord:
    """A job at the moment it was read. Times are in UTC."""

    id: int
    handler: str
    payload: Any
    queue: str
    priority: Priority
    status: JobStatus
    attempts: int
    max_attempts: int
    created_at: datetime
    available_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    depends_on: list[int]
    result: Any
    error: str | None
    progress: dict[str, Any] | None
    waiting_for: str | None
    failures: list[Failure]
    batch_id: int | None = None
    workflow_id: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    spent: float = 0  # with what the children that it has gathered spent
    max_spend: float | None = None


@dataclass(frozen=True, slots=True)
class HandlerMetrics:
    """How a handler's attempts have gone. Times are in seconds, and None if none was timed."""

    handler: str
    completed: int
    failed: int
    buried: int
    error_rate: float
    mean_duration: float | None
    p95_duration: float | None
    mean_wait: float | None
    p95_wait: float | None
    expired: int = 0
    spent: float = 0
