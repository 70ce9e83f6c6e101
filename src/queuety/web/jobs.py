"""The list of jobs."""

from queuety.model import values
from queuety.model.statuses import JobStatus
from queuety.store import browsing, records
from queuety.store.tables import LAST_ID
from queuety.store.transaction import Transaction
from queuety.web.asked import PAGE, Asked, Facts


def listing(tx: Transaction, asked: Asked) -> Facts:
    wanted = browsing.Wanted(
        asked.optional("queue", values.name),
        asked.optional("status", values.status),
        asked.optional("handler", values.name),
        asked.number("before", LAST_ID),
    )
    is_thorough = bool(asked.text("all"))
    found = browsing.find(tx, wanted, PAGE + 1, is_bounded=not is_thorough)
    return {
        "jobs": records.summaries(tx, found.ids[:PAGE]),
        "filters": {"queue": wanted.queue, "status": wanted.status, "handler": wanted.handler},
        "statuses": [it for it in JobStatus if it is not JobStatus.FAILED],
        "before": asked.text("before"),
        "has_older": len(found.ids) > PAGE,
        "floor": found.floor,
        "is_still": is_thorough,
    }
