"""The keys of the signals that a run has had. Each is a row, which is purged with the run."""

import hashlib

from msgspec import json
from sqlalchemy import insert, select

from queuety.model.workflows.runs import Shelf
from queuety.store.sql import Blob, Param
from queuety.store.tables import run_parts
from queuety.store.transaction import Transaction

_PLACE = {name: Param(name) for name in ("run_id", "shelf", "number")}

_FIND = select(run_parts.c.run_id).where(*(run_parts.c[it] == _PLACE[it] for it in _PLACE))
# On MySQL, a caller's snapshot may lack the row, and a locking read would lock the gap around it.
_ADD = insert(run_parts).values(_PLACE | {"data": Blob("data")})
_ADD = _ADD.prefix_with("IGNORE", dialect="mysql")


def has(tx: Transaction, run_id: int, name: str, key: str) -> bool:
    return bool(tx.rows(_FIND, **_place(run_id, name, key)))


def add(tx: Transaction, run_id: int, name: str, key: str) -> bool:
    """For a run that is locked. Return false if it has had the key."""
    if has(tx, run_id, name, key):
        return False
    return tx.execute(_ADD, **_place(run_id, name, key), data=json.encode([name, key])) > 0


def _place(run_id: int, name: str, key: str) -> dict[str, int]:
    digest = hashlib.blake2b(json.encode([name, key]), digest_size=8).digest()
    number = int.from_bytes(digest, signed=True)
    return {"run_id": run_id, "shelf": Shelf.SIGNAL_KEY.value, "number": number}
