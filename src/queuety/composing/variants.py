"""Which builder a method changes: a copy, or the builder itself if the result is thrown away.

So `report.on_queue("vip").dispatch()` leaves `report` alone, and the statement `flow.then(a)` still
adds a step. What cannot be right in either way raises.
"""

import sys
import threading
import traceback
import weakref
from typing import Self

from queuety.composing.call_sites import Use, use_of_result
from queuety.composing.outlines import Outline
from queuety.dispatching.drafts import running_task
from queuety.dispatching.sinks import Sink
from queuety.model.errors import DispatchError


class Variant:
    """One version of a workflow's definition."""

    def __init__(self, outline: Outline, own: Sink | None) -> None:
        self._outline = outline
        self._own = own
        self._maker = _thread_and_task()
        self._is_from_an_import = _is_importing()
        self._is_dispatched = False
        self._chain_start: Self | None = None  # if this only links two calls of one expression
        # Until this is used: the builders that it was copied from, with their sizes at the time.
        self._sources: list[tuple[weakref.ref[Variant], int]] = []
        self._is_collected = False
        self._has_lost_a_change = False

    def _changed_to(self, outline: Outline) -> Self:
        use, start = use_of_result(sys._getframe(1)), self._chain_start or self
        if use is Use.DISCARDED:
            start._require_it_may_become(outline)
            start._outline = outline
            return start
        made = type(self)(outline, self._own)
        made._has_lost_a_change = self._has_lost_a_change
        made._is_collected = use is Use.COLLECTED
        if use is Use.CHAINED:
            made._chain_start = start
        elif not start._is_shared():
            earlier = [it for it in start._sources if it[0]()]
            made._sources = [*earlier, (weakref.ref(start), start._outline.size)]
            start._sources = []
        return made

    def _use(self) -> Outline:
        """For a dispatch, or as a child."""
        self._sources = (self._chain_start or self)._sources = []
        if self._has_lost_a_change:
            raise DispatchError(
                f"a change to {self._outline.name} was made on a copy, which was dropped; "
                "keep what each method returns, as in `flow = flow.then(step)`"
            )
        return self._outline

    def _note_dispatch(self) -> None:
        self._is_dispatched = (self._chain_start or self)._is_dispatched = True

    def _is_shared(self) -> bool:
        """Whether other runs than the caller's may depend on it."""
        is_ready = self._is_dispatched or (self._is_from_an_import and not _is_importing())
        return is_ready or self._maker != _thread_and_task()

    def _require_it_may_become(self, outline: Outline) -> None:
        if outline.key != self._outline.key:
            raise DispatchError(
                "a key is for one run; write `flow.idempotency_key(key).dispatch(state)`"
            )
        if self._is_shared():
            raise DispatchError(
                f"this statement would change {outline.name} for every later run; use the copy "
                "that the method returns, as in `mine = flow.on_queue(name)`"
            )

    def __del__(self) -> None:
        # As in `[flow.then(it) for it in steps]`. A finalizer cannot raise, so the dispatch does.
        for reference, size in self._sources:
            source = reference()
            if source and not source._is_dispatched:
                source._has_lost_a_change |= self._is_collected or self._outline.size > size


def _thread_and_task() -> tuple[int, int]:
    return threading.get_ident(), id(running_task())


def _is_importing() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(it.f_code.co_filename.startswith("<frozen importlib") for it, _ in frames)
