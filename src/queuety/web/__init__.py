"""The dashboard. It needs the extra [web]."""

from importlib.util import find_spec

from queuety.model.errors import QueuetyError

if not all(map(find_spec, ("starlette", "jinja2", "uvicorn", "prometheus_client"))):
    raise QueuetyError(
        "the dashboard needs queuety's extra [web]; "
        "run `pip install starlette jinja2 uvicorn prometheus-client`"
    )

from queuety.web.dashboard import Dashboard

__all__ = ["Dashboard"]
