"""Leaving unset fields out of a model's JSON, for a model that refuses its own defaults.

Pydantic does not validate a default, so `name: str = None` is common in partial updates.
"""

from collections import deque
from typing import Any

from queuety.defining import codec
from queuety.defining.encoding import dump_model
from queuety.defining.fields import class_fields, is_default, is_root_model


def dump_without_unset(model: Any) -> Any:
    return dump_model(model, exclude=_unset_in(model))


def _unset_in(value: Any) -> dict[Any, Any]:
    """In the form of pydantic's `exclude`. A value that the worker could not make again stays."""
    kind: type = type(value)
    if is_root_model(kind):
        return _unset_in(value.root)
    unset = {}
    if (fields := class_fields(kind)) is not None:
        parts = {it.attribute: getattr(value, it.attribute, None) for it in fields}
        if codec.is_pydantic(kind):
            at_default = {
                it.attribute for it in fields if is_default(parts[it.attribute], it.default)
            }
            unset = dict.fromkeys(at_default - value.model_fields_set, True)
    elif isinstance(value, list | tuple | deque):
        parts = dict[Any, Any](enumerate(value))
    else:
        parts = value if isinstance(value, dict) else {}
    return {step: inner for step, part in parts.items() if (inner := _unset_in(part))} | unset
