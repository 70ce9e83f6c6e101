"""A table for the secret with which encrypted payloads are hashed."""

from queuety.store.engines.base import Engine
from queuety.store.migrations.steps import CreateTables

_HASH_SECRETS = ("key_id {hash} PRIMARY KEY", "secret {bytes} NOT NULL")


def _statements(engine: Engine) -> list[str]:
    return engine.create_table("queuety_hash_secrets", _HASH_SECRETS)


STEPS = (CreateTables(_statements, "queuety_hash_secrets"),)
