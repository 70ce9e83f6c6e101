"""Streams, artifacts and spending in the database."""

from typing import TYPE_CHECKING

from queuety.model.lazy_imports import submodules_of

if TYPE_CHECKING:
    from queuety.store.output import artifact_records, artifact_uploads, stream_pages

    __all__ = ["artifact_records", "artifact_uploads", "stream_pages"]
else:
    __getattr__ = submodules_of(__name__)
