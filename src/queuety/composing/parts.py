"""A step, a compensation or a callback, from the moment it is named until it is dispatched."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from queuety.defining import registry
from queuety.defining.classes import ClassDefinition
from queuety.defining.definition import Definition
from queuety.defining.names import chosen_name
from queuety.defining.preparing import require_reachable
from queuety.defining.steps import code_of, definition_for
from queuety.dispatching.sinks import Sink
from queuety.dispatching.specs import PreparedJob, specify
from queuety.dispatching.traces import current_trace
from queuety.model.options import OPTION_CHECKS, Options, check_options
from queuety.model.owners import Template

Code = Callable[..., object] | str  # a task, a class, a function, or a handler's name


class Part:
    def __init__(self, code: Code, offered: Sequence[str], options: Mapping[str, object]) -> None:
        """`offered` names the arguments that it will be called with."""
        self._options = check_options(options, OPTION_CHECKS)
        self._definition = _definition(code)
        self._latest: tuple[object, Template] | None = None  # a workflow is dispatched many times
        self.handler = self._definition.name if self._definition else chosen_name(code)
        is_named = isinstance(code, str) or not hasattr(code, "__name__")
        self.name: str = self.handler if is_named else getattr(code, "__name__", "")
        if self._definition:
            code_of(self._definition).takes(offered)

    @property
    def has_known_cost(self) -> bool:
        return self._definition is not None or "cost_units" in self._options

    def template(self, sink: Sink, shared_options: Mapping[str, Any]) -> Template:
        if self._definition:
            require_reachable(self.handler, self._definition.unreachable, sink)
        terms = (self._declared(), dict(shared_options), current_trace())
        if (latest := self._latest) is None or latest[0] != terms:
            job = PreparedJob(self.handler, b"", terms[0], None, bytes)
            latest = self._latest = terms, specify(job, terms[1] | self._options).template
        return latest[1]

    def _declared(self) -> Options | None:
        """What depends on the state is left to the runner."""
        definition = self._definition
        if isinstance(definition, ClassDefinition) and definition.varies:
            return definition.options_of(definition.target())
        return definition.options if definition else None


def _definition(code: Code) -> Definition | None:
    if isinstance(code, str):
        return registry.definitions().get(code)
    return definition_for(code)
