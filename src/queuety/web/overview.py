"""The first page: what is failing, and how the queues and workers stand."""

from queuety.model.errors import OptionError
from queuety.model.rollups import Rollup
from queuety.store import buried, census, fleet, limits_in_use, log, rollups
from queuety.store.transaction import Transaction
from queuety.web.asked import Asked, Facts
from queuety.web.charts import chart

_HOURS = (1, 6, 24)
_FEW = 4


def page(tx: Transaction, asked: Asked) -> Facts:
    if (hours := asked.number("hours", 1)) not in _HOURS:
        raise OptionError(f"hours must be 1, 6 or 24, not {hours}")
    is_exact = bool(asked.text("exact"))
    by_minute, minutes = rollups.by_minute(tx, hours * 3600)
    handlers = Rollup.sum_of(by_minute.values()).records().values()
    queues = census.standings(tx, exact=is_exact)
    next_ids = [job_id for it in queues.values() for job_id in it.next_ids]
    limits, budgets = limits_in_use.read(tx, next_ids)
    return {
        "hours": hours,
        "windows": _HOURS,
        "is_still": is_exact,
        "throughput": chart(by_minute, minutes, lambda it: it.completed),
        "failures": chart(by_minute, minutes, lambda it: it.failed),
        "handlers": sorted(handlers, key=lambda it: (-it.failed, -it.completed)),
        "latest_failures": log.latest(tx, log.Wanted(event="failed", since=minutes[0]), _FEW)[::-1],
        "buried": buried.groups(tx, is_bounded=True),
        "few": _FEW,
        "queues": queues,
        "due": census.total(it.due for it in queues.values()),
        "totals": {
            status: census.total(it.of(status) for it in queues.values())
            for status in ("processing", "buried")
        },
        "workers": fleet.every(tx),
        "limits": limits,
        "budgets": budgets,
    }
