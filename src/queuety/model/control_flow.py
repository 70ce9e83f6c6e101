"""What a job raises, or a step returns, to choose what happens next."""

from datetime import UTC, datetime, timedelta
from typing import Any

from queuety.model.errors import QueuetyError
from queuety.model.validators import Duration, checked, instant, seconds
from queuety.model.validators import name as name_of

_THROTTLE_SECONDS = 60.0  # when the server has not said how long


class RetryJob(QueuetyError):
    """Fail this attempt, and wait `after` instead of the backoff."""

    def __init__(self, after: Duration | None = None) -> None:
        super().__init__(after)
        self.after = None if after is None else checked("after", seconds, after)

    def __str__(self) -> str:
        return "the job asked to be retried"


class DeferJob(QueuetyError):
    """Run again after `delay`, without spending this attempt."""

    def __init__(self, delay: Duration) -> None:
        super().__init__(delay)
        self.delay = checked("delay", seconds, delay)


class Throttled(DeferJob):
    """As `DeferJob`, and until then no job starts that shares this one's rate limit or handler.

    `after` may also be a time, or a Retry-After header. With none that can be read, it is a minute.
    """

    def __init__(self, after: Duration | datetime | str | bytes | None = None) -> None:
        self.after = checked("after", _seconds_until, after)
        super().__init__(self.after)


def seconds_in_header(retry_after: str | bytes) -> float | None:
    try:
        return _seconds_until(_retry_after(retry_after))
    except (ValueError, OverflowError):  # the server's mistake must not fail the job
        return None


def _seconds_until(value: object) -> float:
    if isinstance(value, str | bytes | None):
        asked = seconds_in_header(value or "")
        return _THROTTLE_SECONDS if asked is None else asked
    if isinstance(value, datetime):
        value = instant(value) - datetime.now(UTC)
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return 0.0 if isinstance(value, int | float) and value < 0 else seconds(value)


def _retry_after(header: str | bytes) -> float | datetime:
    from email.utils import parsedate_to_datetime

    text = header if isinstance(header, str) else header.decode()
    if ":" not in text:
        return float(text)
    time = parsedate_to_datetime(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


class BuryJob(QueuetyError):
    """Give up now, however many attempts are left."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class Restart(BaseException):
    """Start this job afresh with these arguments and no steps. It keeps its id and its signals.

    `except Exception` does not catch it.
    """

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args)
        self.kwargs = kwargs

    def __str__(self) -> str:
        return "the job asked to be restarted"


class Unwind(BaseException):
    """Ends an attempt from inside a step or a wait. `except Exception` does not catch it."""


NOT_FAILURES = (DeferJob, Restart, Unwind)  # though they end an attempt


class Goto:
    """Returned by a workflow's step: merge `updates`, and go on at the step of this name."""

    def __init__(self, name: str, updates: dict[str, Any] | None = None) -> None:
        self.name = checked("a step's name", name_of, name)
        self.updates = {} if updates is None else updates

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Goto) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"Goto({self.name!r}, {self.updates!r})"
