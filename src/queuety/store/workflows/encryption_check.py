"""Whether a process may work on a run that is encrypted, or that it would encrypt."""

from functools import cached_property

from sqlalchemy import select

from queuety.model.errors import MissingKey
from queuety.model.workflows.runs import RunProgress
from queuety.store.db.transaction import Transaction
from queuety.store.queues import is_stale
from queuety.store.sql.tables import workers

_OLD_WORKER = select(workers.c.id).where(workers.c.version.is_(None), ~is_stale).limit(1)


def has_old_worker(tx: Transaction) -> bool:
    return bool(tx.rows(_OLD_WORKER))


class EncryptionCheck:
    """For one transaction."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def require_and_note(self, progress: RunProgress, about: str = "") -> None:
        """Raise if a key is missing. Add to the run the one with which this process will write."""
        ids = self._tx.keyring.ids
        self._tx.keyring.require(progress.key_ids, about)
        if ids and ids[0] not in progress.key_ids:
            # A job can be kept from such a worker, but it would wake a run and misread it.
            if not progress.key_ids and self._has_old_worker:
                raise MissingKey(
                    f"{about}a workflow cannot be encrypted while a worker of queuety 0.1 runs"
                )
            progress.key_ids += (ids[0],)

    @cached_property
    def _has_old_worker(self) -> bool:
        return has_old_worker(self._tx)
