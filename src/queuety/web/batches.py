"""The pages of tracked batches."""

from queuety.store import batches, records
from queuety.store.tables import LAST_ID
from queuety.store.transaction import Transaction
from queuety.web.asked import PAGE, Asked, Facts


def listing(tx: Transaction, asked: Asked) -> Facts:
    found = batches.list_batches(tx, PAGE + 1, asked.number("before", LAST_ID))
    return {"batches": found[:PAGE], "has_older": len(found) > PAGE}


def page(tx: Transaction, asked: Asked) -> Facts:
    batch = batches.get_batch(tx, asked.number("batch"), most_ids=PAGE)
    return {"batch": batch, "failed": records.summaries(tx, batch.failed_job_ids)}
