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
        asked.optional("search", values.search),
        asked.number("before", LAST_ID),
    )
    # A first page must be quick. Whoever goes on from it would rather wait than click again.
    is_going_on = wanted.is_filtered and wanted.before != LAST_ID
    page = browsing.page(tx, wanted, PAGE, browsing.LARGE if is_going_on else browsing.SMALL)
    return {
        "jobs": browsing.in_order(page.ids, records.summaries(tx, page.ids)),
        "filters": {name: it for name, it in wanted._asdict().items() if name != "before"},
        "search": wanted.search,
        "statuses": [it for it in JobStatus if it is not JobStatus.FAILED],
        "before": asked.text("before"),
        "next_before": page.next_before,
        "has_more": page.has_more,
        "is_still": is_going_on or bool(wanted.search),
    }
