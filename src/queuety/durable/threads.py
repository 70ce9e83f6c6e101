"""Telling which job, and which of its steps, a thread is working for."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import Any

from msgspec.structs import replace

from queuety.model.current_job import (
    StepContext,
    in_step_context,
    is_on_unknown_thread,
    step_context,
)
from queuety.model.errors import DispatchError

is_shared_runner = Event()  # whether this process runs several jobs at once


@functools.cache
def follow_thread_pools() -> None:
    """A pool copies no context variable, so a step that it ran would be taken for a plain call."""
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def submit_for_the_job(pool: Any, call: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        if (context := step_context()) is None:
            return submit(pool, call, *args, **kwargs)
        pooled = replace(context, pooled_at=time.monotonic())
        return submit(pool, _call_in, pooled, functools.partial(call, *args, **kwargs))

    ThreadPoolExecutor.submit = submit_for_the_job  # type: ignore[method-assign]


def require_known_thread(name: str) -> None:
    if is_shared_runner.is_set() and is_on_unknown_thread():
        raise DispatchError(
            f"the step {name} was called on a thread that belongs to no job, so it could not be "
            "saved; start the thread with a ThreadPoolExecutor, or with copy_context().run"
        )


def _call_in(context: StepContext, call: Callable[[], object]) -> object:
    with in_step_context(context):
        return call()
