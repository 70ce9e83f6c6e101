"""Deciding whether a job has caught a step's error, which is then saved for its replays.

That shows when the job goes on to save something else. A task or thread that merely ran beside the
failed one shows nothing: the error may still be on its way out of the job.
"""

import sys
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future

from queuety.model.current_job import StepContext
from queuety.model.steps.entries import Entry
from queuety.submit.unsent_jobs import running_task


class Operation:
    """One call of a step or a wait."""

    def __init__(self, context: StepContext, base: str, is_async: bool) -> None:
        self.context = context
        self.base = base
        self.is_async = is_async
        self.began = time.monotonic()
        self.caller = running_task() or (context if context.pooled_at else threading.get_ident())
        self.ended = self.new_future()  # done when it next stops running

    @staticmethod
    def new_future() -> Future[None]:
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()  # so that no cancelled task cancels it
        return future


class StepError:
    """One that is not saved yet."""

    def __init__(
        self, entry: Entry, failed: Operation, running: Iterable[Operation], jobs_task: object
    ) -> None:
        self.entry = entry
        self.failed = failed
        self.at = time.monotonic()
        tasks = sys.modules["asyncio"].all_tasks() if running_task() else set()
        self._beside = {*tasks, *(it.caller for it in running)} - {jobs_task, failed.caller}

    def was_caught_before(self, later: Operation) -> bool:
        if later.began < self.at or later.caller in self._beside:
            return False
        pooled_at = later.context.pooled_at if later.caller is later.context else None
        if pooled_at is None or later.caller is self.failed.caller:
            return True
        is_more_of_the_same = self.failed.context.pooled_at and later.base == self.failed.base
        return pooled_at > self.at and not is_more_of_the_same
