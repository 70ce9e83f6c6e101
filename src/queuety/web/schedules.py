"""The page of schedules."""

from queuety.store import records, schedule_rows
from queuety.store.transaction import Transaction
from queuety.web.asked import Asked, Facts


def listing(tx: Transaction, asked: Asked) -> Facts:
    rows = schedule_rows.read_all(tx)
    latest = records.summaries(tx, [row.standing.jobs[-1] for row in rows if row.standing.jobs])
    return {"rows": rows, "jobs": {job.id: job for job in latest}}
