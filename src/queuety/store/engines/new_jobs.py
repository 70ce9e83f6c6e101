"""The form in which an engine is given jobs to insert: for each, a head and a payload."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Head = tuple[Any, ...]

# The values in a head. All but `at` and `delay` go into columns of the same names.
FIELDS = (
    *("state", "queue", "niceness", "handler", "max_attempts", "resolved", "waiting_on"),
    *("unique_key", "unique_until_start", "owner_kind", "owner_id", "owner_part", "held_by"),
    *("options", "limits", "at", "delay"),
)
COLUMNS = ", ".join([*FIELDS[:-2], "available_at", "created_at", "payload"])

_PAGE_BYTES = 1 << 20


class Page(NamedTuple):
    """Some jobs, by field. Most of a batch's values are the same for all, and are sent once."""

    shared: dict[str, Any]
    varying: dict[str, Sequence[Any]]
    payloads: Sequence[bytes]


def pages(heads: Sequence[Head], payloads: Sequence[bytes], size: int) -> Iterator[Page]:
    for start in range(0, len(heads), size):
        some, theirs = heads[start : start + size], payloads[start : start + size]
        if len(some) > 1 and sum(map(len, theirs)) > _PAGE_BYTES:
            yield from pages(some, theirs, len(some) // 2)
        else:
            yield _page(some, theirs)


def head_as_sql(sql_of: Mapping[str, str], now: str) -> str:
    """What goes into all of `COLUMNS` but the last, given each field as SQL."""
    available_at = f"coalesce({sql_of['at']}, {now} + {sql_of['delay']})"
    return ", ".join([*(sql_of[name] for name in FIELDS[:-2]), available_at, now])


def _page(heads: Sequence[Head], payloads: Sequence[bytes]) -> Page:
    page = Page({}, {}, payloads)
    columns = zip(*heads[:1] if _are_alike(heads) else heads, strict=True)
    for name, column in zip(FIELDS, columns, strict=True):
        if _are_alike(column):
            page.shared[name] = column[0]
        else:
            page.varying[name] = column
    return page


def _are_alike(values: Sequence[object]) -> bool:
    return values.count(values[0]) == len(values)
