"""JSON to values, guided by type hints.

msgspec decodes a whole value at once where it can. Any other hint is taken apart, until what is
left is msgspec's or pydantic's.
"""

from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, abc, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import EnumType
from functools import cache
from types import GenericAlias, UnionType
from typing import Any, Literal, Protocol, Union, get_args, get_origin

from msgspec import Raw, Struct, ValidationError, convert, json

from queuety.introspection import known_types
from queuety.introspection.class_fields import class_fields, has_fields, is_typed_dict
from queuety.introspection.signatures import annotations_of
from queuety.introspection.type_hints import (
    all_hints_of,
    bare,
    classes_in,
    field_hints,
    filled_in,
    is_named_tuple,
)
from queuety.model.stored_json import split_fields
from queuety.payloads.encoding import encode
from queuety.payloads.pydantic_dumps import as_keywords

Decode = Callable[[bytes | Raw], Any]

_items = json.Decoder(list[Raw]).decode

_CONCRETE: dict[type, type] = {
    **dict.fromkeys((abc.Iterable, abc.Reversible, abc.Collection, abc.Sequence), list),
    abc.MutableSequence: list,
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
}
_COLLECTIONS = (list, tuple, set, frozenset, deque, UserList)
_MAPPINGS = (dict, UserDict, ChainMap)
_NATIVE = (list, tuple, set, frozenset, dict)
_FACTORIES = (list, dict, set, int, float, str, bool, Decimal, deque, Counter, OrderedDict)


class CannotRebuild(TypeError):
    """The hint is at fault, and not the JSON."""


class Decoders:
    def __init__(
        self, build_model: Callable[[Any, Any], object], union: Callable[[list[Decode]], Decode]
    ) -> None:
        """`build_model` takes a pydantic class and plain JSON. `union` chooses among members."""
        self._build_model = build_model
        self._union = union

    def decoder(self, hint: Any) -> Decode:
        """One for plain JSON, if nothing can be made of the hint."""
        if not any(map(_needs_parts, classes_in(hint, into_models=False))):
            # msgspec refuses some unions and enums, and an alias that holds itself.
            with suppress(TypeError, NameError, RecursionError):
                return self.at_once(hint)
        return self._by_parts(bare(hint))

    def at_once(self, hint: Any) -> Decode:
        """Raises TypeError for a hint that msgspec does not take."""
        return json.Decoder(hint, dec_hook=self._restore).decode

    def _restore(self, kind: Any, stored: Any) -> object:
        """For a class that msgspec does not know."""
        kind = get_origin(kind) or kind
        is_base_model = kind.__module__ == "pydantic.main"  # which has no fields
        if known_types.is_pydantic(kind) and not is_base_model:
            return self._build_model(kind, stored)
        if isinstance(stored, kind):
            return stored
        if issubclass(kind, known_types.STORED_AS_TEXT):
            return kind(convert(stored, str))
        if issubclass(kind, datetime | date | time):
            return kind.fromisoformat(stored)
        bases = [it for it in (str, int, float, bytes, Decimal) if issubclass(kind, it)]
        if base := known_types.numpy_number(kind) or next(iter(bases), None):
            return kind(convert(stored, base))
        raise CannotRebuild(f"{kind.__qualname__} objects cannot be rebuilt from JSON")

    def _later(self, hint: Any) -> Decode:
        """Made at its first use, since a class or an alias may hold itself."""
        made = cache(lambda: self.decoder(hint))
        return lambda stored: made()(stored)

    def _by_parts(self, hint: Any) -> Decode:
        kind, parts = get_origin(hint) or hint, get_args(hint)
        if kind in (Union, UnionType):
            return self._union([*map(self._later, sorted(parts, key=_place_in_union))])
        if kind is Literal:
            return _one_of(parts, "Invalid value")
        if isinstance(kind, EnumType):
            return _one_of([*kind], "Invalid enum value")
        if not isinstance(kind, type) or Protocol in kind.__bases__:
            return json.decode
        if has_fields(kind) or is_named_tuple(kind):
            return self._by_fields(kind, parts)
        if plain := known_types.type_in_worker(kind):
            return self.at_once(plain)
        if known_types.is_pydantic_type(kind):
            return lambda stored: known_types.adapter_for(hint).validate_json(bytes(stored))
        kind = _CONCRETE.get(kind, kind)
        if issubclass(kind, _MAPPINGS):
            return self._mapping(kind, parts or _inherited_arguments(kind))
        if issubclass(kind, _COLLECTIONS):
            return self._collection(kind, parts or _inherited_arguments(kind))
        with suppress(TypeError):
            return self.at_once(kind)
        return json.decode

    def _collection(self, kind: Any, parts: tuple[Any, ...]) -> Decode:
        if issubclass(kind, tuple) and parts and ... not in parts:
            each = [*map(self._later, parts)]
            return lambda stored: kind(_in_order(each, _items(stored), len(each)))
        item = self._later(parts[0] if parts else Any)
        return lambda stored: kind([*map(item, _items(stored))])

    def _mapping(self, kind: Any, parts: tuple[Any, ...]) -> Decode:
        key_hint, value_hint = (*parts, Any, Any)[:2]
        keys, value = self._keys(key_hint), self._later(value_hint)
        arguments = []
        if kind is defaultdict:  # whose factory is not stored
            factory = get_origin(bare(value_hint)) or bare(value_hint)
            arguments = [factory if factory in _FACTORIES else None]
        return lambda stored: kind(*arguments, {key: value(it) for key, it in keys(stored).items()})

    def _keys(self, hint: Any) -> Decode:
        """Gives a dict whose values are still JSON."""
        if not any(map(_needs_parts, classes_in(hint, into_models=False))):
            with suppress(TypeError):
                return self.at_once(GenericAlias(dict, (hint, Raw)))
        key = self._later(hint)
        return lambda stored: {
            key(json.encode(text)): it for text, it in split_fields(stored).items()
        }

    def _by_fields(self, kind: Any, arguments: tuple[Any, ...]) -> Decode:
        variables = getattr(kind, "__parameters__", ())
        hints = {
            name: filled_in(it, variables, arguments) for name, it in field_hints(kind).items()
        }
        if is_named_tuple(kind):
            each = [self._later(hints.get(name, Any)) for name in kind._fields]
            least = len(each) - len(kind._field_defaults)
            return lambda stored: kind(*_in_order(each, _items(stored), least))
        names = {name: name for name in hints} if is_typed_dict(kind) else _attributes_given(kind)
        fields = {key: self._later(hints.get(name, Any)) for key, name in names.items()}
        required = _required_keys(kind)
        config = kind.__struct_config__ if issubclass(kind, Struct) else None

        def decode(stored: bytes | Raw) -> Any:
            pairs = split_fields(stored)
            if config and config.tag_field in pairs:
                _one_of([config.tag], "Invalid value")(pairs[config.tag_field])
            if missing := required - pairs.keys():
                raise ValidationError(f"Object missing required field `{min(missing)}`")
            values = {names[key]: fields[key](it) for key, it in pairs.items() if key in names}
            return kind(**_keywords(kind, values))

        return decode


def _from_input(kind: Any, stored: Any) -> object:
    return kind.model_validate_json(json.encode(stored))


def _place_in_union(member: Any) -> int:
    """A validator may take None for something else. Text is text, even if it looks like a URL."""
    kind = bare(member)
    if not isinstance(kind, type) or isinstance(kind, EnumType) or kind is str:
        return 1
    is_special_text = known_types.is_pydantic_type(kind) or issubclass(
        kind, (str, *known_types.ADDRESSES)
    )
    return 0 if kind is type(None) else 1 + is_special_text


def _needs_parts(kind: type) -> bool:
    """Whether msgspec would take a hint that has this class, and then fail to decode it."""
    if known_types.is_pydantic(kind) or isinstance(kind, EnumType):
        return False
    if has_fields(kind) or is_named_tuple(kind):
        return all_hints_of(kind) is None
    if kind in (abc.Iterable, abc.Reversible) or Protocol in kind.__bases__:
        return True
    is_container = issubclass(kind, _COLLECTIONS + _MAPPINGS) and kind not in _NATIVE
    return is_container or known_types.is_pydantic_type(kind)


def _inherited_arguments(kind: type) -> tuple[Any, ...]:
    """Those in `class Tags(list[str])`."""
    return next(filter(None, map(get_args, getattr(kind, "__orig_bases__", ()))), ())


def _attributes_given(kind: Any) -> dict[str, str]:
    """Those that the constructor takes, by their keys in the JSON."""
    names = {field.key: field.attribute for field in class_fields(kind) or ()}
    declared = [*getattr(kind, "__dataclass_fields__", {}).values()]
    declared += getattr(kind, "__attrs_attrs__", ())
    derived = {field.name for field in declared if not field.init}
    return {key: name for key, name in names.items() if name not in derived}


def _required_keys(kind: Any) -> set[str]:
    """A TypedDict has no constructor to ask for them, and cannot read its own quoted hints."""
    if not is_typed_dict(kind):
        return set()
    written = {name: str(it) for name, it in annotations_of(kind).items()}
    return {name for name in kind.__required_keys__ if "NotRequired[" not in written[name]}


def _keywords(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    aliases = {field.name: field.alias for field in getattr(kind, "__attrs_attrs__", ())}
    return as_keywords(kind, {aliases.get(name, name): it for name, it in values.items()})


def _in_order(decoders: list[Decode], items: list[Raw], least: int) -> list[Any]:
    if not least <= len(items) <= len(decoders):
        raise ValidationError(f"Expected `array` of length {len(decoders)}, got {len(items)}")
    return [decode(item) for decode, item in zip(decoders, items, strict=False)]


def _one_of(members: abc.Sequence[object], complaint: str) -> Decode:
    def decode(stored: bytes | Raw) -> Any:
        value = json.decode(stored)
        for member in members:
            if json.decode(encode(member)) == value:
                return member
        raise ValidationError(f"{complaint} {value!r:.60}")

    return decode


def _first_that_fits(members: list[Decode]) -> Decode:
    """A wrong choice is caught at dispatch. If none fits, it blames one that newer code may fix."""

    def decode(stored: bytes | Raw) -> Any:
        errors = []
        for member in members:
            try:
                return member(stored)
            except (ValidationError, TypeError, ValueError) as error:
                errors.append(error)
        raise max(reversed(errors), key=lambda it: bool(known_types.members_lacking(it)))

    return decode


_usual = Decoders(_from_input, _first_that_fits)
decoder, decoder_at_once = _usual.decoder, _usual.at_once
