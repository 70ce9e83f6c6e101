"""Warnings that point at the user's line, however deep in queuety they are noticed."""

import sys
import warnings
from types import FrameType

from queuety.model.errors import QueuetyWarning


def warn(message: str) -> None:
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("queuety."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, QueuetyWarning, stacklevel=level)
