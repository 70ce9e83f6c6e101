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

from sqlalchemy import Insert, delete, select

from queuety.model.errors import MissingKey
from queuety.store.db.transaction import Transaction
from queuety.store.sql.expressions import Blob, Param
from queuety.store.sql.tables import hash_secrets

_ALL = select(hash_secrets.c.key_id, hash_secrets.c.secret).order_by(hash_secrets.c.key_id)
# A locking read, since the snapshot of a caller's transaction may lack a rival's row.
_ONE = select(hash_secrets.c.secret).where(hash_secrets.c.key_id == Param("key_id"))
_ONE = _ONE.with_for_update(read=True)
_REMOVE = delete(hash_secrets).where(hash_secrets.c.key_id == Param("key_id"))


def keyed(tx: Transaction, plain: Collection[str]) -> dict[str, str]:
    if not (tx.keyring and plain):
        return {}
    key = secret(tx)
    return {it: hmac.digest(key, it.encode(), "sha256")[:16].hex() for it in plain}


def secret(tx: Transaction) -> bytes:
    """If it is not yet stored with the first key, this stores it."""
    stored, key_id = _stored(tx), tx.keyring.ids[0]
    if key_id not in stored:
        value = tx.keyring.encrypt(_readable(tx, stored.values()) or os.urandom(32))
        add = _with_secret(tx.engine.insert_if_absent(hash_secrets, "key_id"))
        tx.execute(add, key_id=key_id, secret=value)
        stored[key_id] = tx.scalar(_ONE, key_id=key_id)
    return tx.keyring.decrypt(bytes(stored[key_id]))


def drop_other_copies(tx: Transaction) -> None:
    """For a rotation. A process that still encrypts with another key makes its copy again."""
    secret(tx)
    others = _stored(tx).keys() & tx.keyring.ids[1:]
    tx.execute_many(_REMOVE, ({"key_id": it} for it in sorted(others)))


@cache
def _with_secret(add: Insert) -> Insert:
    return add.values(secret=Blob("secret"))


def _stored(tx: Transaction) -> dict[str, bytes]:
    return {os.fsdecode(key_id): value for key_id, value in tx.rows(_ALL)}


def _readable(tx: Transaction, copies: Iterable[bytes]) -> bytes | None:
    for copy in copies:
        with suppress(MissingKey):
            return tx.keyring.decrypt(bytes(copy))
    return None
