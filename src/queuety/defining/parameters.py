"""The parameters of a constructor or function, each with its type hint."""

import inspect
from collections.abc import Callable
from dataclasses import InitVar
from typing import Any

from queuety.defining.codec import is_pydantic
from queuety.defining.fields import class_fields, pydantic_fields
from queuety.defining.hints import names_in_class, resolved
from queuety.defining.signatures import annotations_of, signature_of


def hint_of(
    target: Callable[..., object], parameter: inspect.Parameter, *, annotated: bool = False
) -> Any:
    """`Any` if it has none, or one that cannot be resolved. `annotated` keeps `Annotated`."""
    if parameter.annotation is parameter.empty:
        return Any
    hint: Any = resolved(parameter.annotation, *_namespaces(target, parameter.name), annotated)
    if isinstance(hint, InitVar):
        hint = hint.type
    if parameter.kind is parameter.VAR_POSITIONAL:
        return tuple[hint, ...]
    return dict[str, hint] if parameter.kind is parameter.VAR_KEYWORD else hint


def return_hint_of(function: Callable[..., object]) -> Any:
    """`Any` if it has none, or one that cannot be resolved."""
    annotation = signature_of(function).return_annotation
    if annotation is inspect.Signature.empty:
        return Any
    return resolved(annotation, *_namespaces(function, "return"), False)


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
    if is_pydantic(owner):  # whose parameters are named after its aliases
        aliases = {
            name: (it.alias, it.validation_alias) for name, it in pydantic_fields(owner).items()
        }
        return next((name for name in aliases if parameter in aliases[name]), parameter)
    fields = getattr(owner, "__attrs_attrs__", ())
    return next((field.name for field in fields if field.alias == parameter), parameter)


def _namespaces(target: Callable[..., object], name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The names that were in scope where the parameter was written."""
    if not isinstance(target, type):
        return getattr(inspect.unwrap(target), "__globals__", {}), {}
    attribute = attribute_of(target, name)
    declaring = [each for each in target.__mro__ if attribute in annotations_of(each)]
    owner = (declaring or [each for each in target.__mro__ if "__init__" in vars(each)])[0]
    return names_in_class(owner)
