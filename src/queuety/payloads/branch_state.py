"""The state as branches get it: typed in a `parallel`, and decoded lazily in a `for_each`."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from msgspec import Raw, ValidationError, json

from queuety.model.size_limited_cache import SizeLimitedCache
from queuety.model.stored_json import split_fields
from queuety.model.workflows.digests import CACHED_STATE_BYTES
from queuety.model.workflows.state_json import Updates
from queuety.payloads.encoding import Mismatch, dump_everything, encode

_LARGE = 2048

_split_states = SizeLimitedCache[bytes, dict[str, Raw]](CACHED_STATE_BYTES)


class BranchResult(dict[str, Any]):
    """What a branch returned, and the values that its typed state had in place of stored ones."""

    given: Updates


def noting_given(
    run: Callable[[Any], object], state: object, stored: Raw
) -> Callable[[Any], object]:
    """A model fills in defaults and converts values. Those are not changes that the branch made."""
    try:  # now, since the branch may change its state in place
        typed = split_fields(encode(state, dump=dump_everything))
    except (Mismatch, ValidationError):  # then the branch cannot return the state as it is, either
        return run
    plain = split_fields(stored)
    given = {key: value for key, value in typed.items() if value != plain.get(key)}

    def noted(value: object) -> object:
        if inspect.isawaitable(value):
            return noted_later(value)
        if not isinstance(value, Mapping):
            return value
        result = BranchResult(value)
        result.given = {key: it for key, it in given.items() if key in result}
        return result

    async def noted_later(value: Awaitable[object]) -> object:
        return noted(await value)

    return lambda subject: noted(run(subject))


def state_for_an_item(stored: bytes) -> dict[str, Any]:
    """Its own copy, at a cost that does not grow with the number of items."""
    if len(stored) <= _LARGE:
        return json.decode(stored, type=dict[str, Any])
    values = _fields(stored).items()
    return LazyState({key: it if len(it) > _LARGE else json.decode(it) for key, it in values})


def _fields(stored: bytes) -> dict[str, Raw]:
    """Quick because each item is given the same object, and bytes remember their hash."""
    if (fields := _split_states.get(stored)) is None:
        fields = split_fields(stored)
        _split_states.put(stored, fields, len(stored))
    return fields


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
