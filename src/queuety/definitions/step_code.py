"""Code that a workflow or a batch calls: with the state, the state and an item, or the batch."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

from queuety.definitions import registry
from queuety.definitions.definition import Definition
from queuety.definitions.handlers import HandlerDefinition
from queuety.definitions.job_classes import ClassDefinition
from queuety.definitions.names import dotted_name, why_unreachable
from queuety.definitions.tasks import TaskDefinition
from queuety.introspection.decorators import outer_signature
from queuety.introspection.signatures import form_taken, method_signature, needs_arguments
from queuety.model.errors import DefinitionError, UnknownHandler
from queuety.payloads.arguments import Arguments

# Those that this process has itself made steps of, which its `drain()` then need not look for.
known_steps: dict[str, Definition] = {}


class PlainStepDefinition(HandlerDefinition):
    """A plain class or function, which is a job only where a workflow or a batch names it."""

    def __init__(self, target: Any) -> None:
        super().__init__(dotted_name(target), target, {})

    @cached_property
    def unreachable(self) -> str | None:
        return why_unreachable(self.name)

    def rebuild(self, stored: bytes) -> Arguments:
        raise UnknownHandler(f"{self.name} is a step or a callback, and not a job by itself")

    def _require_handler(self) -> None:
        """`StepCode` knows which shapes will do."""


class StepCode:
    """Any kind of definition, as something to call with a few arguments."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        target = definition.target
        if inspect.isclass(target) and needs_arguments(target):
            raise DefinitionError(f"{definition.name} needs arguments to be built; it gets none")
        self.function: Callable[..., object] = getattr(target, "handle", target)
        is_method = self.function is not target
        self._signature = (
            method_signature(target, "handle") if is_method else outer_signature(target).signature
        )
        self.parameters = [*self._signature.parameters.values()]

    def takes(self, offered: Sequence[str]) -> int:
        """How many of these. It may do without the state or the batch, but not without an item."""
        forms = [tuple(offered), ()] if len(offered) == 1 else [tuple(offered)]
        return len(form_taken(self.definition.name, self._signature, forms))

    def bind(self, arguments: Sequence[Any]) -> tuple[Any, Callable[[Any], object]]:
        """The subject that middleware and hooks get, and the function that runs it."""
        definition = self.definition
        if isinstance(definition, TaskDefinition):
            return definition.subject_of(arguments, {}), definition.run
        if isinstance(definition, HandlerDefinition):
            rest, count = arguments[1:], len(arguments)
            subject = arguments[0] if arguments else {}
            return subject, lambda first: definition.call(*(first, *rest)[:count])
        return definition.target(), lambda job: job.handle(*arguments)


code_of = lru_cache(maxsize=1024)(StepCode)


def is_plain_step(target: Any) -> bool:
    if inspect.isclass(target):
        return callable(getattr(target, "handle", None))
    return inspect.isfunction(inspect.unwrap(target)) and not inspect.ismethod(target)


def definition_for(target: object) -> Definition:
    own = getattr(target, "__queuety__", None)
    is_instance = hasattr(target, "handle") and not inspect.isclass(target)
    if isinstance(own, ClassDefinition | TaskDefinition) and not is_instance:
        return own
    for definition in registry.definitions().values():
        if definition.target is target:
            return definition
    if not is_plain_step(target):
        raise DefinitionError(
            f"expected a task, a function or a class with handle(), not {target!r:.80}"
        )
    if (known := known_steps.get(dotted_name(target))) is None or known.target is not target:
        known = known_steps[dotted_name(target)] = PlainStepDefinition(target)
    return known
