"""What an attempt's tasks and threads are in the middle of."""

import threading
import time
from concurrent.futures import Future

from queuety.model.current_job import StepContext
from queuety.submit.unsent_jobs import running_task


class Operation:
    """One call of a step or a wait."""

    def __init__(self, context: StepContext, base: str, is_async: bool) -> None:
        self.context = context
        self.base = base
        self.is_async = is_async
        self.began = time.monotonic()
        self.caller = running_task() or (context if context.pooled_at else threading.get_ident())
        self.ended = new_future()  # done when it next stops running


class Running:
    def __init__(self) -> None:
        self.operations: dict[Operation, None] = {}
        self.dispatches: set[Future[None]] = set()  # each done when its dispatch is
        self.keyed_steps: dict[str, Future[None]] = {}  # a second call with the key must wait
        self.transaction: Operation | None = None  # Django gives a job's tasks one connection
        self.step_contexts: list[StepContext] = []  # but for those on unknown threads
        self.ended_count = 0

    def next_to_end(self) -> Future[None] | None:
        if operations := [*self.operations]:
            return operations[0].ended
        return next(iter([*self.dispatches]), None)


def new_future() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # so that no cancelled task cancels it
    return future
