"""Deciding whether a job has caught a step's error, which is then saved for its replays.

That shows when the job goes on to save something else. A task or thread that merely ran beside the
failed one shows nothing: the error may still be on its way out of the job.
"""

import sys
import time
from collections.abc import Iterable

from queuety.durable.running import Operation
from queuety.model.steps.entries import Entry
from queuety.submit.unsent_jobs import running_task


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
