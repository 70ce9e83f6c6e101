"""The unique key that a job is stored with.

A duplicate that was stored before a rename, or before encryption, holds another key than a new job
would get. While it does, the new job asks for that same key.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from queuety.model.jobs.submission import JobSpec
from queuety.store.db.transaction import Transaction
from queuety.store.jobs import keyed_hashes, unique_keys
from queuety.store.sql.tables import jobs


def choose(tx: Transaction, specs: Iterable[JobSpec]) -> dict[str, str]:
    """By the keys that the jobs came with. It leaves out those that have no other."""
    plain: dict[str, list[str]] = {}
    to_hash: set[str] = set()
    for it in specs:
        if it.unique_key and (it.alias_keys or (it.hashes_payload and tx.keyring)):
            plain[it.unique_key] = [it.unique_key, *it.alias_keys]
            to_hash.update(plain[it.unique_key] if it.hashes_payload else ())
    keyed = keyed_hashes.keyed(tx, to_hash)
    choices = {
        key: [hashed for it in each for hashed in keyed.get(it, ())] + each
        for key, each in plain.items()
    }
    held = unique_keys.holders_of(tx, jobs, [it for each in choices.values() for it in each[1:]])
    return {key: next((it for it in each if it in held), each[0]) for key, each in choices.items()}


def with_keys(specs: Sequence[JobSpec], keys: Mapping[str, str]) -> Sequence[JobSpec]:
    def changed(spec: JobSpec) -> JobSpec:
        if (key := keys.get(spec.unique_key or "")) is None:
            return spec
        spec = spec.with_stored_options(debounce_id=key) if spec.is_debounced else spec
        return replace(spec, unique_key=key, hashes_payload=False, alias_keys=())

    return [*map(changed, specs)] if keys else specs
