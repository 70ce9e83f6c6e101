"""The options as keywords, for type checkers. A test keeps them in step with `Options`."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Literal, TypedDict

from queuety.model.jobs.backoff import BackoffLike
from queuety.model.jobs.states import Priority
from queuety.model.validators import Duration, Key

RateLimit = tuple[int, Duration] | tuple[int, Duration, Key | None]


class FixedKeywords(TypedDict, total=False):
    """Those that are never functions."""

    max_attempts: int | None
    backoff: BackoffLike | None
    backoff_jitter: float | None
    timeout: Duration | None
    concurrency_limit: int | None
    cost_units: int | None
    max_spend: float | Decimal | None
    sequence_on_failure: Literal["block", "continue"] | None
    expires: Duration | datetime | None
    debounce: Duration | None
    debounce_max_wait: Duration | None
    unique_for: Duration | None


class StepKeywords(FixedKeywords, total=False):
    queue: str | None
    priority: Priority | int | str | None
    rate_limit: RateLimit | None
    concurrency_group: Key | None
    fair_key: Key | None
    fair_weight: float | None
    sequence: Key | None
    debounce_key: Key | None
    metadata: Mapping[str, object] | None


class ScheduleKeywords(StepKeywords, total=False):
    delay: Duration | None
    unique: bool | str | None
    unique_while_processing: bool
