"""Workflows' runs in the database."""

from typing import TYPE_CHECKING

from queuety.model.lazy import submodules_of

if TYPE_CHECKING:
    from queuety.store.workflows import acting, listing, reading

    __all__ = ["acting", "listing", "reading"]
else:
    __getattr__ = submodules_of(__name__)
