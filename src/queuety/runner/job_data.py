"""A claimed job's data, decrypted."""

from functools import lru_cache

from msgspec import Struct

from queuety.model.encryption import PREFIX, Keyring
from queuety.model.jobs.attempts import ClaimedJob
from queuety.model.options import dispatched_options


class JobData(Struct, gc=False):
    payload: bytes = b""
    run_state: bytes | None = None
    metadata: bytes | None = None
    context: bytes | None = None
    is_encrypted: bool = False  # only then can its payload have secrets


def data_of(job: ClaimedJob, keyring: Keyring, payload: bytes) -> JobData:
    """For a hook, `payload` is that of the buried job. Raises `MissingKey` or `ChangedValue`."""
    data = JobData(payload)
    if payload.startswith(PREFIX):
        data.payload, data.is_encrypted = keyring.decrypt(payload), True
    if state := job.run_state:
        data.run_state = _shared_state(keyring, state) if state.startswith(PREFIX) else state
    if job.options:
        options = dispatched_options(job.options)
        data.metadata = keyring.decrypt(options.metadata.encode()) if options.metadata else None
        data.context = keyring.decrypt(options.context.encode()) if options.context else None
    return data


@lru_cache(maxsize=4)  # every item of a for_each has the same one, which may be large
def _shared_state(keyring: Keyring, stored: bytes) -> bytes:
    return keyring.decrypt(stored)
