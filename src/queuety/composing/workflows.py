"""The builder that `workflow` returns."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any, Literal, Self, Unpack

from queuety.composing.outlines import Outline
from queuety.composing.parts import Code, Part
from queuety.dispatching.awaiting import submit
from queuety.dispatching.drafts import send_held_jobs
from queuety.dispatching.sinks import Sink, current_sink
from queuety.dispatching.specs import StepKeywords, check_dispatch_options
from queuety.model import values
from queuety.model.errors import OptionError
from queuety.model.statuses import Priority
from queuety.model.values import Duration, checked, optional
from queuety.model.warning import warn
from queuety.model.workflows import plans

Mode = Literal["all", "first_success", "quorum"]

_STATE = ["state"]


class WorkflowBuilder:
    """A workflow's definition. It stores nothing by itself, and can be dispatched many times."""

    _is_forgotten = False

    def __init__(self, name: str, own: Sink | None) -> None:
        self._outline = Outline(checked("a workflow's name", values.name, name))
        self._own = own
        self._key: str | None = None

    # Steps

    def then(self, step: Code, name: str | None = None, **options: Unpack[StepKeywords]) -> Self:
        """Call `step(state)`, and merge the dict that it returns into the state."""
        for kind, method in ((WorkflowBuilder, "run_workflow"), (list, "parallel")):
            if isinstance(step, kind):
                raise OptionError(f"then takes one step; give that to {method}")
        part = Part(step, _STATE, options)
        return self._add(plans.Call, name, part.name, job=part)

    def parallel(
        self, steps: Iterable[Code], name: str | None = None, **options: Unpack[StepKeywords]
    ) -> Self:
        """Call them all at once, and merge what each has changed."""
        if isinstance(steps, str | set | frozenset) or not isinstance(steps, Iterable):
            raise OptionError(f"parallel takes a list of steps, not {steps!r:.80}")
        parts = tuple(Part(step, _STATE, options) for step in steps)
        return self._add(plans.Parallel, name, "parallel", jobs=parts, fails_on_conflict=True)

    def for_each(
        self,
        key: str,
        step: Code,
        result_key: str | None = None,
        mode: Mode = "all",
        quorum: int | None = None,
        name: str | None = None,
        **options: Unpack[StepKeywords],
    ) -> Self:
        """Call `step(state, item)` for each item of `state[key]`, and list the results in order."""
        part, key = Part(step, ["state", "item"], options), checked("key", values.name, key)
        result_key = optional("result_key", values.name, result_key) or f"{key}_results"
        terms = {"key": key, "result_key": result_key, "needed": _needed(mode, quorum)}
        return self._add(plans.ForEach, name, part.name, job=part, **terms)

    def delay(self, duration: Duration, name: str | None = None) -> Self:
        seconds = checked("delay", values.seconds, duration)
        return self._add(plans.Delay, name, "delay", seconds=seconds)

    def wait_for_signal(
        self,
        signal: str,
        result_key: str | None = None,
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> Self:
        """Go on when `queuety.signal` sends this, and fail if that takes longer than `timeout`."""
        terms = {
            "signal": checked("signal", values.name, signal),
            "result_key": optional("result_key", values.name, result_key),
            "timeout": optional("timeout", values.span, timeout),
        }
        return self._add(plans.WaitForSignal, name, signal, **terms)

    def repeat_until(
        self, step_name: str, condition: Code, max_iterations: int, name: str | None = None
    ) -> Self:
        """Go back to that step until `condition`, a key or a function of the state, holds."""
        is_key = isinstance(condition, str)
        terms = {
            "target": self._outline.position_of(step_name),
            "condition": checked("condition", values.name, condition)
            if is_key
            else Part(condition, _STATE, {}),
            "most": checked("max_iterations", values.count, max_iterations),
        }
        return self._add(plans.Repeat, name, "repeat_until", **terms)

    def run_workflow(
        self, child: "WorkflowBuilder", result_key: str | None = None, name: str | None = None
    ) -> Self:
        """Run the child on a copy of the state, and merge the state that it ends with."""
        if not isinstance(child, WorkflowBuilder):
            raise OptionError(f"run_workflow takes an undispatched workflow, not {child!r:.80}")
        child._is_forgotten = False
        if child._key:
            raise OptionError("a child workflow cannot have an idempotency key")
        plan, result_key = child._outline.copy(), optional("result_key", values.name, result_key)
        return self._add(plans.Child, name, plan.name, plan=plan, result_key=result_key)

    # Undoing

    def compensate_with(self, compensation: Code, **options: Unpack[StepKeywords]) -> Self:
        """Undo the step before this, if the run is cancelled after it."""
        self._outline.compensate_last(Part(compensation, _STATE, options))
        return self

    def compensate_on_failure(self) -> Self:
        self._outline.compensates_on_failure = True
        return self

    def on_cancel(self, handler: Code, **options: Unpack[StepKeywords]) -> Self:
        """Call `handler(state)` when a cancelled run has been compensated."""
        self._outline.on_cancel += (Part(handler, _STATE, options),)
        return self

    # The whole run

    def on_queue(self, name: str) -> Self:
        """For every job that is not given a queue of its own here."""
        self._outline.options |= check_dispatch_options({"queue": name})
        return self

    def with_priority(self, priority: Priority | int | str) -> Self:
        self._outline.options |= check_dispatch_options({"priority": priority})
        return self

    def must_complete_within(self, duration: Duration) -> Self:
        self._outline.within = checked("must_complete_within", values.span, duration)
        return self

    def max_cost_units(self, units: int) -> Self:
        return self._budget("cost_units", units)

    def max_transitions(self, steps: int) -> Self:
        return self._budget("transitions", steps)

    def max_for_each_items(self, items: int) -> Self:
        return self._budget("for_each_items", items)

    def max_state_bytes(self, size: int) -> Self:
        return self._budget("state_bytes", size)

    def max_started_workflows(self, children: int) -> Self:
        return self._budget("started_workflows", children)

    def idempotency_key(self, key: values.Key) -> Self:
        """A copy with this key, so that a definition which many callers share keeps none."""
        keyed, self._is_forgotten = copy(self), False
        keyed._is_forgotten = False
        keyed._outline, keyed._key = self._outline.copy(), checked("the key", values.key, key)
        keyed._is_forgotten = True
        return keyed

    # Dispatching

    def dispatch(self, state: Mapping[str, Any] | None = None, *, connection: object = None) -> int:
        """Start a run, and return its id or, if a stored run has the same key, that one's."""
        self._is_forgotten = False
        send_held_jobs()
        sink = current_sink(self._own)
        return sink.submit(self._outline.submission(sink, state, self._key, connection))[0]

    async def adispatch(
        self, state: Mapping[str, Any] | None = None, *, connection: object = None
    ) -> int:
        """`dispatch`, without blocking the event loop."""
        self._is_forgotten = False
        sink = current_sink(self._own)
        submission = self._outline.submission(sink, state, self._key, None)
        return (await submit(sink, lambda: submission, connection))[0]

    def _add(self, kind: type[plans.Node], name: str | None, usual: str, **fields: object) -> Self:
        self._outline.add(kind, optional("name", values.name, name), usual, fields)
        return self

    def _budget(self, budget: plans.Budget, most: int) -> Self:
        is_none = type(most) is int and not most  # "no children" is a budget too
        self._outline.budgets[budget] = (
            0 if is_none else checked(f"max_{budget}", values.count, most)
        )
        return self

    def __del__(self) -> None:
        if self._is_forgotten:
            warn("idempotency_key() returns a copy of the workflow, and that was never dispatched")


def _needed(mode: object, quorum: object) -> int | None:
    if mode not in ("all", "first_success", "quorum"):
        raise OptionError(f"mode must be all, first_success or quorum, not {mode!r}")
    if (mode == "quorum") != (quorum is not None):
        raise OptionError('give mode="quorum" and quorum= together')
    return 1 if mode == "first_success" else optional("quorum", values.count, quorum)
