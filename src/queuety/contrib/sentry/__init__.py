"""Reporting to Sentry. It needs the extra [sentry]."""

from importlib.util import find_spec

from queuety.model.errors import QueuetyError

if not find_spec("sentry_sdk"):
    raise QueuetyError("this needs queuety's extra [sentry]; run `pip install sentry-sdk`")

from queuety.contrib.sentry.integration import QueuetyIntegration

__all__ = ["QueuetyIntegration"]
