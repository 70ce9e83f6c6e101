"""Exceptions that a job raises to choose what happens to it next."""

from queuety.model.errors import QueuetyError
from queuety.model.values import Duration, checked, seconds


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


class BuryJob(QueuetyError):
    """Give up now, however many attempts are left."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
