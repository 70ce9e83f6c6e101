"""The parameters of a constructor or function, each with its type hint."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import InitVar
from types import SimpleNamespace
from typing import Any, get_type_hints

from queuety.defining.fields import class_fields


def hint_of(target: Callable[..., object], parameter: inspect.Parameter) -> Any:
    """Resolve this one hint, so that an unrelated name under TYPE_CHECKING does no harm."""
    annotation = parameter.annotation
    if annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    hint: Any = get_type_hints(holder, *_namespaces(target, parameter.name))["hint"]
    if isinstance(hint, InitVar):
        hint = hint.type
    if parameter.kind is parameter.VAR_POSITIONAL:
        return tuple[hint, ...]
    return dict[str, hint] if parameter.kind is parameter.VAR_KEYWORD else hint


def return_hint_of(function: Callable[..., object]) -> Any:
    """`Any` if it has none, or one that cannot be resolved."""
    try:
        annotation = inspect.signature(function).return_annotation
        holder = SimpleNamespace(__annotations__={"hint": annotation})
        hint = get_type_hints(holder, *_namespaces(function, "return"))["hint"]
    except Exception:  # a hint in quotes is any expression
        return Any
    return Any if hint is inspect.Signature.empty else hint


def default_of(target: Callable[..., object], parameter: inspect.Parameter) -> object:
    """The value that it has when it is not given, or `parameter.empty`."""
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return () if parameter.kind is parameter.VAR_POSITIONAL else {}
    if isinstance(target, type) and parameter.default is not parameter.empty:
        attribute = attribute_of(target, parameter.name)
        for field in class_fields(target) or ():
            if field.attribute == attribute and field.has_factory:
                return field.default
    return parameter.default


def attribute_of(owner: type, parameter: str) -> str:
    """Where an instance keeps this parameter. attrs drops the underscore of a private field."""
    fields = getattr(owner, "__attrs_attrs__", ())
    return next((field.name for field in fields if field.alias == parameter), parameter)


def _namespaces(target: Callable[..., object], name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The names that were in scope where the parameter was written."""
    if not isinstance(target, type):
        return getattr(inspect.unwrap(target), "__globals__", {}), {}
    attribute = attribute_of(target, name)
    declaring = [each for each in target.__mro__ if attribute in inspect.get_annotations(each)]
    owner = (declaring or [each for each in target.__mro__ if "__init__" in vars(each)])[0]
    nested = {key: value for key, value in vars(owner).items() if isinstance(value, type)}
    return getattr(sys.modules.get(owner.__module__), "__dict__", {}), nested
