"""The state that each item of a `for_each` gets: its own copy, at a cost that does not grow."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import Raw, json

from queuety.model.workflows.states import fields_of

_LARGE = 2048


def state_for_an_item(stored: bytes) -> dict[str, Any]:
    if len(stored) <= _LARGE:
        return json.decode(stored, type=dict[str, Any])
    fields = _fields(stored).items()
    return LazyState({key: it if len(it) > _LARGE else json.decode(it) for key, it in fields})


_fields = lru_cache(maxsize=4)(fields_of)


class LazyState(dict[str, Any]):
    """Decodes a large value, such as the list of all the items, only if it is looked at."""

    def __getitem__(self, key: str) -> Any:
        if isinstance(value := super().__getitem__(key), Raw):
            value = self[key] = json.decode(value)
        return value

    def __iter__(self) -> Iterator[str]:
        """Having this makes `dict(state)` and `{**state}` go through `__getitem__`."""
        return super().__iter__()

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _decoding_all_first(name: str) -> Any:
    def method(state: LazyState, /, *arguments: Any) -> Any:
        state.update({key: state[key] for key in state})
        return getattr(dict, name)(state, *arguments)

    return method


for _name in ("items", "values", "pop", "popitem", "setdefault", "__eq__", "__ne__", "__repr__"):
    setattr(LazyState, _name, _decoding_all_first(_name))
