"""Every definition that this process has imported, by name."""

import threading

from queuety.defining.definition import Definition
from queuety.defining.names import dotted_name
from queuety.defining.origins import Origin, origin_of
from queuety.model.errors import DefinitionError

_lock = threading.RLock()
_named: dict[str, Definition] = {}
_origins: dict[str, Origin] = {}
# A class's qualified name is not final until its decorators have run, so it is named later.
_unnamed: list[tuple[Definition, Origin]] = []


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
        elif "<locals>" not in target.__qualname__:
            name, origin = dotted_name(target), origin_of(target)
            if name in _named and _named[name].pinned_name:
                _require_same_job(name, target, origin)
            _unnamed.append((definition, origin))


def definitions() -> dict[str, Definition]:
    with _lock:
        while _unnamed:
            definition, origin = _unnamed.pop(0)
            if not definition.unreachable:
                _named[definition.name], _origins[definition.name] = definition, origin
    return _named


def _require_same_job(name: str, target: object, origin: Origin) -> None:
    """Another would run the jobs that were dispatched for the first."""
    if target is not _named[name].target and not origin.redefines(_origins[name]):
        raise DefinitionError(
            f"two jobs have the name {name!r}: {_origins[name]} and {origin}; rename one of them"
        )
