"""The transaction of a step with `transaction=True`, which its checkpoint joins."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Protocol, cast

from queuety.durable.modes import blocking
from queuety.model import framework
from queuety.model.errors import DefinitionError
from queuety.model.output.new_artifacts import NewArtifact
from queuety.model.steps.store_calls import StoreCall
from queuety.settings import Settings
from queuety.submit.sinks import interceptor, real_sink


class QueuesDatabase(Protocol):
    settings: Settings

    def transaction(self) -> AbstractContextManager[object]:
        """It gives a SQLAlchemy Connection."""

    def save_on(self, connection: object, call: StoreCall) -> None:
        """Raise `ClaimLost` if the job can save nothing more."""

    def save_artifact(
        self, new: NewArtifact, parts: Iterator[bytes], connection: object, must_join: bool
    ) -> None:
        """Raise `ClaimLost` if the job can save nothing more."""

    def refuses_newer_rows(self, connection: object) -> bool:
        """Whether its transaction would fail if the job's output were stored meanwhile."""

    def retry_all(self, ids: list[int]) -> None: ...


def jobs_database() -> QueuesDatabase:
    """Under a fake, the one that has its jobs."""
    return (
        cast(QueuesDatabase, fake.stored_jobs()) if (fake := interceptor()) else queues_database()
    )


def queues_database() -> QueuesDatabase:
    return cast(QueuesDatabase, real_sink())


@asynccontextmanager
async def transaction(name: str, takes_connection: bool, is_async: bool) -> AsyncIterator[object]:
    """It gives the connection on which the transaction is open."""

    def enter() -> tuple[AbstractContextManager[object], object]:
        block = queues_database().transaction() if takes_connection else _frameworks_block(name)
        return block, block.__enter__()

    block, connection = await blocking(enter, is_async)
    try:
        yield connection
    except BaseException:
        raised = sys.exc_info()
        await blocking(lambda: block.__exit__(*raised), is_async)
        raise
    await blocking(lambda: block.__exit__(None, None, None), is_async)


def _frameworks_block(name: str) -> AbstractContextManager[object]:
    for each in framework.installed:
        if block := each.transaction_on(queues_database().settings.database_url):
            return block
    raise DefinitionError(
        f"the step {name} has transaction=True, so it needs a parameter named connection, unless "
        "the queue is in one of Django's databases"
    )
