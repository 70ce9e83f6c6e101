"""Every definition that this process has imported, by name."""

import threading

from queuety.defining.definition import Definition
from queuety.defining.names import dotted_name
from queuety.model.warning import warn

_lock = threading.RLock()
_named: dict[str, Definition] = {}
# A class's qualified name is not final until its decorators have run, so it is named later.
_unnamed: list[Definition] = []


def add(definition: Definition) -> None:
    if definition.pinned_name:
        _warn_of_rival(definition, _named.get(definition.pinned_name))
        _named[definition.pinned_name] = definition
    elif "<locals>" not in definition.target.__qualname__:
        _unnamed.append(definition)


def definitions() -> dict[str, Definition]:
    with _lock:
        while _unnamed:
            definition = _unnamed.pop(0)
            if not definition.unreachable:
                _named[definition.name] = definition
    return _named


def _warn_of_rival(new: Definition, old: Definition | None) -> None:
    # The same code comes twice when a class is rebuilt with slots, or a script imports itself.
    if old is not None and _origin(old) != _origin(new):
        warn(f"the name {new.name!r} belonged to {_origin(old)}, and now runs {_origin(new)}")


def _origin(definition: Definition) -> str:
    target = definition.target
    named = target if hasattr(target, "__qualname__") else type(target)
    return dotted_name(named).removesuffix(named.__qualname__) + str(named.__name__)
