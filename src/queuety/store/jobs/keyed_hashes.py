"""Unique keys that do not give an encrypted payload away.

A plain hash would let anyone with a dump test guesses at the payload. So it is hashed again, with a
random secret of the database's. That secret is stored encrypted with each key and never changes,
so jobs stay unique while keys are rotated.
"""

import hmac
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache

from sqlalchemy import Insert, delete, select, update

from queuety.model.encryption import is_encrypted
from queuety.model.errors import UnreadableRow
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import Blob, Param
from queuety.store.sql.tables import hash_secrets

_BYTES = 32

_ALL = select(hash_secrets.c.key_id, hash_secrets.c.secret).order_by(hash_secrets.c.key_id)
# A locking read, since the snapshot of a caller's transaction may lack a rival's row.
_ONE = select(hash_secrets.c.secret).where(hash_secrets.c.key_id == Param("key_id"))
_ONE = _ONE.with_for_update(read=True)
_REPLACE = (
    update(hash_secrets)
    .where(hash_secrets.c.key_id == Param("key_id"))
    .values(secret=Blob("secret"))
)
_REMOVE = delete(hash_secrets).where(hash_secrets.c.key_id == Param("key_id"))


def keyed(tx: Transaction, plain: Collection[str]) -> dict[str, list[str]]:
    """Each with the hash for a new job, and then any other that a stored job may have."""
    if not (tx.keyring and plain):
        return {}
    found = secrets(tx)
    return {
        it: [hmac.digest(key, it.encode(), "sha256")[:16].hex() for key in found] for it in plain
    }


def secrets(tx: Transaction) -> list[bytes]:
    """There are several if processes have had no key in common. All agree on their order."""
    stored, key_id = _stored(tx), tx.keyring.ids[0]
    if not _readable(tx, [stored.get(key_id, b"")]):
        value = tx.keyring.encrypt(b"".join(_readable(tx, stored.values())) or os.urandom(_BYTES))
        add = _with_secret(tx.engine.insert_if_absent(hash_secrets, "key_id"))
        tx.execute(_REPLACE if key_id in stored else add, key_id=key_id, secret=value)
        stored[key_id] = tx.scalar(_ONE, key_id=key_id)
    return _readable(tx, stored.values())


def keep_one_copy(tx: Transaction) -> None:
    """For a rotation. A process that still encrypts with another key makes its copy again."""
    key_id, value = tx.keyring.ids[0], tx.keyring.encrypt(b"".join(secrets(tx)))
    tx.execute(_REPLACE, key_id=key_id, secret=value)
    others = (_stored(tx).keys() & tx.keyring.ids) - {key_id}
    tx.execute_many(_REMOVE, ({"key_id": it} for it in sorted(others)))


@cache
def _with_secret(add: Insert) -> Insert:
    return add.values(secret=Blob("secret"))


def _stored(tx: Transaction) -> dict[str, bytes]:
    return {os.fsdecode(key_id): value for key_id, value in tx.rows(_ALL)}


def _readable(tx: Transaction, copies: Iterable[bytes]) -> list[bytes]:
    found = set[bytes]()
    for copy in filter(is_encrypted, copies):
        with suppress(UnreadableRow):
            joined = tx.keyring.decrypt(bytes(copy))
            found.update(joined[at : at + _BYTES] for at in range(0, len(joined), _BYTES))
    return sorted(found)
