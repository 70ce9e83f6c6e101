"""Removing streams and artifacts, which may be too large for one transaction.

An output is first detached from its owner, and an artifact is given a time. From then on nobody
finds them, and they are removed a page at a time.
"""

from collections.abc import Collection

from sqlalchemy import delete, null, select, update

from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import OneOf, now
from queuety.store.sql.tables import artifact_parts, artifacts, chunks, force_index, outputs
from queuety.store.steps.step_rows import in_pages

_OWNERS_AT_ONCE = 1000
_CHUNK_ROWS_AT_ONCE = 5000
_PARTS_AT_ONCE = 64

_OF_OWNERS = select(outputs.c.id).where(OneOf(outputs.c.owner_id, "ids"))
_DETACH = update(outputs).where(OneOf(outputs.c.id, "ids")).values(owner_id=null())
_OWNERLESS = (
    select(outputs.c.id)
    .where(outputs.c.owner_id.is_(None))
    .limit(_OWNERS_AT_ONCE)
    .with_for_update(skip_locked=True)
)
_CHUNKS = select(chunks.c.id).where(OneOf(chunks.c.output_id, "ids")).limit(_CHUNK_ROWS_AT_ONCE)
_ARTIFACTS = select(artifacts.c.id).where(OneOf(artifacts.c.output_id, "ids"))
_EXPIRE = update(artifacts).where(OneOf(artifacts.c.id, "ids")).values(remove_at=0)
_EXPIRED = force_index(
    "removing",
    select(artifacts.c.id)
    .where(artifacts.c.remove_at <= now)
    .order_by(artifacts.c.remove_at)
    .limit(_PARTS_AT_ONCE)
    .with_for_update(skip_locked=True),
    artifacts,
)
_PARTS = (
    select(artifact_parts.c.id)
    .where(OneOf(artifact_parts.c.artifact_id, "ids"))
    .limit(_PARTS_AT_ONCE + 1)
)
_ANY = select(
    select(outputs.c.id).where(outputs.c.owner_id.is_(None)).exists()
    | select(artifacts.c.id).where(artifacts.c.remove_at <= now).exists()
)
_REMOVE_OUTPUTS, _REMOVE_CHUNKS, _REMOVE_ARTIFACTS, _REMOVE_PARTS = (
    delete(it).where(OneOf(it.c.id, "ids")) for it in (outputs, chunks, artifacts, artifact_parts)
)


def detach(tx: Transaction, owner_ids: Collection[int]) -> bool:
    """Return whether any of them had output."""
    if ids := tx.column(_OF_OWNERS, ids=list(owner_ids)) if owner_ids else []:
        tx.send(_DETACH, ids=ids)
    return bool(ids)


def remove(tx: Transaction, owner_ids: Collection[int]) -> None:
    """A caller's transaction may last long, so it leaves the rows to a worker."""
    if detach(tx, owner_ids) and not tx.is_borrowed:
        remove_page(tx)


def expire(tx: Transaction, artifact_ids: list[int]) -> None:
    tx.execute_many(_EXPIRE, ({"ids": it} for it in in_pages(artifact_ids)))


def is_due(tx: Transaction) -> bool:
    return bool(tx.scalar(_ANY))


def remove_page(tx: Transaction) -> bool:
    """Return whether there may be more."""
    has_more_outputs = _remove_ownerless(tx)
    return _remove_expired(tx) or has_more_outputs


def _remove_ownerless(tx: Transaction) -> bool:
    if not (ids := tx.column(_OWNERLESS)):
        return False
    if rows := tx.column(_CHUNKS, ids=ids):
        tx.send(_REMOVE_CHUNKS, ids=rows)
    if len(rows) == _CHUNK_ROWS_AT_ONCE:
        return True
    expire(tx, tx.column(_ARTIFACTS, ids=ids))
    tx.send(_REMOVE_OUTPUTS, ids=ids)
    return len(ids) == _OWNERS_AT_ONCE


def _remove_expired(tx: Transaction) -> bool:
    if not (ids := tx.column(_EXPIRED)):
        return False
    if parts := tx.column(_PARTS, ids=ids):
        tx.send(_REMOVE_PARTS, ids=parts)
    if len(parts) > _PARTS_AT_ONCE:
        return True
    tx.send(_REMOVE_ARTIFACTS, ids=ids)
    return len(ids) == _PARTS_AT_ONCE
