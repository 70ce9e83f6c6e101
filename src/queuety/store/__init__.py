"""All the SQL, a file for each concern. Its functions take a transaction and never commit."""

from typing import TYPE_CHECKING

from queuety.model.lazy import submodules_of

if TYPE_CHECKING:
    from queuety.store import (
        batches,
        budgets,
        compositions,
        database,
        endings,
        migrations,
        queues,
        records,
        rows,
        schedule_rows,
        schedules,
        uniqueness,
        usage,
        workflows,
    )

    __all__ = [
        "batches",
        "budgets",
        "compositions",
        "database",
        "endings",
        "migrations",
        "queues",
        "records",
        "rows",
        "schedule_rows",
        "schedules",
        "uniqueness",
        "usage",
        "workflows",
    ]
else:
    __getattr__ = submodules_of(__name__)
