"""The context variables that importing the app and its start hooks have set.

Each job runs in a copy of them, so that what it sets reaches no other job.
"""

import sys
import threading
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

from queuety.defining.calling import adopt_changes

T = TypeVar("T")


class AppContext:
    def __init__(self) -> None:
        self._context = copy_context()
        self._lock = threading.Lock()  # only one thread at a time can be in a context
        self._decimals: list[ContextVar[Any]] = []
        self._find_decimals()

    def run(self, call: Callable[[], T]) -> T:
        """What this call sets holds for the caller too, and for every later job.

        It is always the same context, or a stop hook could not reset what a start hook had set.
        """
        with self._lock:
            before = self._context.copy()
            try:
                return self._context.run(call)
            finally:
                self._find_decimals()
                adopt_changes(before, self._context)
                self._copy_decimals()

    def copy(self) -> Context:
        context = self._context.copy()
        if self._decimals:
            context.run(self._copy_decimals)
        return context

    def _find_decimals(self) -> None:
        """`decimal` keeps its precision in a value that jobs change in place."""
        kind = getattr(sys.modules.get("decimal"), "Context", ())
        self._decimals = [it for it, value in self._context.items() if isinstance(value, kind)]

    def _copy_decimals(self) -> None:
        for variable in self._decimals:
            variable.set(self._context[variable].copy())
