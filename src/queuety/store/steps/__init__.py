"""Durable steps in the database: checkpoints, waits, signals and child jobs."""

from typing import TYPE_CHECKING

from queuety.model.lazy_imports import submodules_of

if TYPE_CHECKING:
    from queuety.store.steps import calls, forks, signals

    __all__ = ["calls", "forks", "signals"]
else:
    __getattr__ = submodules_of(__name__)
