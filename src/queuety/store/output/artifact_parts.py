"""The parts that an artifact's bytes are kept in."""

from sqlalchemy import insert, select

from queuety.model.errors import NotFound
from queuety.model.stored_json import unreadable
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import Blob, Param
from queuety.store.sql.tables import artifact_parts

_part = artifact_parts.c
_ADD = insert(artifact_parts).values(
    artifact_id=Param("artifact_id"), number=Param("number"), data=Blob("data")
)
_READ = select(_part.data).where(
    _part.artifact_id == Param("artifact_id"), _part.number == Param("number")
)


def add(tx: Transaction, artifact_id: int, number: int, data: bytes) -> None:
    stored = tx.keyring.encrypt(_label(artifact_id, number) + data)
    tx.send(_ADD, artifact_id=artifact_id, number=number, data=stored)


def read(tx: Transaction, artifact_id: int, number: int) -> bytes:
    if not isinstance(stored := tx.scalar(_READ, artifact_id=artifact_id, number=number), bytes):
        raise NotFound("the artifact was replaced or removed while it was being read")
    data, label = tx.keyring.decrypt(stored), _label(artifact_id, number)
    if not data.startswith(label):
        raise unreadable("the artifact", f"its part {number} is damaged")
    return data.removeprefix(label)


def _label(artifact_id: int, number: int) -> bytes:
    """So that no part can stand in for another, and no file's bytes look encrypted."""
    return b"%d %d:" % (artifact_id, number)
