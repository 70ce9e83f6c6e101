r"""Encrypting users' data with AES-GCM.

An encrypted value is a JSON string, so it can stand wherever the plain JSON would:
`"\/encrypted:<key id>:<nonce, ciphertext and tag, in base64>"`. Our encoder never escapes a slash,
so no text of a user's is stored with that start.
"""

import binascii
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from queuety.model.errors import ChangedValue, MissingKey
from queuety.model.hashing import hex_digest

PREFIX = rb'"\/encrypted:'

_KEY_BYTES = 32
_NONCE_BYTES = 12
_ID_LENGTH = 8
_BODY_AT = len(PREFIX) + _ID_LENGTH + 1
_FROM_URL_SAFE = str.maketrans("-_", "+/")


def new_key() -> str:
    return binascii.b2a_base64(os.urandom(_KEY_BYTES), newline=False).decode()


def key_bytes(key: str) -> bytes:
    if re.fullmatch("[0-9a-fA-F]{64}", key):
        return bytes.fromhex(key)
    if re.fullmatch("[A-Za-z0-9+/_-]{43}=?", key):
        return binascii.a2b_base64(f"{key.translate(_FROM_URL_SAFE)}=")
    raise ValueError("must each be 32 bytes in base64 or hex, as `queuety keys generate` prints")


def id_of(key: str) -> str:
    return hex_digest(b"queuety key id\0" + key_bytes(key), _ID_LENGTH // 2)


def is_encrypted(stored: bytes | None) -> bool:
    return stored is not None and stored[: len(PREFIX)] == PREFIX


def key_id_in(stored: bytes) -> str | None:
    """None for a plain value."""
    if not is_encrypted(stored):
        return None
    return stored[len(PREFIX) : _BODY_AT - 1].decode("ascii", "replace")


def _missing_key(key_id: str) -> MissingKey:
    return MissingKey(f"it is encrypted with the key {key_id}, which is not in encryption_keys")


class Keyring:
    """The first key encrypts, and all of them decrypt. With no key, it is false."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.ids = [id_of(key) for key in keys]
        self._ciphers: dict[bytes, Any] = {}  # by how their values begin
        if keys:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM

            self._ciphers = {
                b"%b%b:" % (PREFIX, id_of(key).encode()): AESGCM(key_bytes(key)) for key in keys
            }
        self._start = next(iter(self._ciphers), b"")

    def __bool__(self) -> bool:
        return bool(self._start)

    def require(self, key_ids: Iterable[str], about: str = "") -> None:
        for key_id in key_ids:
            if key_id not in self.ids:
                raise MissingKey(f"{about}{_missing_key(key_id)}")

    def encrypt(self, data: bytes) -> bytes:
        """One that is encrypted already stays as it is."""
        if not (start := self._start) or data.startswith(PREFIX):
            return data
        nonce = os.urandom(_NONCE_BYTES)
        body = nonce + self._ciphers[start].encrypt(nonce, data, start)
        return b'%b%b"' % (start, binascii.b2a_base64(body, newline=False))

    def decrypt(self, stored: bytes) -> bytes:
        """A plain one stays as it is. Raises `MissingKey` or `ChangedValue`."""
        if stored[: len(PREFIX)] != PREFIX:
            return stored
        if (cipher := self._ciphers.get(start := stored[:_BODY_AT])) is None:
            raise _missing_key(key_id_in(stored) or "")
        try:
            body = binascii.a2b_base64(stored[_BODY_AT:-1], strict_mode=True)
            plain: bytes = cipher.decrypt(body[:_NONCE_BYTES], body[_NONCE_BYTES:], start)
        except Exception as error:
            from cryptography.exceptions import InvalidTag

            if not isinstance(error, InvalidTag | ValueError):  # such as the job's timeout
                raise
            raise ChangedValue("an encrypted value was changed after it was stored") from None
        return plain


@lru_cache(maxsize=16)
def keyring_of(keys: tuple[str, ...]) -> Keyring:
    return Keyring(keys)
