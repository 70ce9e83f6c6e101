"""Help for testing code that dispatches jobs."""

from typing import TYPE_CHECKING

from queuety.model.lazy_imports import names_from
from queuety.testing.temporary_clients import TemporaryClient, travel

if TYPE_CHECKING:
    from queuety.testing.eager_queue import eager
else:  # pytest imports this package in every run
    __getattr__, __dir__ = names_from(globals(), submodules=[], eager="eager_queue")

__all__ = ["TemporaryClient", "eager", "travel"]
