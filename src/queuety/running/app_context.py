"""The context variables that importing the app and its start hooks have set.

Each job runs in a copy of them, so that what it sets reaches no other job.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

from queuety.defining.calling import adopt_changes

T = TypeVar("T")

app_context_of_job: ContextVar["AppContext"] = ContextVar("queuety_app_context")
is_loading = ContextVar("queuety_is_loading", default=False)  # the app, rather than a job


@contextmanager
def loading() -> Iterator[None]:
    token = is_loading.set(True)
    try:
        yield
    finally:
        is_loading.reset(token)


class AppContext:
    def __init__(self) -> None:
        self.flask: Any = None  # an app context of Flask's that the app has pushed
        self._callers = copy_context()
        self._context = copy_context()
        self._context.run(app_context_of_job.set, self)
        self._context.run(is_loading.set, False)
        self._for_jobs = self._context.copy()  # which is never half loaded
        self._loading_lock = threading.Lock()  # only one thread at a time can be in a context
        self._lock = threading.Lock()
        self._decimals: list[ContextVar[Any]] = []
        self._find_mutable_values()

    def run(self, call: Callable[[], T]) -> T:
        """What this call sets holds for the caller too, and for every later job.

        It is always the same context, or a stop hook could not reset what a start hook had set.
        """
        with self._loading_lock:
            before = self._context.copy()
            try:
                return self._context.run(_while_loading, call)
            finally:
                with self._lock:
                    self._for_jobs.run(adopt_changes, before, self._context)
                    self._find_mutable_values()
                if app_context_of_job.get(None) is self:
                    adopt_changes(before, self._context)
                    self._copy_decimals()

    def keep_changes(self, before: Context) -> None:
        """Those since then. One to a variable that the job had set may build on the job's value."""
        changed = [(it, new) for it, new in copy_context().items() if before.get(it) is not new]
        with self._lock:
            for variable, value in changed:
                if before.get(variable) is self._for_jobs.get(variable):
                    self._for_jobs.run(variable.set, value)
            if changed:
                self._find_mutable_values()
                self._copy_decimals(only=[it for it, _ in changed])

    def copy(self) -> Context:
        context = self._for_jobs.copy()
        if self._decimals:
            context.run(self._copy_decimals)
        return context

    def _find_mutable_values(self) -> None:
        """Jobs change `decimal`'s precision and Flask's `g` in place."""
        decimal = getattr(sys.modules.get("decimal"), "Context", ())
        flask = getattr(sys.modules.get("flask.ctx"), "AppContext", ())
        values = dict(self._for_jobs)
        self._decimals = [it for it, value in values.items() if isinstance(value, decimal)]
        # A caller of `drain()` means to share its own, with the session that belongs to it.
        pushed = (value for it, value in values.items() if value is not self._callers.get(it))
        self.flask = next((value for value in pushed if isinstance(value, flask)), None)

    def _copy_decimals(self, only: list[ContextVar[Any]] | None = None) -> None:
        for variable in self._decimals:
            if only is None or variable in only:
                variable.set(self._for_jobs[variable].copy())


def _while_loading(call: Callable[[], T]) -> T:
    with loading():
        return call()
