"""All the SQL. A function that takes a transaction never commits it."""

from typing import TYPE_CHECKING

from queuety.model.lazy_imports import submodules_of

if TYPE_CHECKING:
    from queuety.store import (
        db,
        jobs,
        limits,
        migrations,
        output,
        owners,
        queues,
        reports,
        steps,
        uncommitted_confirmation,
        workflows,
    )

    __all__ = [
        "db",
        "jobs",
        "limits",
        "migrations",
        "output",
        "owners",
        "queues",
        "reports",
        "steps",
        "uncommitted_confirmation",
        "workflows",
    ]
else:
    __getattr__ = submodules_of(__name__)
