"""Showing queuety's log in the processes that queuety itself starts."""

import logging

from queuety.model.text import printable


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that a line break in an error's message cannot pass for another entry.
        return printable(super().format(record)).replace("\n", "\n    ")


def show_logs() -> None:
    """Log to standard error, unless the app has set up logging its own way."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
