"""Telling which job, and which of its steps, a thread is working for."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from msgspec.structs import replace

from queuety.model.current_job import (
    StepContext,
    in_step_context,
    step_context,
)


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


def _call_in(context: StepContext, call: Callable[[], object]) -> object:
    with in_step_context(context):
        return call()
