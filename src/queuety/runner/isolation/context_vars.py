"""The context variables that importing the app and its start hooks have set.

Each job runs in a copy of them, so that what it sets reaches no other job.
"""

import sys
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

from queuety.definitions.invoke.call import changes_between, set_variables
from queuety.submit.carried_context import without_carried_variables

T = TypeVar("T")

initial_context_of_job: ContextVar["InitialContext"] = ContextVar("queuety_initial_context")
is_loading = ContextVar("queuety_is_loading", default=False)  # true for imports and start hooks


@contextmanager
def loading() -> Iterator[None]:
    token = is_loading.set(True)
    try:
        yield
    finally:
        is_loading.reset(token)


class InitialContext:
    def __init__(self) -> None:
        self.flask: Any = None  # an app context of Flask's that the app has pushed
        self._context = without_carried_variables(copy_context())
        self._context.run(set_variables, {initial_context_of_job: self, is_loading: False})
        self._callers = self._context.copy()  # as it was before the app was loaded
        self._for_jobs = self._context.copy()  # changed only once a load has finished
        self._loading_lock = threading.Lock()  # only one thread at a time can be in a context
        self._lock = threading.Lock()
        self._decimals: list[ContextVar[Any]] = []
        self._find_mutable_values()

    def run(self, call: Callable[[], T]) -> T:
        """Load some of the app. What that sets holds for the caller, and for every later job.

        It is always the same context, or a stop hook could not reset what a start hook had set.
        """
        with self._loading_lock:
            before = self._context.copy()
            try:
                return self._context.run(_while_loading, call)
            finally:
                changes = changes_between(before, self._context)
                set_variables(changes)
                self._keep(changes)

    def keep_changes(self, before: Context) -> None:
        """Give later jobs what an import inside this job has set since then.

        A variable that the job itself had set is left out, since its new value may hold the job's.
        """
        changes = changes_between(before, copy_context()).items()
        self._keep({it: new for it, new in changes if before.get(it) is self._for_jobs.get(it)})

    def pass_to_caller(self) -> None:
        """A later `drain()` imports nothing again, and must start with the same variables."""
        set_variables(changes_between(self._callers, self._context))

    def copy(self) -> Context:
        context = self._for_jobs.copy()
        if self._decimals:
            context.run(self._copy_decimals)
        return context

    def _keep(self, changes: dict[ContextVar[Any], Any]) -> None:
        if changes:
            with self._lock:
                self._for_jobs.run(set_variables, changes)
                self._find_mutable_values()
            self._copy_decimals(only=changes)

    def _find_mutable_values(self) -> None:
        """Jobs change `decimal`'s precision and Flask's `g` in place."""
        decimal = getattr(sys.modules.get("decimal"), "Context", ())
        flask = getattr(sys.modules.get("flask.ctx"), "AppContext", ())
        values = dict(self._for_jobs)
        self._decimals = [it for it, value in values.items() if isinstance(value, decimal)]
        # A context that the caller of `drain()` pushed is not copied: its jobs share its session.
        pushed = (value for it, value in values.items() if value is not self._callers.get(it))
        self.flask = next((value for value in pushed if isinstance(value, flask)), None)

    def _copy_decimals(self, only: Container[ContextVar[Any]] | None = None) -> None:
        for variable in self._decimals:
            if only is None or variable in only:
                variable.set(self._for_jobs[variable].copy())


def _while_loading(call: Callable[[], T]) -> T:
    with loading():
        return call()
