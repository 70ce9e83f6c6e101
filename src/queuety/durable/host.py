"""What an attempt needs of whatever runs its job."""

from collections.abc import Callable
from typing import Protocol

from queuety.model.encryption import Keyring
from queuety.model.output.writes import Write
from queuety.model.secret_values import Secrets
from queuety.model.steps.store_calls import StoreAnswer, StoreCall
from queuety.settings import Settings


class Host(Protocol):
    settings: Settings
    keyring: Keyring
    max_spend: float | None
    has_ended: bool
    secrets: Callable[[], Secrets]

    @property
    def is_interrupted(self) -> bool: ...

    @property
    def jobs_task(self) -> object:
        """The task that runs the job's own coroutine, until that ends."""

    @property
    def has_write_lock(self) -> bool:
        """Whether the job has a transaction open on the queue's SQLite file."""

    async def call_store(self, call: StoreCall, is_async: bool) -> StoreAnswer: ...

    def send_write(self, write: Write) -> None:
        """It is stored before, or together with, any later call and the attempt's outcome."""
