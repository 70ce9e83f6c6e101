"""The builder that `workflow` returns."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, Unpack

from queuety.builders.step_ref import Code, StepRef
from queuety.builders.workflow_copies import CopyingBuilder
from queuety.model import validators
from queuety.model.errors import OptionError
from queuety.model.jobs.states import Priority
from queuety.model.option_keywords import StepKeywords
from queuety.model.options import Scope, check_options
from queuety.model.validators import Duration, checked, optional
from queuety.model.workflows import plans
from queuety.submit.async_dispatch import submit
from queuety.submit.sinks import current_sink, submit_to
from queuety.submit.unsent_jobs import send_unsent_jobs

Mode = Literal["all", "first_success", "quorum"]

_STATE = ["state"]


class WorkflowBuilder(CopyingBuilder):
    """A workflow's definition. It stores nothing by itself, and can be dispatched many times.

    Each method returns a changed copy. A statement that ignores the result changes this builder.
    """

    # Steps

    def then(self, step: Code, name: str | None = None, **options: Unpack[StepKeywords]) -> Self:
        """Call `step(state)`, and merge the dict that it returns into the state."""
        for kind, method in ((WorkflowBuilder, "run_workflow"), (list, "parallel")):
            if isinstance(step, kind):
                raise OptionError(f"then takes one step; give that to {method}")
        part = StepRef(step, _STATE, options)
        return self._add(plans.Call, name, part.name, job=part)

    def parallel(
        self, steps: Iterable[Code], name: str | None = None, **options: Unpack[StepKeywords]
    ) -> Self:
        """Call them all at once, and merge what each has changed."""
        if isinstance(steps, str | set | frozenset) or not isinstance(steps, Iterable):
            raise OptionError(f"parallel takes a list of steps, not {steps!r:.80}")
        parts = tuple(StepRef(step, _STATE, options) for step in steps)
        return self._add(plans.Parallel, name, "parallel", jobs=parts)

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
        part, key = StepRef(step, ["state", "item"], options), checked("key", validators.name, key)
        result_key = optional("result_key", validators.name, result_key) or f"{key}_results"
        fields = {"key": key, "result_key": result_key, "needed": _needed(mode, quorum)}
        return self._add(plans.ForEach, name, part.name, job=part, **fields)

    def delay(self, duration: Duration, name: str | None = None) -> Self:
        """Wait this long before the next step. No worker is occupied meanwhile."""
        seconds = checked("delay", validators.seconds, duration)
        return self._add(plans.Delay, name, "delay", seconds=seconds)

    def wait_for_signal(
        self,
        signal: str,
        result_key: str | None = None,
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> Self:
        """Go on when `queuety.signal` sends this, and fail if that takes longer than `timeout`."""
        fields = {
            "signal": checked("signal", validators.name, signal),
            "result_key": optional("result_key", validators.name, result_key),
            "timeout": optional("timeout", validators.span, timeout),
        }
        return self._add(plans.WaitForSignal, name, signal, **fields)

    def repeat_until(
        self, step_name: str, condition: Code, max_iterations: int, name: str | None = None
    ) -> Self:
        """Go back to that step until `condition`, a key or a function of the state, holds."""
        is_key = isinstance(condition, str)
        fields = {
            "target": self._draft.position_of(step_name),
            "condition": checked("condition", validators.name, condition)
            if is_key
            else StepRef(condition, _STATE, {}),
            "most": checked("max_iterations", validators.count, max_iterations),
        }
        return self._add(plans.Repeat, name, "repeat_until", **fields)

    def run_workflow(
        self, child: "WorkflowBuilder", result_key: str | None = None, name: str | None = None
    ) -> Self:
        """Run the child on a copy of the state, and merge the state that it ends with."""
        if not isinstance(child, WorkflowBuilder):
            raise OptionError(f"run_workflow takes an undispatched workflow, not {child!r:.80}")
        if (plan := child._use()).key:
            raise OptionError("a child workflow cannot have an idempotency key")
        result_key = optional("result_key", validators.name, result_key)
        return self._add(plans.Child, name, plan.name, plan=plan, result_key=result_key)

    # Undoing

    def compensate_with(self, compensation: Code, **options: Unpack[StepKeywords]) -> Self:
        """Undo the step before this, if the run is cancelled after it."""
        part = StepRef(compensation, _STATE, options)
        return self._changed_to(self._draft.with_compensation(part))

    def compensate_on_failure(self) -> Self:
        """Run the compensations when a run fails, and not only when it is cancelled."""
        return self._set(compensates_on_failure=True)

    def on_cancel(self, handler: Code, **options: Unpack[StepKeywords]) -> Self:
        """Call `handler(state)` when a cancelled run has been compensated."""
        return self._changed_to(self._draft.with_cancel_handler(StepRef(handler, _STATE, options)))

    # The whole run

    def on_queue(self, name: str) -> Self:
        """For every job that is not given a queue of its own here."""
        return self._option("queue", name)

    def with_priority(self, priority: Priority | int | str) -> Self:
        """Give this priority to every step that has none in its own options."""
        return self._option("priority", priority)

    def must_complete_within(self, duration: Duration) -> Self:
        """Fail a run that has not completed this long after it was dispatched or retried."""
        return self._set(within=checked("must_complete_within", validators.span, duration))

    def max_cost_units(self, units: int) -> Self:
        """Fail a run before its steps and its children's would cost more than this in all."""
        return self._budget("cost_units", units)

    def max_transitions(self, steps: int) -> Self:
        """Fail a run before it would enter more steps than this, waits included."""
        return self._budget("transitions", steps)

    def max_for_each_items(self, items: int) -> Self:
        """Fail a run before one `for_each` would have more items. The default is 100,000."""
        return self._budget("for_each_items", items)

    def max_state_bytes(self, size: int) -> Self:
        """Fail a run if its state, as JSON, would be larger than this."""
        return self._budget("state_bytes", size)

    def max_started_workflows(self, children: int) -> Self:
        """Fail a run before it and its children would start more child workflows than this."""
        return self._budget("started_workflows", children)

    def idempotency_key(self, key: validators.Key) -> Self:
        """Have a dispatch return the run that has this key, if there is one."""
        return self._set(key=checked("the key", validators.key, key))

    # Dispatching

    def dispatch(self, state: Mapping[str, Any] | None = None, *, connection: object = None) -> int:
        """Start a run, and return its id or, if a stored run has the same key, that one's."""
        draft = self._use()
        send_unsent_jobs()
        sink = current_sink(self._own)
        (run_id,) = submit_to(sink, draft.submission(sink, state, connection))
        self._note_dispatch()
        return run_id

    async def adispatch(
        self, state: Mapping[str, Any] | None = None, *, connection: object = None
    ) -> int:
        """`dispatch`, without blocking the event loop."""
        draft, sink = self._use(), current_sink(self._own)
        submission = draft.submission(sink, state, None)
        (run_id,) = await submit(sink, lambda: submission, connection)
        self._note_dispatch()
        return run_id

    def _add(self, kind: type[plans.Node], name: str | None, usual: str, **fields: object) -> Self:
        name = optional("name", validators.name, name)
        return self._changed_to(self._draft.with_step(kind, name, usual, fields))

    def _set(self, **attributes: object) -> Self:
        return self._changed_to(self._draft.replace(**attributes))

    def _option(self, option: str, value: object) -> Self:
        return self._set(
            options=check_options({option: value}, Scope.STEP).over(self._draft.options)
        )

    def _budget(self, budget: plans.Budget, most: int) -> Self:
        is_none = type(most) is int and not most  # "no children" is a budget too
        most = 0 if is_none else checked(f"max_{budget}", validators.count, most)
        return self._set(budgets=self._draft.budgets | {budget: most})


def _needed(mode: object, quorum: object) -> int | None:
    if mode not in ("all", "first_success", "quorum"):
        raise OptionError(f"mode must be all, first_success or quorum, not {mode!r}")
    if (mode == "quorum") != (quorum is not None):
        raise OptionError('give mode="quorum" and quorum= together')
    return 1 if mode == "first_success" else optional("quorum", validators.count, quorum)
