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
        self.step_id: str | None = None  # once a step's own code is about to run
        self.began = time.monotonic()
        self.caller = running_task() or (context if context.pooled_at else threading.get_ident())


class Running:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.operations: dict[Operation, Future[None] | None] = {}  # with one if anyone waits
        self.dispatches: set[Future[None]] = set()  # each done when its dispatch is
        self.keyed_steps: dict[str, Future[None]] = {}  # a second call with the key must wait
        self.transaction: Operation | None = None  # Django gives a job's tasks one connection
        self.step_contexts: list[StepContext] = []  # but for those on unknown threads
        self.ended_count = 0

    def remove(self, operation: Operation) -> None:
        with self._lock:
            ended = self.operations.pop(operation)
            self.ended_count += 1
            if self.transaction is operation:
                self.transaction = None
        if ended:
            ended.set_result(None)

    def remove_those_of(self, thread: int) -> None:
        """A signal handler's exception, such as Ctrl-C's, can make a thread skip `remove`."""
        for operation in [*self.operations]:
            if operation.caller == thread:
                self.remove(operation)

    def end_of(self, operation: Operation | None) -> Future[None] | None:
        """None if it is not running."""
        with self._lock:
            if operation is None or operation not in self.operations:
                return None
            ended = self.operations[operation] = self.operations[operation] or new_future()
            return ended

    def end_of_any_operation(self) -> Future[None] | None:
        while operations := [*self.operations]:
            if ended := self.end_of(operations[0]):
                return ended
        return None


def new_future() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # so that no cancelled task cancels it
    return future
