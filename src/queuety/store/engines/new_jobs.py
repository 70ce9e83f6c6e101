"""The form in which an engine is given jobs to insert."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

NewJob = tuple[Any, ...]

# The values of a new job. All but `at` and `delay` go into columns of the same names.
FIELDS = (
    *("state", "queue", "niceness", "handler", "max_attempts", "resolved", "waiting_on"),
    *("unique_key", "unique_until_start", "owner_kind", "owner_id", "held_by"),
    *("options", "limits", "at", "delay", "payload"),
)
_STORED = tuple(name for name in FIELDS if name not in ("at", "delay", "payload"))
COLUMNS = ", ".join([*_STORED, "available_at", "created_at", "payload"])

_PAGE_BYTES = 1 << 20


class Page(NamedTuple):
    """Some jobs, by column. Most of a batch's values are the same for all, and are sent once."""

    shared: dict[str, Any]
    varying: dict[str, Sequence[Any]]  # always has the payloads

    @property
    def size(self) -> int:
        return len(self.varying["payload"])


def pages(rows: Sequence[NewJob], size: int) -> Iterator[Page]:
    for start in range(0, len(rows), size):
        some = rows[start : start + size]
        *columns, payloads = zip(*some, strict=True)
        if len(some) > 1 and sum(map(len, payloads)) > _PAGE_BYTES:
            yield from pages(some, len(some) // 2)
            continue
        page = Page({}, {"payload": payloads})
        for name, column in zip(FIELDS, columns, strict=False):
            if column.count(column[0]) == len(column):
                page.shared[name] = column[0]
            else:
                page.varying[name] = column
        yield page


def all_but_the_payload(sql_of: Mapping[str, str], now: str) -> str:
    """What goes into `COLUMNS`, given each field as SQL."""
    available_at = f"coalesce({sql_of['at']}, {now} + {sql_of['delay']})"
    return ", ".join([*(sql_of[name] for name in _STORED), available_at, now])
