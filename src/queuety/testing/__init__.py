"""Help for testing code that dispatches jobs."""

from queuety.testing.clients import TemporaryClient

__all__ = ["TemporaryClient"]
