"""What differs from one database to the next."""

from queuety.store.engines.base import Engine
from queuety.store.engines.sqlite import SQLite


def engine_for(url: str) -> Engine:
    return SQLite(url)
