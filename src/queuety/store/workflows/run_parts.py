"""What runs store outside their rows: results, compensations, signals and older events."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import Raw, json
from sqlalchemy import delete, insert, select

from queuety.model.workflows.runs import PartKind
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import Blob, Param
from queuety.store.sql.tables import run_parts

WITH_USERS_DATA = (PartKind.RESULT, PartKind.UNDO, PartKind.SIGNAL)

_PACK_BYTES = 1 << 20

_unpack = json.Decoder(dict[int, Raw]).decode

_of_kind = (run_parts.c.run_id == Param("run_id")) & (run_parts.c.part_kind == Param("part_kind"))
_is_it = _of_kind & (run_parts.c.number == Param("number"))

_ADD = insert(run_parts).values(
    {name: Param(name) for name in ("run_id", "part_kind", "number")} | {"data": Blob("data")}
)
_ALL = select(run_parts.c.number, run_parts.c.data).where(_of_kind)
_ONE = select(run_parts.c.data).where(_is_it)
_REMOVE_ALL = delete(run_parts).where(_of_kind)
_REMOVE_ONE = delete(run_parts).where(_is_it)


class RunParts:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._unwritten: dict[tuple[int, PartKind], dict[int, bytes]] = defaultdict(dict)

    def put(self, run_id: int, part_kind: PartKind, number: int, data: bytes) -> None:
        self._unwritten[run_id, part_kind][number] = data

    def take(self, run_id: int, part_kind: PartKind, number: int) -> bytes:
        if (data := self._unwritten[run_id, part_kind].pop(number, None)) is None:
            data = self._tx.scalar(_ONE, run_id=run_id, part_kind=part_kind.value, number=number)
            data = self._tx.keyring.decrypt(data)
            self._tx.send(_REMOVE_ONE, run_id=run_id, part_kind=part_kind.value, number=number)
        return data

    def all(self, run_id: int, part_kind: PartKind, expected: int) -> dict[int, bytes]:
        unwritten = self._unwritten[run_id, part_kind]
        if len(unwritten) == expected:
            return unwritten
        rows = self._tx.rows(_ALL, run_id=run_id, part_kind=part_kind.value)
        stored = {number: self._tx.keyring.decrypt(data) for number, data in rows}
        if part_kind is PartKind.RESULT:
            stored = {n: bytes(it) for pack in stored.values() for n, it in _unpack(pack).items()}
        return stored | unwritten

    def clear(self, run_id: int, part_kind: PartKind, expected: int) -> None:
        if len(self._unwritten.pop((run_id, part_kind), ())) != expected:
            self._tx.send(_REMOVE_ALL, run_id=run_id, part_kind=part_kind.value)

    def write(self) -> None:
        rows: list[dict[str, Any]] = [
            {"run_id": run_id, "part_kind": part_kind.value, "number": number, "data": data}
            for (run_id, part_kind), things in self._unwritten.items()
            for number, data in (_packs(things) if part_kind is PartKind.RESULT else things.items())
        ]
        self._unwritten.clear()
        for row in rows if self._tx.keyring else ():
            if row["part_kind"] in WITH_USERS_DATA:
                row["data"] = self._tx.keyring.encrypt(row["data"])
        self._tx.execute_many(_ADD, rows)


def _packs(results: dict[int, bytes]) -> Iterator[tuple[int, bytes]]:
    """Results come by the thousand and are only read together, so many share a row."""
    if len(results) > 1 and sum(map(len, results.values())) > _PACK_BYTES:
        for half in (list(results)[::2], list(results)[1::2]):
            yield from _packs({number: results[number] for number in half})
    elif results:
        yield min(results), json.encode({number: Raw(it) for number, it in results.items()})


_KEY_COLUMNS = {name: Param(name) for name in ("run_id", "part_kind", "number")}

_FIND_SIGNAL_KEY = select(run_parts.c.run_id).where(
    *(run_parts.c[it] == _KEY_COLUMNS[it] for it in _KEY_COLUMNS)
)
# On MySQL, a caller's snapshot may lack the row, and a locking read would lock the gap around it.
_ADD_SIGNAL_KEY = insert(run_parts).values(_KEY_COLUMNS | {"data": Blob("data")})
_ADD_SIGNAL_KEY = _ADD_SIGNAL_KEY.prefix_with("IGNORE", dialect="mysql")


def has_signal_key(tx: Transaction, run_id: int, name: str, key: str) -> bool:
    return bool(tx.rows(_FIND_SIGNAL_KEY, **_signal_key_row(run_id, name, key)))


def add_signal_key(tx: Transaction, run_id: int, name: str, key: str) -> bool:
    """For a run that is locked. Return false if it has had the key."""
    if has_signal_key(tx, run_id, name, key):
        return False
    return (
        tx.execute(
            _ADD_SIGNAL_KEY, **_signal_key_row(run_id, name, key), data=json.encode([name, key])
        )
        > 0
    )


def _signal_key_row(run_id: int, name: str, key: str) -> dict[str, int]:
    digest = hashlib.blake2b(json.encode([name, key]), digest_size=8).digest()
    number = int.from_bytes(digest, signed=True)
    return {"run_id": run_id, "part_kind": PartKind.SIGNAL_KEY.value, "number": number}
