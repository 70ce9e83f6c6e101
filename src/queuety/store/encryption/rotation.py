"""Looking through the stored data a page at a time, and encrypting it anew."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Select, Update, func, select, update

from queuety.model.byte_limits import count_within
from queuety.model.encryption import key_id_in
from queuety.model.errors import UnreadableRow
from queuety.model.jobs.encrypted_options import Recode
from queuety.store.db.transaction import Transaction
from queuety.store.encryption.encrypted_rows import (
    RUNS,
    EncryptedTable,
    Row,
    key_ids_of_run,
    recode_part,
    with_only_key,
)
from queuety.store.sql.expressions import Blob, OneOf, Param
from queuety.store.sql.tables import run_parts
from queuety.store.workflows.run_parts import WITH_USERS_DATA

FIRST = -(2**63)  # a schedule's id is a hash

_PAGE_ROWS, _PAGE_BYTES = 500, 4 << 20

_has_data = run_parts.c.part_kind.in_([it.value for it in WITH_USERS_DATA])
_PARTS = select(*run_parts.c).where(OneOf(run_parts.c.run_id, "ids"), _has_data)
_SAVE_PART = (
    update(run_parts)
    .where(*(run_parts.c[it] == Param(it) for it in ("run_id", "part_kind", "number")))
    .values(data=Blob("data"))
)


class Page(NamedTuple):
    keys: dict[int, set[str | None]]  # by row. None stands for a plain value
    unreadable: dict[int, str]
    last: int | None  # None after the last page


def count(tx: Transaction, kind: EncryptedTable) -> int:
    return int(tx.scalar(_statements(kind).total))


def look(tx: Transaction, kind: EncryptedTable, after: int) -> Page:
    """This locks nothing, and needs no key."""
    sizes = tx.rows(_statements(kind).sizes, after=after)
    ids = [row[0] for row in sizes[: count_within((int(it) for _, it in sizes), _PAGE_BYTES)]]
    page = Page({}, {}, ids[-1] if ids else None)
    for row in _read(tx, kind, _statements(kind).read, ids):
        try:
            page.keys[row["id"]] = _keys_in(tx, kind, row)
        except UnreadableRow as error:
            page.unreadable[row["id"]] = str(error)
    return page


def rotate(tx: Transaction, kind: EncryptedTable, ids: Sequence[int]) -> tuple[int, dict[int, str]]:
    """Return how many rows were done, and why some cannot be. Locked ones are passed over."""
    keyring, done, parts, problems = tx.keyring, 0, [], {}
    by_column = defaultdict(list)  # a payload and a result may be too much for one statement

    def again(value: bytes) -> bytes:
        is_done = key_id_in(value) == keyring.ids[0]
        return value if is_done else keyring.encrypt(keyring.decrypt(value))

    for row in _read(tx, kind, _statements(kind).lock, ids):
        try:
            new = _recoded(tx, kind, row, again)
        except UnreadableRow as error:
            problems[row["id"]] = str(error)
            continue
        if kind is RUNS:
            new["progress"] = with_only_key(new["progress"], keyring.ids[0])
        parts += new.pop("parts")
        for name in (name for name in new if new[name] != row[name]):
            by_column[name].append({"id": row["id"], "value": new[name]})
        done += 1
    for name, rows in by_column.items():
        tx.execute_many(_statements(kind).save[name], rows)
    tx.execute_many(_SAVE_PART, parts)
    return done, problems


def _keys_in(tx: Transaction, kind: EncryptedTable, row: Row) -> set[str | None]:
    keys: set[str | None] = {*key_ids_of_run(row["progress"])} if kind is RUNS else set()

    def note(value: bytes) -> bytes:
        keys.add(key_id_in(value))
        return value

    _recoded(tx, kind, row, note)
    return keys


def _recoded(tx: Transaction, kind: EncryptedTable, row: Row, recode: Recode) -> Row:
    parts = [
        it | {"data": recode_part(it["part_kind"], it["data"], recode, tx.keyring)}
        for it in row["parts"]
    ]
    return kind.recode(row, recode) | {"parts": parts}


def _read(
    tx: Transaction, kind: EncryptedTable, statement: Select[Any], ids: Sequence[int]
) -> list[Row]:
    """A run's parts come with it, since they may be changed only under the run's lock."""
    names = ("id", *kind.blobs, *kind.others)
    found = tx.rows(statement, ids=list(ids)) if ids else []
    rows = [dict(zip(names, it, strict=True)) for it in found]
    parts = defaultdict(list)
    for it in tx.rows(_PARTS, ids=[row["id"] for row in rows]) if rows and kind is RUNS else ():
        parts[it[0]].append(dict(zip(run_parts.c.keys(), it, strict=True)))
    return [row | {"parts": parts[row["id"]]} for row in rows]


class _Statements(NamedTuple):
    total: Select[Any]
    sizes: Select[Any]
    read: Select[Any]
    lock: Select[Any]
    save: dict[str, Update]


@cache
def _statements(kind: EncryptedTable) -> _Statements:
    table, c = kind.table, kind.table.c
    sizes: list[Any] = [func.length(c[it]) for it in kind.blobs]
    if kind is RUNS:
        of_parts = select(func.sum(func.length(run_parts.c.data)))
        sizes.append(of_parts.where(run_parts.c.run_id == c.id).scalar_subquery())
    size: Any = sum(func.coalesce(it, 0) for it in sizes)
    read = select(c.id, *(c[it] for it in (*kind.blobs, *kind.others))).where(OneOf(c.id, "ids"))
    values = dict.fromkeys(kind.others, Param("value")) | dict.fromkeys(kind.blobs, Blob("value"))
    one = update(table).where(c.id == Param("id"))
    return _Statements(
        select(func.count()).select_from(table),
        select(c.id, size).where(c.id > Param("after")).order_by(c.id).limit(_PAGE_ROWS),
        read,
        read.with_for_update(skip_locked=True),
        {name: one.values({name: value}) for name, value in values.items()},
    )
