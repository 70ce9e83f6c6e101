"""The supervisor, and the chores that a client can also do in its own process."""

from typing import TYPE_CHECKING

from queuety.model.lazy import submodules_of

if TYPE_CHECKING:
    from queuety.worker import chores, draining, recovery, waiting, waiting_in_jobs

    __all__ = ["chores", "draining", "recovery", "waiting", "waiting_in_jobs"]
else:
    __getattr__ = submodules_of(__name__)
