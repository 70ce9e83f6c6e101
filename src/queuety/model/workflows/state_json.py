"""A run's state: a JSON object, whose values are never decoded unless they must be."""

from collections.abc import Callable, Iterable, Mapping

from msgspec import Raw, json

from queuety.model.stored_json import split_fields
from queuety.model.validators import MAX_DEPTH

Updates = Mapping[str, Raw]


def merged(state: bytes, updates: Updates) -> bytes:
    return json.encode({**split_fields(state), **updates}) if updates else state


def recode_values(values: Updates, recode: Callable[[bytes], bytes]) -> dict[str, Raw]:
    return {key: Raw(recode(bytes(it))) for key, it in values.items()}


def as_list(values: Iterable[bytes]) -> Raw:
    return Raw(b"[%b]" % b",".join(values))


def with_state(state: bytes) -> bytes:
    """The payload of a step."""
    return b'{"state":%b}' % state


def for_a_branch(state: bytes) -> bytes:
    """The payload of a step of `parallel`."""
    return b'{"state":%b,"is_branch":true}' % state


def with_given(updates: bytes, given: Updates) -> bytes:
    """The result of a branch whose typed state had other values than the stored ones."""
    return json.encode([Raw(updates), given]) if given else updates


def without_given(result: bytes) -> tuple[bytes, dict[str, Raw]]:
    if not result.startswith(b"[{"):
        return result, {}
    updates, given = json.decode(result, type=tuple[Raw, dict[str, Raw]])
    return bytes(updates), given


def with_item(item: Raw) -> bytes:
    """The payload of an item's job. A copy of the state in each would cost the square of them."""
    return b'{"item":%b}' % bytes(item)


def is_too_deep(state: bytes) -> bool:
    """To be put inside another. Nothing else can deepen a state past what a step may return."""
    if state.count(b"{") + state.count(b"[") < MAX_DEPTH:
        return False
    level = [json.decode(state)]
    for _ in range(MAX_DEPTH - 1):
        parts = (it for each in level for it in (each.values() if type(each) is dict else each))
        level = [it for it in parts if type(it) in (dict, list)]
    return bool(level)
