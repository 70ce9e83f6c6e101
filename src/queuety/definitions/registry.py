"""Every definition that this process has imported, by name. No two jobs may share a name."""

import inspect
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from traceback import walk_stack
from types import CodeType
from typing import Any, NamedTuple

from queuety.definitions.definition import Definition
from queuety.definitions.names import dotted_name
from queuety.model.errors import DefinitionError


class Origin(NamedTuple):
    module: str
    file: str  # the same for a script and for its import by name
    name: str
    # What the module was executing. A reload, or a notebook's next cell, executes another.
    top_level_code: CodeType | None
    # If a function made it, that function and the plain values that it was given.
    made_from: tuple[object, ...] | None

    def redefines(self, earlier: "Origin") -> bool:
        if self.file != earlier.file:  # as when two modules each call an app's factory
            return self.made_from is not None and self.made_from == earlier.made_from
        is_run_again = self.top_level_code and self.top_level_code is not earlier.top_level_code
        return bool(self.name == earlier.name or is_run_again)

    def __str__(self) -> str:
        return f"{self.name} in {self.module}"


def origin_of(target: Any) -> Origin:
    """Of a job that is being declared now."""
    running = {
        frame.f_code: str(frame.f_globals.get("__name__"))
        for frame, _ in walk_stack(sys._getframe())
        if frame.f_code.co_name == "<module>"
    }
    name, made_from = _name_of(target), None
    module = getattr(target, "__module__", "")
    if "<" in getattr(target, "__qualname__", "<an instance>") or inspect.ismethod(target):
        # Several modules may use one factory or class, so it belongs to the one being imported.
        made_from = module, name, *(it for it in _parts_of(target) if _is_plain(it))
        module = next(iter(running.values()), module)
    file = getattr(sys.modules.get(module), "__file__", None)
    code = next((code for code, owner in running.items() if owner == module), None)
    return Origin(module, os.path.realpath(file) if file else module, name, code, made_from)


def _name_of(target: Any) -> str:
    """It includes the functions that it wraps, since one decorator's wrappers share a name."""
    name = getattr(target, "__qualname__", type(target).__qualname__)
    if name == "<lambda>":
        return f"the lambda on line {target.__code__.co_firstlineno}"
    wrapped = [it.__qualname__ for it in _parts_of(target) if inspect.isfunction(it)]
    return " of ".join(each.rpartition("<locals>.")[2] for each in (name, *wrapped))


def _parts_of(target: Any) -> Iterator[Any]:
    """The values that a closure, a local class, an instance or a `partial` was made with."""
    owner = getattr(target, "__self__", target)
    if not inspect.isclass(owner):
        yield from getattr(owner, "__dict__", {}).values()
    if isinstance(owner, partial):
        yield from (owner.func, *owner.args, *owner.keywords.values())
    for cell in getattr(getattr(target, "handle", target), "__closure__", None) or ():
        with suppress(ValueError):  # it is yet to be assigned
            yield cell.cell_contents


def _is_plain(value: object) -> bool:
    is_importable = inspect.isroutine(value) and "<" not in getattr(value, "__qualname__", "")
    return is_importable or isinstance(value, str | int)


_lock = threading.RLock()
_named: dict[str, Definition] = {}
_origins: dict[str, Origin] = {}
# A class's qualified name is not final until its decorators have run, so it is named later.
_unnamed: list[tuple[Definition, Origin]] = []
in_a_test: dict[str, Definition] = {}  # under `eager()`, even those made inside a function
_by_alias: dict[str, Definition] = {}
_with_unread_aliases: list[str] = []


def add(definition: Definition, in_place_of: Definition | None = None) -> None:
    target = definition.target
    with _lock:
        if name := definition.pinned_name:
            if not (in_place_of and _named.get(name) is in_place_of):
                origin = origin_of(target)
                if name in definitions():
                    _require_same_job(name, target, origin)
                _origins[name] = origin
            _named[name] = definition
            _with_unread_aliases.append(name)
        elif "<locals>" not in target.__qualname__:
            name, origin = dotted_name(target), origin_of(target)
            if name in _named and _named[name].pinned_name:
                _require_same_job(name, target, origin)
            _unnamed.append((definition, origin))


def find(name: str) -> Definition | None:
    """By its name or by an alias."""
    return in_a_test.get(name) or definitions().get(name) or by_alias().get(name)


def by_alias() -> dict[str, Definition]:
    with _lock:
        named = definitions()
        while _with_unread_aliases:
            _add_aliases(named[_with_unread_aliases[-1]])  # a mistake is raised every time
            _with_unread_aliases.pop()
    return _by_alias


def definitions() -> dict[str, Definition]:
    with _lock:
        while _unnamed:
            definition, origin = _unnamed.pop(0)
            if not definition.unreachable:
                _named[definition.name], _origins[definition.name] = definition, origin
                _with_unread_aliases.append(definition.name)
    return _named


def _add_aliases(definition: Definition) -> None:
    name = definition.name
    if (other := _by_alias.get(name)) and other.name != name:
        raise DefinitionError(f"{other.name} has the alias {name!r}, which is another job's name")
    for alias in definition.aliases:
        if alias in _named and alias != name:
            raise DefinitionError(f"{name} has the alias {alias!r}, which is another job's name")
        if (other := _by_alias.get(alias)) and other.name != name:
            raise DefinitionError(f"{other.name} and {name} both have the alias {alias!r}")
        _by_alias[alias] = definition


def _require_same_job(name: str, target: object, origin: Origin) -> None:
    """Another would run the jobs that were dispatched for the first."""
    if target is not _named[name].target and not origin.redefines(_origins[name]):
        raise DefinitionError(
            f"two jobs have the name {name!r}: {_origins[name]} and {origin}; rename one of them"
        )
