"""What runs keep outside their rows. Most is taken again at once, and so is never written."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Raw, json
from sqlalchemy import delete, insert, select

from queuety.model.workflows.runs import Shelf
from queuety.store.sql import Blob, Param
from queuety.store.tables import run_parts
from queuety.store.transaction import Transaction

_PACK_BYTES = 1 << 20

_unpack = json.Decoder(dict[int, Raw]).decode

_on_shelf = (run_parts.c.run_id == Param("run_id")) & (run_parts.c.shelf == Param("shelf"))
_is_it = _on_shelf & (run_parts.c.number == Param("number"))

_ADD = insert(run_parts).values(
    {name: Param(name) for name in ("run_id", "shelf", "number")} | {"data": Blob("data")}
)
_ALL = select(run_parts.c.number, run_parts.c.data).where(_on_shelf)
_ONE = select(run_parts.c.data).where(_is_it)
_REMOVE_ALL = delete(run_parts).where(_on_shelf)
_REMOVE_ONE = delete(run_parts).where(_is_it)


class Shelves:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._unwritten: dict[tuple[int, Shelf], dict[int, bytes]] = defaultdict(dict)

    def put(self, run_id: int, shelf: Shelf, number: int, data: bytes) -> None:
        self._unwritten[run_id, shelf][number] = data

    def take(self, run_id: int, shelf: Shelf, number: int) -> bytes:
        if (data := self._unwritten[run_id, shelf].pop(number, None)) is None:
            data = self._tx.scalar(_ONE, run_id=run_id, shelf=shelf.value, number=number)
            self._tx.send(_REMOVE_ONE, run_id=run_id, shelf=shelf.value, number=number)
        return data

    def all(self, run_id: int, shelf: Shelf, expected: int) -> dict[int, bytes]:
        unwritten = self._unwritten[run_id, shelf]
        if len(unwritten) == expected:
            return unwritten
        stored = dict(self._tx.rows(_ALL, run_id=run_id, shelf=shelf.value))
        if shelf is Shelf.RESULT:
            stored = {n: bytes(it) for pack in stored.values() for n, it in _unpack(pack).items()}
        return stored | unwritten

    def clear(self, run_id: int, shelf: Shelf, expected: int) -> None:
        if len(self._unwritten.pop((run_id, shelf), ())) != expected:
            self._tx.send(_REMOVE_ALL, run_id=run_id, shelf=shelf.value)

    def write(self) -> None:
        rows = [
            {"run_id": run_id, "shelf": shelf.value, "number": number, "data": data}
            for (run_id, shelf), things in self._unwritten.items()
            for number, data in (_packs(things) if shelf is Shelf.RESULT else things.items())
        ]
        self._unwritten.clear()
        self._tx.execute_many(_ADD, rows)


def _packs(results: dict[int, bytes]) -> Iterator[tuple[int, bytes]]:
    """Results come by the thousand and are only read together, so many share a row."""
    if len(results) > 1 and sum(map(len, results.values())) > _PACK_BYTES:
        for half in (list(results)[::2], list(results)[1::2]):
            yield from _packs({number: results[number] for number in half})
    elif results:
        yield min(results), json.encode({number: Raw(it) for number, it in results.items()})
