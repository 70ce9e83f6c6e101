"""The code and options of a workflow's step, a compensation or a batch's callback."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from queuety.definitions import registry
from queuety.definitions.definition import Definition
from queuety.definitions.dispatch import require_reachable
from queuety.definitions.job_classes import ClassDefinition
from queuety.definitions.names import chosen_name
from queuety.definitions.step_code import code_of, definition_for
from queuety.model.errors import OptionError
from queuety.model.jobs import old_workers
from queuety.model.option_combinations import require_companions
from queuety.model.options import JobTemplate, Options, Scope, check_options
from queuety.submit.carried_context import capture_context
from queuety.submit.job_specs import template_for
from queuety.submit.sinks import Sink

Code = Callable[..., object] | str  # a task, a class, a function, or a handler's name


class StepRef:
    def __init__(self, code: Code, offered: Sequence[str], options: Mapping[str, object]) -> None:
        """`offered` names the arguments that it will be called with."""
        self._options = check_options(options, Scope.STEP)
        self._definition = _definition(code)
        self.handler = self._definition.name if self._definition else chosen_name(code)
        is_named = isinstance(code, str) or not hasattr(code, "__name__")
        self.name: str = self.handler if is_named else getattr(code, "__name__", "")
        if self._definition:
            code_of(self._definition).takes(offered)
        self._refuse_merging(self._options)

    @property
    def has_known_cost(self) -> bool:
        return self._definition is not None or self._options.cost_units is not None

    def template(self, sink: Sink, shared_options: Options) -> JobTemplate:
        if self._definition:
            require_reachable(self.handler, self._definition.unreachable, sink)
        options, declared = self._options.over(shared_options), self._declared()
        functions = self._definition.option_functions if self._definition else ()
        for name in ("queue", "priority"):
            if name in functions and getattr(options, name) is None:
                raise OptionError(
                    f"the {name} of {self.handler} is a function of arguments that are not known "
                    f"yet; give this step or callback its own {name}="
                )
        if declared:
            self._refuse_merging(declared)
        require_companions(options, None if functions else declared)
        template = template_for(self.handler, options, declared, capture_context())
        if any(it in functions and getattr(options, it) is None for it in ("fair_key", "sequence")):
            template = replace(template, resolved=False)  # so a runner works out the keys early
        # With the suffix already, since an old worker may be the one that dispatches it.
        return old_workers.as_stored(template)

    def _refuse_merging(self, options: Options) -> None:
        for name in ("debounce", "unique_for"):
            if getattr(options, name) is not None:
                raise OptionError(
                    f"{self.handler} cannot have {name} as a step or a callback, since each run "
                    "and each batch needs a job of its own"
                )

    def _declared(self) -> Options | None:
        """What depends on the state is left to the runner."""
        definition = self._definition
        if isinstance(definition, ClassDefinition) and definition.varies:
            return definition.options_of(definition.target())
        return definition.options if definition else None


def _definition(code: Code) -> Definition | None:
    if isinstance(code, str):
        return registry.find(code)
    return definition_for(code)
