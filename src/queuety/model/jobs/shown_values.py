"""Stored JSON as people are shown it: decrypted if possible, and with its secrets masked."""

import msgspec

from queuety.model.encryption import Keyring, is_encrypted
from queuety.model.errors import UnreadableRow
from queuety.model.secret_values import masked


def shown_json(stored: bytes, keyring: Keyring) -> bytes:
    """If it cannot be decrypted, a string that says why."""
    if not is_encrypted(stored):
        return stored
    try:
        return masked(keyring.decrypt(stored))
    except UnreadableRow as error:
        return msgspec.json.encode(f"({error})")


def shown_value(stored: bytes | None, keyring: Keyring) -> object:
    try:
        return None if stored is None else msgspec.json.decode(shown_json(stored, keyring))
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return repr(stored)  # a damaged row must still be there to inspect
