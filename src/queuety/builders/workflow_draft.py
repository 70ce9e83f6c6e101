"""What a workflow's builder has been told, and the plan that it becomes at each dispatch."""

import itertools
from copy import copy
from typing import Any, NamedTuple, Self

from msgspec import json

from queuety.builders.step_ref import StepRef
from queuety.model import validators
from queuety.model.errors import OptionError
from queuety.model.hashing import hex_digest
from queuety.model.jobs.submission import NewRun, Submission
from queuety.model.options import NO_OPTIONS, Options
from queuety.model.workflows.plans import (
    DEFAULT_FOR_EACH_ITEMS,
    MAX_PLAN_BYTES,
    Budget,
    Node,
    WorkflowPlan,
)
from queuety.payloads.arguments import PlainPayload
from queuety.submit.carried_context import capture_context
from queuety.submit.sinks import Sink


class _Step(NamedTuple):
    kind: type[Node]
    name: str
    fields: dict[str, object]  # with a StepRef for a template, a draft for a plan


class WorkflowDraft:
    """Never changed once it is made, so builders and threads can share it."""

    def __init__(self, name: str) -> None:
        self.name = validators.checked("a workflow's name", validators.name, name)
        self.key: str | None = None
        self.options = NO_OPTIONS
        self.budgets: dict[Budget, int] = {"for_each_items": DEFAULT_FOR_EACH_ITEMS}
        self.within: float | None = None
        self.compensates_on_failure = False
        self.on_cancel: tuple[StepRef, ...] = ()
        self.size = 0  # how many steps, compensations and handlers it has
        self.depth = 0  # of the workflows inside it
        self._steps: dict[str, _Step] = {}

    def replace(self, **attributes: object) -> Self:
        made = copy(self)
        vars(made).update(attributes)
        return made

    def with_step(
        self, kind: type[Node], name: str | None, usual: str, fields: dict[str, Any]
    ) -> Self:
        if name in self._steps:
            raise OptionError(f"{self.name} already has a step called {name!r}")
        numbered = (f"{usual}#{number}" for number in itertools.count(2))
        free = name or next(
            it for it in itertools.chain([usual], numbered) if it not in self._steps
        )
        depth = max(self.depth, fields["plan"].depth + 1 if "plan" in fields else 0)
        if depth > validators.MAX_DEPTH:
            raise OptionError(
                f"{self.name} would nest workflows more than {validators.MAX_DEPTH} deep"
            )
        steps = self._steps | {free: _Step(kind, free, fields)}
        return self.replace(_steps=steps, size=self.size + 1, depth=depth)

    def position_of(self, name: object) -> int:
        names = list(self._steps)
        if name not in names:
            hint = f"; {validators.suggestion(name, names)}" if names else ""
            raise OptionError(f"{self.name} has no step {name!r} before this{hint}")
        return names.index(str(name))

    def with_compensation(self, compensation: StepRef) -> Self:
        last = next(reversed(self._steps.values()), None)
        if last is None or "compensation" in last.fields:
            raise OptionError("compensate_with follows the step that it undoes, once for each")
        step = last._replace(fields=last.fields | {"compensation": compensation})
        return self.replace(_steps=self._steps | {last.name: step}, size=self.size + 1)

    def with_cancel_handler(self, handler: StepRef) -> Self:
        return self.replace(on_cancel=(*self.on_cancel, handler), size=self.size + 1)

    def submission(self, sink: Sink, state: object, connection: object) -> Submission:
        plan, limit = self._plan(sink, NO_OPTIONS), sink.settings.max_payload_bytes
        self._require_known_costs(is_budgeted=False)
        if (size := len(json.encode(plan))) > MAX_PLAN_BYTES:
            raise OptionError(
                f"{self.name} takes {size:,} bytes to describe, and the limit is "
                f"{MAX_PLAN_BYTES:,}; for many like steps, use for_each"
            )
        stored = PlainPayload(self.name, "state").encode({} if state is None else state, limit)
        identity = json.encode(["workflow", self.name, self.key])
        identity += capture_context().for_unique_keys if self.key else b""
        unique_key = self.key and hex_digest(identity, 16)
        return Submission((), None, connection, NewRun(plan, stored, unique_key))

    def _require_known_costs(self, *, is_budgeted: bool) -> None:
        is_budgeted |= "cost_units" in self.budgets
        for step in self._steps.values():
            fields: dict[str, Any] = step.fields
            if "plan" in fields:
                fields["plan"]._require_known_costs(is_budgeted=is_budgeted)
            for part in filter(None, [fields.get("job"), *fields.get("jobs", ())]):
                if is_budgeted and not part.has_known_cost:
                    raise OptionError(
                        f"max_cost_units needs the cost of {part.handler}, which is not defined "
                        "here; import it first, or give the step cost_units="
                    )

    def _plan(self, sink: Sink, inherited: Options) -> WorkflowPlan:
        if not self._steps:
            raise OptionError(f"{self.name} needs at least one step")
        options = self.options.over(inherited)

        def stored(value: Any) -> Any:
            if isinstance(value, StepRef):
                return value.template(sink, options)
            if isinstance(value, WorkflowDraft):
                return value._plan(sink, options)
            return tuple(map(stored, value)) if isinstance(value, tuple) else value

        nodes: list[Any] = [
            step.kind(name=step.name, **{key: stored(it) for key, it in step.fields.items()})
            for step in self._steps.values()
        ]
        largest = sink.settings.max_payload_bytes
        budgets = dict(self.budgets)
        budgets["state_bytes"] = min(budgets.get("state_bytes", largest), largest)
        undoing = (self.compensates_on_failure, stored(self.on_cancel))
        return WorkflowPlan(self.name, tuple(nodes), budgets, self.within, *undoing)
