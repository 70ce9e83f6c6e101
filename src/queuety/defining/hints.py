"""Resolving type hints, and taking them apart."""

import sys
import typing
from collections.abc import Iterator
from dataclasses import InitVar
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from queuety.defining.codec import is_pydantic
from queuety.defining.fields import class_fields, has_fields, pydantic_fields
from queuety.defining.signatures import annotations_of

Names = dict[str, Any]

# By name, since typing_extensions has its own.
_QUALIFIERS = ("Final", "Required", "NotRequired", "ReadOnly")


def resolved(annotation: Any, outer: Names, inner: Names, annotated: bool) -> Any:
    """One hint by itself, so that a name under TYPE_CHECKING makes only this one `Any`."""
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})  # which allows `Final`
    try:
        return get_type_hints(holder, outer, inner, include_extras=annotated)["hint"]
    except Exception:  # a hint in quotes is any expression
        return Any


def names_in_class(owner: type) -> tuple[Names, Names]:
    """Those that were in scope in its body."""
    inner: Names = {key: value for key, value in vars(owner).items() if isinstance(value, type)}
    inner |= {it.__name__: it for it in getattr(owner, "__type_params__", ())}
    return getattr(sys.modules.get(owner.__module__), "__dict__", {}), inner


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


@lru_cache(maxsize=1024)
def field_hints(kind: type) -> Names:
    """By attribute. `Any` for one that cannot be resolved."""
    if is_pydantic(kind):
        return {name: field.annotation for name, field in pydantic_fields(kind).items()}
    if not (has_fields(kind) or is_named_tuple(kind)):
        return {}
    if (hints := all_hints_of(kind)) is None:
        hints = {
            name: resolved(annotation, *names_in_class(base), True)
            for base in reversed(kind.__mro__)
            for name, annotation in annotations_of(base).items()
        }
    return hints


@lru_cache(maxsize=1024)
def all_hints_of(kind: type) -> Names | None:
    """None if one of them cannot be resolved."""
    try:
        return get_type_hints(kind, include_extras=True)
    except Exception:
        return None


def bare(hint: Any) -> Any:
    """Without what only renames it or qualifies it."""
    return unwrapped(hint)[0]


def unwrapped(hint: Any) -> tuple[Any, list[object]]:
    """`bare`, and what `Annotated` has said about it."""
    metadata: list[object] = []
    while True:
        origin = get_origin(hint)
        if origin is Annotated:
            hint, *more = get_args(hint)
            metadata += more
        elif getattr(origin, "_name", None) in _QUALIFIERS:
            hint = get_args(hint)[0]
        elif isinstance(hint, InitVar):
            hint = hint.type
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif isinstance(hint, TypeVar):
            hint = hint.__bound__ or Any
        elif type(origin or hint).__name__ == "TypeAliasType":
            hint = _value_of_alias(origin or hint, get_args(hint))
        elif isinstance(hint, str | typing.ForwardRef):
            return Any, metadata
        else:
            return type(None) if hint is None else hint, metadata


def filled_in(hint: Any, variables: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    """With the arguments of a generic class in place of its variables."""
    given = dict(zip(variables, arguments, strict=False))
    if isinstance(hint, TypeVar):
        return given.get(hint, hint)
    own = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
    return hint[tuple(given.get(it, it) for it in own)] if own and given else hint


def classes_in(hint: Any, *, into_models: bool) -> Iterator[type]:
    """At any depth, through fields too."""
    waiting, seen = [hint], {}
    while waiting:
        if id(hint := waiting.pop()) in seen:
            continue
        seen[id(hint)] = hint  # kept, so that no other object gets its id
        if type(alias := get_origin(hint) or hint).__name__ == "TypeAliasType":
            waiting += [_value_of_alias(alias, ()), *get_args(hint)]  # which may hold itself
            continue
        hint = bare(hint)
        kind = get_origin(hint) or hint
        waiting += () if kind is Literal else get_args(hint)
        if isinstance(kind, type):
            yield kind
            if into_models or not is_pydantic(kind):
                fields = {it.attribute for it in class_fields(kind) or ()}
                hints = field_hints(kind).items()
                waiting += [it for name, it in hints if name in fields or not fields]


def _value_of_alias(alias: Any, arguments: tuple[Any, ...]) -> Any:
    try:
        return filled_in(alias.__value__, alias.__type_params__, arguments)
    except NameError:
        return Any
