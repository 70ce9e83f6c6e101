"""All the SQL, a file for each concern. Its functions take a transaction and never commit."""

from typing import TYPE_CHECKING

from queuety.model.lazy import submodules_of

if TYPE_CHECKING:
    from queuety.store import (
        budgets,
        database,
        endings,
        insertion,
        migrations,
        queues,
        records,
        rows,
        uniqueness,
        usage,
    )

    __all__ = [
        "budgets",
        "database",
        "endings",
        "insertion",
        "migrations",
        "queues",
        "records",
        "rows",
        "uniqueness",
        "usage",
    ]
else:
    __getattr__ = submodules_of(__name__)
