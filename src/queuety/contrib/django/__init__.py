"""Queuety for Django. Add `"queuety.contrib.django"` to `INSTALLED_APPS`."""
