"""All the SQL, a file for each concern. Its functions take a transaction and never commit."""

from typing import TYPE_CHECKING

from queuety.model.lazy import submodules_of

if TYPE_CHECKING:
    from queuety.store import (
        batches,
        browsing,
        budgets,
        census,
        compositions,
        confirming,
        database,
        diagnosis,
        emptying,
        endings,
        fleet,
        insertion,
        job_details,
        locations,
        locks,
        log,
        migrations,
        queues,
        receipts,
        records,
        rollups,
        rows,
        schedule_rows,
        schedules,
        side_effects,
        uniqueness,
        usage,
        webhooks,
        workflows,
    )

    __all__ = [
        "batches",
        "browsing",
        "budgets",
        "census",
        "compositions",
        "confirming",
        "database",
        "diagnosis",
        "emptying",
        "endings",
        "fleet",
        "insertion",
        "job_details",
        "locations",
        "locks",
        "log",
        "migrations",
        "queues",
        "receipts",
        "records",
        "rollups",
        "rows",
        "schedule_rows",
        "schedules",
        "side_effects",
        "uniqueness",
        "usage",
        "webhooks",
        "workflows",
    ]
else:
    __getattr__ = submodules_of(__name__)
